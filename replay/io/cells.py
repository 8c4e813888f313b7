"""Converts Arrow columns of any type to text, numbers and dates."""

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
_COMBINING_CHARACTER = r"[\pM\x{1100}-\x{11FF}]"  # These are accents, and the parts of Korean syllables.
_MAX_UNIX_SECONDS = 1e11  # This is about the year 5000.

# These are the lower-case spellings of true and false, in several languages.
TRUE = ["1", "1.0", "1,0", "1.00", "1,00", "true", "t", "yes", "y", "wahr", "vrai", "verdadero", "verdadeiro"]
TRUE += ["ja", "oui", "si", "sí", "sì", "sim", "tak", "evet", "да", "是"]
FALSE = ["0", "0.0", "0,0", "0.00", "0,00", "false", "f", "no", "n", "falsch", "faux", "falso"]
FALSE += ["nein", "nee", "nej", "non", "não", "nao", "nie", "hayır", "нет", "否"]  # noqa: RUF001


def is_list(kind: pa.DataType) -> bool:
    """Return whether an Arrow type is a list, a large list or a fixed-size list."""
    return pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind)


def as_text(values: Column) -> Column:
    """Return a column as strings without surrounding whitespace, with "" for nulls and with lists joined by `|`.

    Accents are composed (Unicode NFC), so that IDs that look alike are equal.
    """
    text = pc.utf8_trim_whitespace(_cast_to_strings(values).fill_null(""))
    non_ascii = text.filter(pc.invert(pc.string_is_ascii(text)))
    if pc.any(pc.match_substring_regex(non_ascii, _COMBINING_CHARACTER)).as_py():
        return pa.array([unicodedata.normalize("NFC", cell) for cell in text.to_pylist()], pa.string())
    return text


def _cast_to_strings(values: Column) -> Column:
    """Return a column of any type as strings, with whole numbers as plain digits. Nulls stay null, and NaN is ""."""
    kind = values.type
    if pa.types.is_dictionary(kind):
        return _cast_to_strings(pc.cast(values, kind.value_type))
    if pa.types.is_floating(kind):
        # An empty cell turns a column of integer IDs into floats. Such IDs must not be written as 1e+10.
        whole = pc.and_(pc.equal(pc.floor(values), values), pc.less(pc.abs(values), 2.0**63))
        digits = pc.cast(pc.cast(pc.if_else(whole, values, 0), pa.int64(), safe=False), pa.string())
        decimals = pc.if_else(pc.is_nan(values), "", pc.cast(values, pa.string()))
        return pc.if_else(whole, digits, decimals)
    if pa.types.is_decimal(kind):
        return pc.replace_substring_regex(pc.cast(values, pa.string()), r"\.0*$", "")
    if is_list(kind) and not pa.types.is_nested(kind.value_type):
        return pc.binary_join(pc.cast(values, pa.list_(pa.string())), "|")
    if pa.types.is_nested(kind) or isinstance(kind, pa.BaseExtensionType) or "binary" in str(kind):
        is_uuid = kind == pa.binary(16)
        return pa.array([_cell_to_string(cell, is_uuid) for cell in values.to_pylist()], pa.string())
    return pc.cast(values, pa.string())


def _cell_to_string(cell: object, is_uuid: bool) -> str | None:
    """Return a cell as a string, or None for None. Bytes are read as a UUID if `is_uuid`, and otherwise as UTF-8."""
    if not isinstance(cell, bytes):
        return None if cell is None else str(cell)
    return str(uuid.UUID(bytes=cell)) if is_uuid else cell.decode(errors="backslashreplace")


def as_numbers(values: Column) -> tuple[np.ndarray, bool]:
    """Return a column as floats, with NaN for a cell that is not a number, and whether lenient parsing was needed.

    Lenient parsing is used when a plain cast fails. It accepts decimal commas and percentages: "2,5%" is 0.025.
    """
    if pa.types.is_float32(values.type):
        # Going through the decimal text makes 0.1 the same number in every file format.
        values = pc.cast(values, pa.string())
    try:
        return np.asarray(pc.cast(values, pa.float64(), safe=False).fill_null(np.nan)), False
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        text = as_text(values)
        cleaned = pc.replace_substring(pc.utf8_rtrim(text, "% \u00a0"), ",", ".")
        numeric = pc.if_else(pc.match_substring_regex(cleaned, _NUMBER), cleaned, "nan")
        divisor = np.where(pc.ends_with(text, "%"), 100.0, 1.0)
        return np.asarray(pc.cast(numeric, pa.float64())) / divisor, True


def in_seconds(times: np.ndarray) -> np.ndarray:
    """Convert Unix times in seconds, milliseconds, microseconds or nanoseconds to seconds.

    The unit is taken to be the coarsest one that does not put the middle row past about the year 5000.
    """
    typical = max(times[len(times) // 2], 1)
    powers_of_thousand = np.ceil(np.log10(typical / _MAX_UNIX_SECONDS) / 3)
    return times / 1_000.0 ** np.clip(powers_of_thousand, 0, 3)


def as_timestamps(values: Column) -> Column:
    """Return a column of ISO 8601 strings as Arrow timestamps, and any other column unchanged.

    This is the fast path for times: Arrow parses them a hundred times as fast as pandas.
    """
    if not (pa.types.is_string(values.type) or pa.types.is_large_string(values.type)):
        return values
    for zone in ("UTC", None):
        with contextlib.suppress(pa.ArrowInvalid):
            pc.cast(values[:1], pa.timestamp("us", zone))  # Trying one cell first makes a failure cheap.
            return pc.cast(values, pa.timestamp("us", zone))
    return values


def read_dates(spellings: pd.Index) -> list[np.ndarray]:
    """Parse date strings, and return an array of Unix seconds for each plausible order of day and month.

    Dates such as 03/04/2026 give two arrays: month first, then day first. Dates that begin with the year, and dotted
    dates, give one. Each array has shape (len(spellings),), with NaN where a string cannot be read in that way.
    """

    def seconds(**options: object) -> np.ndarray:
        """Return the strings as Unix seconds, parsed with these options of `pd.to_datetime`."""
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            moments = pd.to_datetime(spellings, errors="coerce", utc=True, **options)
        return (moments - pd.Timestamp(0, tz="UTC").as_unit("s")).total_seconds().to_numpy()

    iso = seconds(format="ISO8601")
    if not np.isnan(iso).any():
        return [iso]
    # Web servers put a colon between the date and the time, as in 31/Mar/2026:14:30:00.
    spellings = spellings.str.replace(r"(/\d{4}):(\d\d:)", r"\1 \2", regex=True)
    leading = spellings.str.extract(r"^(\d{1,2})([./-])(\d{1,2})[./-]")
    first_number, separator, second_number = (leading[group] for group in range(3))
    if first_number.isna().all():
        return [seconds(format="mixed")]
    is_dotted = (separator == ".").any()
    readings = []
    for day_first, month in ((False, first_number), (True, second_number)):
        if day_first or not is_dotted:  # Dotted dates put the day first in every country.
            reading = seconds(format="mixed", dayfirst=day_first)
            reading = np.where(month.astype(float) > 12, np.nan, reading)
            readings.append(np.where(np.isnan(iso) | first_number.notna(), reading, iso))
    return readings
