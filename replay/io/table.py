"""A table's cells as text, IDs, numbers, flags and times. A bad cell is named, never dropped."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import NoReturn

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from bandits.checks import MOST_AMOUNT
from tlbandit.errors import InputError

from .cells import FALSE, TRUE, Column, as_numbers, as_text, as_timestamps, in_seconds, read_dates
from .columns import plain

_NO_AMOUNT = ["", "-", "na", "n/a", "nan", "null", "none", "\\n"]
_DAYS_TO_1970 = 25_569  # as spreadsheets count them


@dataclass(frozen=True)
class Ids:
    """Row i has the ID `names[codes[i]]`. Names are sorted, so the order of rows changes nothing."""

    codes: np.ndarray
    names: np.ndarray

    @classmethod
    def of(cls, values: Column | np.ndarray) -> "Ids":
        """Only the distinct values are turned into text."""
        values = pa.array(values) if isinstance(values, np.ndarray) else values
        plain_type = pa.types.is_string(values.type) or pa.types.is_primitive(values.type)
        encoded = pc.dictionary_encode(values if plain_type else as_text(values), "encode")
        encoded = encoded.combine_chunks() if isinstance(encoded, pa.ChunkedArray) else encoded
        spellings = as_text(encoded.dictionary)
        names = pc.unique(spellings)
        keys = {"text": names}
        if pc.all(pc.ascii_is_decimal(names)).as_py():  # 2 before 10
            number = pc.ascii_ltrim(names, "0")
            keys = {"digits": pc.binary_length(number), "number": number, **keys}
        names = names.take(pc.sort_indices(pa.table(keys), [(key, "ascending") for key in keys]))
        codes = np.asarray(pc.index_in(spellings, names))[np.asarray(encoded.indices)]
        return cls(codes, names.to_numpy(zero_copy_only=False))

    def rows_with(self, names: Iterable[str]) -> np.ndarray:
        return pd.Index(self.names).isin(list(names))[self.codes]

    @property
    def sizes(self) -> np.ndarray:
        return np.bincount(self.codes, minlength=len(self.names))


def packed(column: Column) -> Column:
    """Text that repeats, as attributes do, is held once. A `Table` unpacks a column when it is asked for."""
    if not pa.types.is_string(column.type):
        return column
    encoded = pc.dictionary_encode(column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column)
    if len(encoded.dictionary) >= 2**15:
        return column
    return pa.DictionaryArray.from_arrays(encoded.indices.cast(pa.int16()), encoded.dictionary)


def _unpacked(column: Column) -> Column:
    return column.cast(column.type.value_type) if pa.types.is_dictionary(column.type) else column


def _taken(column: Column, rows: np.ndarray) -> Column:
    if pa.types.is_dictionary(column.type):  # its pieces together may have more values than their codes can number
        column = column.cast(pa.dictionary(pa.int32(), column.type.value_type))
    return column.take(rows)


class _Unpacking(dict[str, Column]):
    def __getitem__(self, key: str) -> Column:
        return _unpacked(super().__getitem__(key))


@dataclass(frozen=True)
class Table:
    """Columns as the file has them: by role, or else by their own names."""

    source: str
    columns: dict[str, Column]
    headers: dict[str, str]  # as the file spells them
    place: Callable[[int], str]  # of a row, such as "log.csv, line 12"
    roles: frozenset[str] = frozenset()  # the keys that are roles
    all_headers: list[str] = field(default_factory=list)  # also of the columns that were not read
    remarks: list[str] = field(default_factory=list)  # on how it was read
    merged: dict[str, str] = field(default_factory=dict)  # the headers of columns that went into others, by their use

    def __post_init__(self) -> None:
        object.__setattr__(self, "columns", _Unpacking(self.columns))

    def __len__(self) -> int:
        return len(next(iter(self.columns.values()), ()))

    def __contains__(self, role: str) -> bool:
        return role in self.roles

    @property
    def others(self) -> list[str]:
        return [key for key in self.columns if key not in self.roles]

    def find(self, names: Iterable[str]) -> str | None:
        """The first column without a role that has one of these plain names."""
        by_name = {plain(self.headers[key]): key for key in reversed(self.others)}
        return next((by_name[name] for name in names if name in by_name), None)

    def with_role(self, role: str, key: str) -> "Table":
        keys = {own: role if own == key else f"{own} (own)" if own == role else own for own in self.columns}
        columns, headers = ({keys[own]: value for own, value in part.items()} for part in (self.columns, self.headers))
        return replace(self, columns=columns, headers=headers, roles=self.roles - {key} | {role})

    def without(self, *keys: str) -> "Table":
        columns, headers = (
            {own: value for own, value in part.items() if own not in keys} for part in (self.columns, self.headers)
        )
        return replace(self, columns=columns, headers=headers, roles=self.roles - set(keys))

    def merging(self, key: str, use: str) -> "Table":
        return replace(self.without(key), merged=self.merged | {use: self.headers[key]})

    def take(self, rows: np.ndarray) -> "Table":
        """By their numbers, or where a mask is true."""
        rows = np.flatnonzero(rows) if rows.dtype == bool else rows
        columns, place = {key: _taken(column, rows) for key, column in self.columns.items()}, self.place
        return replace(self, columns=columns, place=lambda row: place(int(rows[row])))

    def head(self, key: str, rows: int) -> Column:
        return _unpacked(dict.__getitem__(self.columns, key)[:rows])

    def reject(self, key: str, row: int, problem: str) -> NoReturn:
        value = as_text(self.columns[key][row : row + 1])[0].as_py()
        raise InputError(f"{self.place(row)}, column {self.headers[key]!r}: {value[:60]!r} {problem}")

    def require(self, key: str, good: np.ndarray | Column, problem: str) -> None:
        good = np.asarray(good)
        if not good.all():
            self.reject(key, int(good.argmin()), problem)

    def cells(self, key: str) -> Column:
        """Stripped text, with "" for an empty cell."""
        return as_text(self.columns[key])

    def text(self, key: str) -> pd.Series:
        return self.cells(key).to_pandas()

    def values(self, key: str) -> Ids:
        return Ids.of(self.columns[key])

    def ids(self, key: str) -> Ids:
        ids = self.values(key)
        for name, problem in (("", "is an empty ID"), (self.headers[key], "repeats the header")):
            if name in ids.names:
                self.require(key, ~ids.rows_with([name]), problem)
        return ids

    def numbers(self, key: str) -> np.ndarray:
        values, punctuated = as_numbers(self.columns[key])
        self.require(key, np.isfinite(values), "is not a number")
        if punctuated and values.max() > 1:
            commas = pc.match_substring(text := self.cells(key), ",")
            if pc.all(pc.match_substring_regex(text.filter(commas), r"^[1-9]\d{0,2},\d{3}$")).as_py():
                problem = "could have a decimal comma or a thousands separator; save the numbers without separators"
                self.require(key, pc.invert(commas), problem)
        return values

    def amounts(self, key: str) -> np.ndarray:
        """From 0 up. An empty cell is 0, and money may have its sign and thousands separators."""
        cells = self.columns[key]
        if not (pa.types.is_floating(cells.type) or pa.types.is_integer(cells.type)):
            self._require_plain_points(key)
            cells = pc.replace_substring_regex(self.cells(key), r"^\p{Sc}\s*|\s*\p{Sc}$|[ \x{a0}\x{202f}']", "")
            for grouped, separator in ((r"^\d+(,\d{3})+\.\d+$", ","), (r"^\d+(\.\d{3})+,\d+$", ".")):
                cells = pc.if_else(
                    pc.match_substring_regex(cells, grouped), pc.replace_substring(cells, separator, ""), cells
                )
            cells = pc.if_else(pc.is_in(pc.utf8_lower(cells), pa.array(_NO_AMOUNT)), "0", cells)
        cells = pc.if_else(pc.is_null(cells, nan_is_null=True), pa.scalar(0).cast(cells.type), cells)
        amounts = replace(self, columns={key: cells}).numbers(key)
        self.require(key, (amounts >= 0) & (amounts <= MOST_AMOUNT), f"is not an amount from 0 to {MOST_AMOUNT:g}")
        return amounts

    def _require_plain_points(self, key: str) -> None:
        """Beside whole numbers under 1,000, or with a currency sign, `1.056` may well be a thousand and more."""
        values = self.values(key)
        names = pd.Index(values.names, dtype="str")
        pointed, grouped = names.str.contains(".", regex=False), names.str.fullmatch(r"\D*[1-9]\d{0,2}\.\d{3}\D*")
        if grouped.any() and np.array_equal(pointed, grouped) and not names.str.contains(r"\d,\d").any():
            whole = values.sizes[names.str.fullmatch(r"\D*[1-9]\d{0,2}\D*")].sum()
            if whole > 0.1 * values.sizes[grouped].sum() or names[grouped].str.contains(r"[^\d.]").any():
                problem = "could have a decimal point or a thousands separator; save the numbers without separators"
                self.require(key, ~grouped[values.codes], problem)

    def counts(self, key: str) -> np.ndarray:
        """Whole numbers, so a comma or a point before three digits can only part thousands."""
        text = self.cells(key)
        grouped = pc.match_substring_regex(text, "^[1-9]\\d{0,2}([,.' \u00a0\u202f’]\\d{3})+$")  # noqa: RUF001
        if pc.all(pc.match_substring_regex(text, r"\.000$")).as_py():
            self.require(
                key, pc.invert(grouped), "could have decimals or a thousands separator; save it without either"
            )
        values = as_numbers(pc.if_else(grouped, pc.replace_substring_regex(text, r"\D", ""), text))[0]
        self.require(key, (values >= 0) & (values < 2**50) & (values == np.round(values)), "is not a count")
        return values.astype(np.int64)

    def as_flags(self, key: str) -> np.ndarray:
        """1, 0, or -1 for a cell that is neither."""
        ids = self.values(key)
        words = pd.Index(ids.names, dtype="str").str.lower()
        numbers = as_numbers(pa.array(ids.names, pa.string()))[0]
        return np.select([words.isin(TRUE) | (numbers == 1), words.isin(FALSE) | (numbers == 0)], [1, 0], -1).astype(
            np.int8
        )[ids.codes]

    def flags(self, key: str) -> np.ndarray:
        """A column may mark its yeses alone."""
        flags = self.as_flags(key)
        if flags.min() < 0 < flags.max() and flags.all():
            flags[self.values(key).rows_with([""])] = 0
        self.require(key, flags >= 0, "is not 0 or 1, true or false, yes or no")
        return flags > 0

    def seconds(self, key: str, gaps_matter: bool = False) -> np.ndarray:
        """As `times`, where numbers may count thousandths of a second or a spreadsheet's days, or be like 20260301."""
        times, first = self.times(key, gaps_matter), self.head(key, 1)
        if not np.isfinite(as_numbers(as_text(first))[0]).all():
            return times
        low, high = times.min(), times.max()
        if 3e4 < low <= high < 6e4 and (np.any(times % 1) or re.search("dat|day", plain(self.headers[key]))):
            return np.round((times - _DAYS_TO_1970) * 86_400, 3)
        if 1.98e7 < low <= high < 2.1e7 and not np.any(times % 1):
            codes, days = pd.factorize(times.astype(int))
            dates = pd.to_datetime(days.astype(str), format="%Y%m%d", errors="coerce")
            return times if dates.hasnans else np.asarray(dates.as_unit("s").asi8, float)[codes]
        return in_seconds(times)

    def times(self, key: str, gaps_matter: bool = False) -> np.ndarray:
        """Numbers that sort as the times do: seconds, unless the cells are numbers themselves."""
        moments = as_timestamps(self.columns[key])
        if pa.types.is_timestamp(moments.type) and not moments.null_count:
            moments = moments.to_pandas()
            return (moments - pd.Timestamp(0, tz=moments.dt.tz).as_unit("s")).dt.total_seconds().to_numpy()
        numbers = as_numbers(self.columns[key][:1])[0]
        if np.isfinite(numbers).all() and np.isfinite(numbers := as_numbers(self.columns[key])[0]).all():
            return numbers
        codes, spellings = pd.factorize(self.text(key))
        readings = [reading[codes] for reading in read_dates(spellings)]
        readable = [reading for reading in readings if not np.isnan(reading).any()]
        if not readable:
            best = min([as_numbers(self.columns[key])[0], *readings], key=lambda reading: np.isnan(reading).sum())
            self.require(key, ~np.isnan(best), "is not a time like the others; write 2024-03-31 14:30:00")
        first, last = readable[0], readable[-1]
        same_order = np.array_equal(np.argsort(first, kind="stable"), np.argsort(last, kind="stable"))
        if not same_order or (gaps_matter and np.ptp(first - last)):
            self.require(key, first == last, "could be day/month or month/day; write dates as 2024-03-31")
        return first
