"""Columns of any type as text, numbers and dates."""

import contextlib
import unicodedata
import uuid
import warnings
from typing import TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

Column: TypeAlias = pa.Array | pa.ChunkedArray

_NUMBER = r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"
TRUE = ["1", "1.0", "1,0", "1.00", "1,00", "true", "t", "yes", "y", "wahr", "vrai", "verdadero", "verdadeiro"]
FALSE = ["0", "0.0", "0,0", "0.00", "0,00", "false", "f", "no", "n", "falsch", "faux", "falso"]
TRUE += ["ja", "oui", "si", "sí", "sì", "sim", "tak", "evet", "да", "是"]
FALSE += ["nein", "nee", "nej", "non", "não", "nao", "nie", "hayır", "нет", "否"]  # noqa: RUF001


def is_list(kind: pa.DataType) -> bool:
    return pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind)


def as_text(values: Column) -> Column:
    """Stripped, with lists joined by `|`, and with accents composed so that IDs that look alike are equal."""
    text = pc.utf8_trim_whitespace(_spelt(values).fill_null(""))
    if pc.any(
        pc.match_substring_regex(text.filter(pc.invert(pc.string_is_ascii(text))), r"[\pM\x{1100}-\x{11FF}]")
    ).as_py():
        return pa.array([unicodedata.normalize("NFC", cell) for cell in text.to_pylist()], pa.string())
    return text


def _spelt(values: Column) -> Column:
    kind = values.type
    if pa.types.is_dictionary(kind):
        return _spelt(pc.cast(values, kind.value_type))
    if pa.types.is_floating(kind):  # IDs that an empty cell turned into floats must not become 1e+10
        whole = pc.and_(pc.equal(pc.floor(values), values), pc.less(pc.abs(values), 2.0**63))
        digits = pc.cast(pc.cast(pc.if_else(whole, values, 0), pa.int64(), safe=False), pa.string())
        return pc.if_else(whole, digits, pc.if_else(pc.is_nan(values), "", pc.cast(values, pa.string())))
    if pa.types.is_decimal(kind):
        return pc.replace_substring_regex(pc.cast(values, pa.string()), r"\.0*$", "")
    if is_list(kind) and not pa.types.is_nested(kind.value_type):
        return pc.binary_join(pc.cast(values, pa.list_(pa.string())), "|")
    if pa.types.is_nested(kind) or isinstance(kind, pa.BaseExtensionType) or "binary" in str(kind):
        return pa.array([_spell(cell, kind == pa.binary(16)) for cell in values.to_pylist()], pa.string())
    return pc.cast(values, pa.string())


def _spell(cell: object, is_uuid: bool) -> str | None:
    if not isinstance(cell, bytes):
        return None if cell is None else str(cell)
    return str(uuid.UUID(bytes=cell)) if is_uuid else cell.decode(errors="backslashreplace")


def as_numbers(values: Column) -> tuple[np.ndarray, bool]:
    """NaN where a cell is no number, and whether any needed help: decimal commas and percentages are numbers."""
    if pa.types.is_float32(values.type):  # as it would be written, so that 0.1 is the same in every file
        values = pc.cast(values, pa.string())
    try:
        return np.asarray(pc.cast(values, pa.float64(), safe=False).fill_null(np.nan)), False
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        text = as_text(values)
        cleaned = pc.replace_substring(pc.utf8_rtrim(text, "% \u00a0"), ",", ".")
        numeric = pc.if_else(pc.match_substring_regex(cleaned, _NUMBER), cleaned, "nan")
        return np.asarray(pc.cast(numeric, pa.float64())) / np.where(pc.ends_with(text, "%"), 100.0, 1.0), True


def in_seconds(times: np.ndarray) -> np.ndarray:
    """Numbers past the year 5000 count thousandths of a second, or less."""
    return times / 1_000.0 ** np.clip(np.ceil(np.log10(max(times[len(times) // 2], 1) / 1e11) / 3), 0, 3)


def as_timestamps(values: Column) -> Column:
    """Arrow reads ISO times a hundred times as fast as pandas. A column that it cannot read comes back as it is."""
    for zone in ("UTC", None) if pa.types.is_string(values.type) or pa.types.is_large_string(values.type) else ():
        with contextlib.suppress(pa.ArrowInvalid):
            pc.cast(values[:1], pa.timestamp("us", zone))
            return pc.cast(values, pa.timestamp("us", zone))
    return values


def read_dates(spellings: pd.Index) -> list[np.ndarray]:
    """Seconds under each way to read the spellings: one if the year leads, else month first and day first."""

    def seconds(**options: object) -> np.ndarray:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            moments = pd.to_datetime(spellings, errors="coerce", utc=True, **options)
        return (moments - pd.Timestamp(0, tz="UTC").as_unit("s")).total_seconds().to_numpy()

    iso = seconds(format="ISO8601")
    if not np.isnan(iso).any():
        return [iso]
    spellings = spellings.str.replace(r"(/\d{4}):(\d\d:)", r"\1 \2", regex=True)  # as web servers write them
    leading = spellings.str.extract(r"^(\d{1,2})([./-])(\d{1,2})[./-]")
    if leading[0].isna().all():
        return [seconds(format="mixed")]
    readings = []
    for day_first, month in ((False, leading[0]), (True, leading[2])):
        if day_first or not (leading[1] == ".").any():  # dotted dates put the day first everywhere
            reading = seconds(format="mixed", dayfirst=day_first)
            reading = np.where(month.astype(float) > 12, np.nan, reading)
            readings.append(np.where(np.isnan(iso) | leading[0].notna(), reading, iso))
    return readings
