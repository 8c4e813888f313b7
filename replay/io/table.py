"""The `Table`, which converts its columns to text, IDs, numbers, flags and times.

A cell that cannot be converted raises an error that says where it is. It is never dropped.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from re import Pattern
from typing import NoReturn

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from bandits.checks import MOST_AMOUNT
from tlbandit.errors import InputError, counted
from tlbandit.names import BLANK, DAY, FALSE, NOT_FOUND, ROUNDED_ID, SPREADSHEET_ERROR, TRUE, last_part, plain
from tlbandit.numbers import COMMA

from .cells import Column, as_numbers, as_text, encode, is_text, taken, without_currency
from .times import numbers_in_seconds, read_times

SCREENING_ROWS = 20_000  # A quick check of what a column holds looks at this many of its first rows.
_MAX_PLACES_NAMED = 5
_COUNT_LIMIT = 2**50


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
        value_codes, distinct = encode(values)
        spellings = as_text(distinct)
        names = pc.unique(spellings)
        keys = {"text": names}
        if pc.all(pc.ascii_is_decimal(names)).as_py():  # Sorting by length first puts 2 before 10.
            number = pc.ascii_ltrim(names, "0")
            keys = {"digits": pc.binary_length(number), "number": number, **keys}
        order = pc.sort_indices(pa.table(keys), [(key, "ascending") for key in keys])
        names = names.take(order)
        codes = np.asarray(pc.index_in(spellings, names))[value_codes]
        return cls(codes, names.to_numpy(zero_copy_only=False))

    def rows_with(self, names: Iterable[str]) -> np.ndarray:
        """Return a boolean mask, shape (rows,), of the rows whose ID is one of `names`."""
        return pd.Index(self.names).isin(list(names))[self.codes]

    def names_like(self, pattern: Pattern[str]) -> np.ndarray:
        """Return a boolean mask, shape (len(names),), of the IDs that match a pattern in full once in lower case."""
        lower_case = pc.utf8_lower(pa.array(self.names, pa.string()))
        return np.asarray(pc.match_substring_regex(lower_case, f"^(?:{pattern.pattern})$"))

    def rows_like(self, pattern: Pattern[str]) -> np.ndarray:
        """Return a boolean mask, shape (rows,), of the rows whose ID matches a pattern in full once in lower case."""
        return self.names_like(pattern)[self.codes]

    @property
    def sizes(self) -> np.ndarray:
        """Return the number of rows that have each ID, shape (len(names),)."""
        return np.bincount(self.codes, minlength=len(self.names))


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
        merged: The role of each column that was merged into another, by its name.
        listed_fields: The names of the columns that each hold one field of a list of records.
        settled: The roles that the user gave to further columns, such as "context", by key. They get no other role.
    """

    source: str
    columns: dict[str, Column]
    headers: dict[str, str]
    place: Callable[[int], str]
    roles: frozenset[str] = frozenset()
    all_headers: list[str] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)
    merged: dict[str, str] = field(default_factory=dict)
    listed_fields: frozenset[str] = frozenset()
    settled: Mapping[str, str] = field(default_factory=dict)

    def __len__(self) -> int:
        """Return the number of rows."""
        return len(next(iter(self.columns.values()), ()))

    def __contains__(self, role: str) -> bool:
        """Return whether a column has this role."""
        return role in self.roles

    @property
    def others(self) -> list[str]:
        """Return the keys of the columns that have no role yet, either detected or given by the user."""
        return [key for key in self.columns if key not in self.roles and key not in self.settled]

    def name(self, key: str) -> str:
        """Return a column's header in lower case without spaces or punctuation, such as "itemid" for "Item ID".

        For a field of a list of records, such as `items.price`, it is only the last part, "price".
        """
        header = self.headers[key]
        return last_part(header) if header in self.listed_fields else plain(header)

    def find(self, names: Iterable[str]) -> str | None:
        """Return the key of a column without a role whose normalised name is in `names`, or None if there is none.

        Earlier names are preferred, and then earlier columns. A field of a list of records, such as `items.price`, also
        answers to the last part of its name.
        """
        keys = self.others[::-1]
        by_name = {self.name(key): key for key in keys}
        by_name |= {plain(self.headers[key]): key for key in keys}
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
        settled = {new_keys[old]: further_role for old, further_role in self.settled.items() if old in new_keys}
        return replace(self, columns=columns, headers=headers, roles=(self.roles - {key}) | {role}, settled=settled)

    def without_role(self, role: str) -> "Table":
        """Return a copy in which the column that has this role loses it, but stays under the key "<header> (own)"."""
        key = f"{self.headers[role]} (own)"
        renamed = self.with_role(key, role)
        return replace(renamed, roles=renamed.roles - {key})

    def with_cells(self, key: str, cells: Column) -> "Table":
        """Return a copy in which the column `key` is replaced by `cells`, or added if there is none."""
        return replace(self, columns=self.columns | {key: cells})

    def without(self, *keys: str) -> "Table":
        """Return a copy without the columns that have these keys."""
        columns = {key: column for key, column in self.columns.items() if key not in keys}
        headers = {key: header for key, header in self.headers.items() if key not in keys}
        return replace(self, columns=columns, headers=headers, roles=self.roles - set(keys))

    def merging(self, key: str, role: str) -> "Table":
        """Return a copy without the column `key`, recording that it had this role and was merged into another."""
        return replace(self.without(key), merged=self.merged | {self.headers[key]: role})

    def take(self, rows: np.ndarray) -> "Table":
        """Return a table of the rows selected by an array of row numbers or by a boolean mask."""
        if rows.dtype == bool and rows.all():
            return self
        rows = (np.flatnonzero(rows) if rows.dtype == bool else rows).astype(np.int32)
        columns = {key: taken(column, rows) for key, column in self.columns.items()}
        place = self.place  # Referring to `self` in the lambda would keep the whole table in memory.
        return replace(self, columns=columns, place=lambda row: place(int(rows[row])))

    def first_rows(self, count: int) -> "Table":
        """Return a table of at most the first `count` rows."""
        return replace(self, columns={key: column[:count] for key, column in self.columns.items()})

    def head(self, key: str, rows: int) -> Column:
        """Return the first `rows` cells of a column."""
        return self.columns[key][:rows]

    def places(self, rows: np.ndarray) -> str:
        """Return the number of rows in a mask and where the first few are, as in "2 rows (a.csv, line 7, line 8)"."""
        numbers = np.flatnonzero(rows)
        first, *others = (self.place(int(row)) for row in numbers[:_MAX_PLACES_NAMED])
        same_file = f"{first.rpartition(', ')[0]}, "
        places = [first, *(place.removeprefix(same_file) for place in others)]
        if len(numbers) > len(places):
            places.append("...")
        return f"{counted(len(numbers), 'row')} ({', '.join(places)})"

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
        """Return a column as encoded IDs, and raise an InputError if a cell is empty, an error or the header."""
        ids = self.values(key)
        for name, problem in (("", "is an empty ID"), (self.headers[key], "repeats the header")):
            if name in ids.names:
                self.require(key, ~ids.rows_with([name]), problem)
        is_error = ids.names_like(SPREADSHEET_ERROR) | (ids.names_like(NOT_FOUND) & (key == "item"))
        for is_bad, problem in (
            (is_error, "is a spreadsheet's error, and not an ID"),
            (ids.names_like(ROUNDED_ID), "is an ID that a spreadsheet has rounded; export it again, or use another"),
        ):
            if is_bad.any():
                self.require(key, ~is_bad[ids.codes], problem)
        return ids

    def numbers(self, key: str) -> np.ndarray:
        """Return a column as finite floats, shape (rows,), in any notation of `tlbandit.numbers`.

        Raise an InputError for any other cell, or if every comma could also be a thousands separator, as in "1,234".
        """
        cells = self.columns[key]
        values = as_numbers(cells)
        self.require(key, np.isfinite(values), "is not a number")
        may_be_grouped = is_text(cells.type) and np.abs(values).max(initial=0) >= 1_000
        if may_be_grouped and pc.any(pc.match_substring(encode(cells).values, COMMA)).as_py():
            problem = "could have a decimal comma or a thousands separator; save the numbers without separators"
            self.require(key, np.abs(as_numbers(cells, COMMA)) >= np.abs(values), problem)
        return values

    def amounts(self, key: str, allows_refunds: bool = False) -> np.ndarray:
        """Return a column of amounts, such as revenue, as floats up to `MOST_AMOUNT`, shape (rows,).

        An empty cell, or a marker such as "n/a", is 0. Currency signs are accepted. An amount may be negative only if
        `allows_refunds`.
        """
        cells = self.columns[key]
        if pa.types.is_floating(cells.type) or pa.types.is_integer(cells.type) or pa.types.is_decimal(cells.type):
            amounts = as_numbers(cells)
            amounts = np.where(np.isnan(amounts), 0.0, amounts)
        else:
            values = self.values(key)
            self._require_unambiguous_points(key, values)
            spellings = without_currency(pa.array(np.where(values.names_like(BLANK), "0", values.names), pa.string()))
            amounts = self.with_cells(key, pa.DictionaryArray.from_arrays(values.codes, spellings)).numbers(key)
        lowest = -MOST_AMOUNT if allows_refunds else 0
        is_in_range = (amounts >= lowest) & (amounts <= MOST_AMOUNT)
        self.require(key, is_in_range, f"is not an amount from {lowest:g} to {MOST_AMOUNT:g}")
        return amounts

    def _require_unambiguous_points(self, key: str, values: Ids) -> None:
        """Raise an InputError if the points in a column of amounts may be thousands separators.

        `1.056` may well mean 1,056 if every point in the column comes before exactly three digits, and either those
        cells have a currency sign or the column also has a fair number of whole numbers under 1,000.
        """
        names = pd.Index(values.names, dtype="str")
        has_point = names.str.contains(".", regex=False)
        grouped = names.str.fullmatch(r"\D*[1-9]\d{0,2}\.\d{3}\D*")
        if grouped.any() and np.array_equal(has_point, grouped) and not names.str.contains(r"\d,\d").any():
            small_whole_rows = values.sizes[names.str.fullmatch(r"\D*[1-9]\d{0,2}\D*")].sum()
            has_currency_sign = names[grouped].str.contains(r"[^\d.]").any()
            if small_whole_rows > 0.1 * values.sizes[grouped].sum() or has_currency_sign:
                problem = "could have a decimal point or a thousands separator; save the numbers without separators"
                self.require(key, ~grouped[values.codes], problem)

    def counts(self, key: str, blank: int | None = None) -> np.ndarray:
        """Return a column as non-negative integers, shape (rows,). An empty cell or a dash is `blank`, if one is given.

        Since counts are whole, a comma or a point before three digits is read as a thousands separator. A column in
        which every cell ends in ".000" is ambiguous, and raises an InputError.
        """
        values = self.values(key)
        with_point = as_numbers(values.names)
        # A spelling that fits both notations, such as "1.234", is the larger of its two readings.
        numbers = np.fmax(with_point, as_numbers(values.names, COMMA))
        if pd.Index(values.names, dtype="str").str.endswith(".000").all():
            problem = "could have decimals or a thousands separator; save it without either"
            self.require(key, (numbers == with_point)[values.codes], problem)
        is_count = (numbers >= 0) & (numbers < _COUNT_LIMIT) & (numbers == np.round(numbers))
        if blank is not None:
            is_blank = values.names_like(BLANK)
            numbers = np.where(is_blank, blank, numbers)
            is_count |= is_blank
        self.require(key, is_count[values.codes], "is not a count")
        return numbers.astype(np.int64)[values.codes]

    def as_flags(self, key: str) -> np.ndarray:
        """Return a column as int8, shape (rows,): 1 for a true or yes, 0 for a false or no, and -1 for other cells."""
        ids = self.values(key)
        words = pd.Index(ids.names, dtype="str").str.lower()
        numbers = as_numbers(ids.names)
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
        if not np.isfinite(as_numbers(self.head(key, 1))).all():
            return times
        return numbers_in_seconds(times, bool(DAY.fullmatch(plain(self.headers[key]))))

    def times(self, key: str, gaps_matter: bool = False) -> np.ndarray:
        """Return a column of times as floats that sort in time order, shape (rows,).

        Dates and timestamps become Unix seconds, and numbers are returned as they are. Dates that could be day/month
        or month/day are read in the way that puts them closer together. They raise an InputError if the two readings
        order the rows differently, if one has them all on the first of a month, or, with `gaps_matter`, if the readings
        give different intervals between the rows.
        """
        readings = read_times(self.columns[key])
        readable = [reading for reading in readings if np.isfinite(reading).all()]
        if not readable:
            # The error names the first cell that fails under the reading that fits the most cells.
            best = min(readings, key=lambda reading: np.isnan(reading).sum())
            self.require(key, np.isfinite(best), "is not a time like the others; write 2024-03-31 14:30:00")
        if len(readable) == 1:
            return readable[0]
        first, last = readable
        same_order = np.array_equal(np.argsort(first, kind="stable"), np.argsort(last, kind="stable"))
        # Consecutive days look like months apart under the wrong reading. Only a monthly table is really so.
        nearer, further = sorted(readable, key=np.ptp)
        may_be_monthly = (pd.to_datetime(np.unique(further), unit="s").day == 1).all()
        if not same_order or ((gaps_matter or may_be_monthly) and np.ptp(first - last)):
            self.require(key, first == last, "could be day/month or month/day; write dates as 2024-03-31")
        return nearer
