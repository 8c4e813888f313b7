"""The `Table`, which converts its columns to text, IDs, numbers, flags and times.

A cell that cannot be converted raises an error that says where it is. It is never dropped.
"""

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

_NO_AMOUNT = ["", "-", "na", "n/a", "nan", "null", "none", "\\n"]  # These are read as an amount of 0.
_CURRENCY_AND_SPACING = r"^\p{Sc}\s*|\s*\p{Sc}$|[ \x{a0}\x{202f}']"
# Each pattern matches an amount with both thousands separators and decimals, and is paired with that separator.
_GROUPED_AMOUNTS = ((r"^\d+(,\d{3})+\.\d+$", ","), (r"^\d+(\.\d{3})+,\d+$", "."))
_COUNT_LIMIT = 2**50
_INT16_CODES = 2**15
_SECONDS_PER_DAY = 86_400
_DAYS_TO_1970 = 25_569  # This is the number that spreadsheets give to 1 January 1970.
_MIN_SPREADSHEET_DAY = 3e4  # This is in 1982.
_MAX_SPREADSHEET_DAY = 6e4  # This is in 2064.
_MIN_YYYYMMDD = 1.98e7
_MAX_YYYYMMDD = 2.1e7


@dataclass(frozen=True)
class Ids:
    """A column of IDs encoded as integers: row i has the ID `names[codes[i]]`.

    `names` holds the distinct IDs as text. It is sorted, so that an ID's code does not depend on the order of the rows.
    """

    codes: np.ndarray
    names: np.ndarray

    @classmethod
    def of(cls, values: Column | np.ndarray) -> "Ids":
        """Encode a column of any type as IDs, which are sorted as numbers if all are digits, and otherwise as text.

        For speed, only the distinct values are converted to text.
        """
        if isinstance(values, np.ndarray):
            values = pa.array(values)
        plain_type = pa.types.is_string(values.type) or pa.types.is_primitive(values.type)
        encoded = pc.dictionary_encode(values if plain_type else as_text(values), "encode")
        if isinstance(encoded, pa.ChunkedArray):
            encoded = encoded.combine_chunks()
        spellings = as_text(encoded.dictionary)
        names = pc.unique(spellings)
        keys = {"text": names}
        if pc.all(pc.ascii_is_decimal(names)).as_py():  # Sorting by length first puts 2 before 10.
            number = pc.ascii_ltrim(names, "0")
            keys = {"digits": pc.binary_length(number), "number": number, **keys}
        order = pc.sort_indices(pa.table(keys), [(key, "ascending") for key in keys])
        names = names.take(order)
        codes = np.asarray(pc.index_in(spellings, names))[np.asarray(encoded.indices)]
        return cls(codes, names.to_numpy(zero_copy_only=False))

    def rows_with(self, names: Iterable[str]) -> np.ndarray:
        """Return a boolean mask, shape (rows,), of the rows whose ID is one of `names`."""
        return pd.Index(self.names).isin(list(names))[self.codes]

    @property
    def sizes(self) -> np.ndarray:
        """Return the number of rows that have each ID, shape (len(names),)."""
        return np.bincount(self.codes, minlength=len(self.names))


def packed(column: Column) -> Column:
    """Return a text column dictionary-encoded with 16-bit codes, which saves memory when values repeat.

    A column that is not text, or has too many distinct values, is returned unchanged. A `Table` decodes a column when
    it is asked for.
    """
    if not pa.types.is_string(column.type):
        return column
    encoded = pc.dictionary_encode(column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column)
    if len(encoded.dictionary) >= _INT16_CODES:
        return column
    return pa.DictionaryArray.from_arrays(encoded.indices.cast(pa.int16()), encoded.dictionary)


def _unpacked(column: Column) -> Column:
    """Return a dictionary-encoded column as plain values, and any other column unchanged."""
    return column.cast(column.type.value_type) if pa.types.is_dictionary(column.type) else column


def _taken(column: Column, rows: np.ndarray) -> Column:
    """Return a column's cells at these row numbers. A dictionary-encoded column stays encoded."""
    if pa.types.is_dictionary(column.type):
        # The chunks together may have more distinct values than 16-bit codes can number.
        column = column.cast(pa.dictionary(pa.int32(), column.type.value_type))
    return column.take(rows)


class _Unpacking(dict[str, Column]):
    """A dict of columns whose `[key]` decodes a dictionary-encoded column. `items` and `values` do not decode."""

    def __getitem__(self, key: str) -> Column:
        return _unpacked(super().__getitem__(key))


@dataclass(frozen=True)
class Table:
    """The columns read from a file or a DataFrame, with methods that convert and validate them.

    A column's key is its role, such as "item", or its own name if it has no role. `role in table` tests for a role.
    The conversions raise an InputError that names the first bad cell.

    Attributes:
        source: What messages call the table, usually its path.
        columns: The Arrow columns by key, with the types that the file gave them.
        headers: Each column's name as the file spells it, by key.
        place: A function that says where a row came from, such as "log.csv, line 12".
        roles: The keys that are roles.
        all_headers: The names of all the file's columns, including those that were not read.
        remarks: Notes for the user on how the table was read.
        merged: The names of the columns that were merged into others, by what they were used for.
    """

    source: str
    columns: dict[str, Column]
    headers: dict[str, str]
    place: Callable[[int], str]
    roles: frozenset[str] = frozenset()
    all_headers: list[str] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)
    merged: dict[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        object.__setattr__(self, "columns", _Unpacking(self.columns))

    def __len__(self) -> int:
        """Return the number of rows."""
        return len(next(iter(self.columns.values()), ()))

    def __contains__(self, role: str) -> bool:
        """Return whether a column has this role."""
        return role in self.roles

    @property
    def others(self) -> list[str]:
        """Return the keys of the columns that have no role."""
        return [key for key in self.columns if key not in self.roles]

    def find(self, names: Iterable[str]) -> str | None:
        """Return the key of a column without a role whose normalised name is in `names`, or None if there is none.

        Earlier names are preferred, and then earlier columns.
        """
        by_name = {plain(self.headers[key]): key for key in reversed(self.others)}
        return next((by_name[name] for name in names if name in by_name), None)

    def with_role(self, role: str, key: str) -> "Table":
        """Return a copy in which the column `key` has this role, which also becomes its key.

        If another column had the role's name as its key, " (own)" is appended to that key.
        """
        new_keys = {old: old for old in self.columns}
        if role in new_keys:
            new_keys[role] = f"{role} (own)"
        if key in new_keys:
            new_keys[key] = role
        columns = {new_keys[old]: column for old, column in self.columns.items()}
        headers = {new_keys[old]: header for old, header in self.headers.items()}
        return replace(self, columns=columns, headers=headers, roles=(self.roles - {key}) | {role})

    def without(self, *keys: str) -> "Table":
        """Return a copy without the columns that have these keys."""
        columns = {key: column for key, column in self.columns.items() if key not in keys}
        headers = {key: header for key, header in self.headers.items() if key not in keys}
        return replace(self, columns=columns, headers=headers, roles=self.roles - set(keys))

    def merging(self, key: str, use: str) -> "Table":
        """Return a copy without the column `key`, recording that it was merged into another column to supply `use`."""
        return replace(self.without(key), merged=self.merged | {use: self.headers[key]})

    def take(self, rows: np.ndarray) -> "Table":
        """Return a table of the rows selected by an array of row numbers or by a boolean mask."""
        if rows.dtype == bool:
            rows = np.flatnonzero(rows)
        columns = {key: _taken(column, rows) for key, column in self.columns.items()}
        place = self.place  # Referring to `self` in the lambda would keep the whole table in memory.
        return replace(self, columns=columns, place=lambda row: place(int(rows[row])))

    def head(self, key: str, rows: int) -> Column:
        """Return the first `rows` cells of a column, without decoding the rest of it."""
        return _unpacked(dict.__getitem__(self.columns, key)[:rows])

    def reject(self, key: str, row: int, problem: str) -> NoReturn:
        """Raise an InputError that gives a cell's location and value, followed by the text `problem`."""
        value = as_text(self.columns[key][row : row + 1])[0].as_py()
        raise InputError(f"{self.place(row)}, column {self.headers[key]!r}: {value[:60]!r} {problem}")

    def require(self, key: str, good: np.ndarray | Column, problem: str) -> None:
        """Raise an InputError, ending in `problem`, for the column's first cell where the mask `good` is false."""
        good = np.asarray(good)
        if not good.all():
            self.reject(key, int(good.argmin()), problem)

    def cells(self, key: str) -> Column:
        """Return a column as Arrow strings without surrounding whitespace, with "" for an empty cell."""
        return as_text(self.columns[key])

    def text(self, key: str) -> pd.Series:
        """Return a column as a Series of strings without surrounding whitespace, with "" for an empty cell."""
        return self.cells(key).to_pandas()

    def values(self, key: str) -> Ids:
        """Return a column as its distinct text values and each row's code. An empty cell has the value ""."""
        return Ids.of(self.columns[key])

    def ids(self, key: str) -> Ids:
        """Return a column as encoded IDs, and raise an InputError if a cell is empty or repeats the header."""
        ids = self.values(key)
        for name, problem in (("", "is an empty ID"), (self.headers[key], "repeats the header")):
            if name in ids.names:
                self.require(key, ~ids.rows_with([name]), problem)
        return ids

    def numbers(self, key: str) -> np.ndarray:
        """Return a column as finite floats, shape (rows,), accepting decimal commas and percentages.

        Raise an InputError for any other cell, or if every comma could also be a thousands separator, as in "1,234".
        """
        values, parsed_leniently = as_numbers(self.columns[key])
        self.require(key, np.isfinite(values), "is not a number")
        if parsed_leniently and values.max() > 1:
            text = self.cells(key)
            commas = pc.match_substring(text, ",")
            if pc.all(pc.match_substring_regex(text.filter(commas), r"^[1-9]\d{0,2},\d{3}$")).as_py():
                problem = "could have a decimal comma or a thousands separator; save the numbers without separators"
                self.require(key, pc.invert(commas), problem)
        return values

    def amounts(self, key: str) -> np.ndarray:
        """Return a column of amounts, such as revenue, as floats from 0 to `MOST_AMOUNT`, shape (rows,).

        An empty cell, or a marker such as "n/a", is 0. Currency signs and thousands separators are accepted.
        """
        cells = self.columns[key]
        if not (pa.types.is_floating(cells.type) or pa.types.is_integer(cells.type)):
            self._require_unambiguous_points(key)
            cells = pc.replace_substring_regex(self.cells(key), _CURRENCY_AND_SPACING, "")
            for pattern, separator in _GROUPED_AMOUNTS:
                is_grouped = pc.match_substring_regex(cells, pattern)
                cells = pc.if_else(is_grouped, pc.replace_substring(cells, separator, ""), cells)
            cells = pc.if_else(pc.is_in(pc.utf8_lower(cells), pa.array(_NO_AMOUNT)), "0", cells)
        cells = pc.if_else(pc.is_null(cells, nan_is_null=True), pa.scalar(0).cast(cells.type), cells)
        amounts = replace(self, columns={key: cells}).numbers(key)
        self.require(key, (amounts >= 0) & (amounts <= MOST_AMOUNT), f"is not an amount from 0 to {MOST_AMOUNT:g}")
        return amounts

    def _require_unambiguous_points(self, key: str) -> None:
        """Raise an InputError if the points in a column of amounts may be thousands separators.

        `1.056` may well mean 1,056 if every point in the column comes before exactly three digits, and either those
        cells have a currency sign or the column also has a fair number of whole numbers under 1,000.
        """
        values = self.values(key)
        names = pd.Index(values.names, dtype="str")
        has_point = names.str.contains(".", regex=False)
        grouped = names.str.fullmatch(r"\D*[1-9]\d{0,2}\.\d{3}\D*")
        if grouped.any() and np.array_equal(has_point, grouped) and not names.str.contains(r"\d,\d").any():
            small_whole_rows = values.sizes[names.str.fullmatch(r"\D*[1-9]\d{0,2}\D*")].sum()
            has_currency_sign = names[grouped].str.contains(r"[^\d.]").any()
            if small_whole_rows > 0.1 * values.sizes[grouped].sum() or has_currency_sign:
                problem = "could have a decimal point or a thousands separator; save the numbers without separators"
                self.require(key, ~grouped[values.codes], problem)

    def counts(self, key: str) -> np.ndarray:
        """Return a column as non-negative integers, shape (rows,).

        Since counts are whole, a comma or a point before three digits is read as a thousands separator. A column in
        which every cell ends in ".000" is ambiguous, and raises an InputError.
        """
        text = self.cells(key)
        grouped = pc.match_substring_regex(text, "^[1-9]\\d{0,2}([,.' \u00a0\u202f’]\\d{3})+$")  # noqa: RUF001
        if pc.all(pc.match_substring_regex(text, r"\.000$")).as_py():
            problem = "could have decimals or a thousands separator; save it without either"
            self.require(key, pc.invert(grouped), problem)
        values = as_numbers(pc.if_else(grouped, pc.replace_substring_regex(text, r"\D", ""), text))[0]
        self.require(key, (values >= 0) & (values < _COUNT_LIMIT) & (values == np.round(values)), "is not a count")
        return values.astype(np.int64)

    def as_flags(self, key: str) -> np.ndarray:
        """Return a column as int8, shape (rows,): 1 for a true or yes, 0 for a false or no, and -1 for other cells."""
        ids = self.values(key)
        words = pd.Index(ids.names, dtype="str").str.lower()
        numbers = as_numbers(pa.array(ids.names, pa.string()))[0]
        is_true = words.isin(TRUE) | (numbers == 1)
        is_false = words.isin(FALSE) | (numbers == 0)
        flag_by_code = np.select([is_true, is_false], [1, 0], -1).astype(np.int8)
        return flag_by_code[ids.codes]

    def flags(self, key: str) -> np.ndarray:
        """Return a column as booleans, shape (rows,), and raise an InputError for a cell that is not true or false.

        Empty cells count as false if the column marks only its true cells, that is, has some true and no false.
        """
        flags = self.as_flags(key)
        if flags.min() < 0 < flags.max() and flags.all():
            flags[self.values(key).rows_with([""])] = 0
        self.require(key, flags >= 0, "is not 0 or 1, true or false, yes or no")
        return flags > 0

    def seconds(self, key: str, gaps_matter: bool = False) -> np.ndarray:
        """Return a column of times as Unix seconds, shape (rows,).

        Unlike `times`, this also converts numbers: they may be Unix times in seconds or a finer unit, a spreadsheet's
        day numbers, or dates such as 20260301. Set `gaps_matter` if the intervals between times are needed, and not
        only their order; dates that could be day/month or month/day are then checked more strictly.
        """
        times = self.times(key, gaps_matter)
        first_as_number = as_numbers(as_text(self.head(key, 1)))[0]
        if not np.isfinite(first_as_number).all():
            return times
        low, high = times.min(), times.max()
        could_be_days = _MIN_SPREADSHEET_DAY < low <= high < _MAX_SPREADSHEET_DAY
        if could_be_days and (np.any(times % 1) or re.search("dat|day", plain(self.headers[key]))):
            return np.round((times - _DAYS_TO_1970) * _SECONDS_PER_DAY, 3)
        if _MIN_YYYYMMDD < low <= high < _MAX_YYYYMMDD and not np.any(times % 1):
            codes, days = pd.factorize(times.astype(int))
            dates = pd.to_datetime(days.astype(str), format="%Y%m%d", errors="coerce")
            return times if dates.hasnans else np.asarray(dates.as_unit("s").asi8, float)[codes]
        return in_seconds(times)

    def times(self, key: str, gaps_matter: bool = False) -> np.ndarray:
        """Return a column of times as floats that sort in time order, shape (rows,).

        Dates and timestamps become Unix seconds, and numbers are returned as they are. Dates that could be day/month
        or month/day are read month first. They raise an InputError if the two readings order the rows differently,
        or, with `gaps_matter`, if they give different intervals between the rows.
        """
        moments = as_timestamps(self.columns[key])
        if pa.types.is_timestamp(moments.type) and not moments.null_count:
            moments = moments.to_pandas()
            epoch = pd.Timestamp(0, tz=moments.dt.tz).as_unit("s")
            return (moments - epoch).dt.total_seconds().to_numpy()
        first_as_number = as_numbers(self.columns[key][:1])[0]
        if np.isfinite(first_as_number).all():
            numbers = as_numbers(self.columns[key])[0]
            if np.isfinite(numbers).all():
                return numbers
        codes, spellings = pd.factorize(self.text(key))
        readings = [reading[codes] for reading in read_dates(spellings)]
        readable = [reading for reading in readings if not np.isnan(reading).any()]
        if not readable:
            # The error names the first cell that fails under the reading that fits the most cells.
            best = min([as_numbers(self.columns[key])[0], *readings], key=lambda reading: np.isnan(reading).sum())
            self.require(key, ~np.isnan(best), "is not a time like the others; write 2024-03-31 14:30:00")
        first, last = readable[0], readable[-1]
        same_order = np.array_equal(np.argsort(first, kind="stable"), np.argsort(last, kind="stable"))
        if not same_order or (gaps_matter and np.ptp(first - last)):
            self.require(key, first == last, "could be day/month or month/day; write dates as 2024-03-31")
        return first
