"""Finds the column that holds each row's time, also under an unusual name or split into a date and a time of day."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from tlbandit import names
from tlbandit.arrays import Flags, Floats

from ..io.cells import as_numbers, as_text, encode
from ..io.table import Table
from ..io.times import EARLIEST_DAY_NUMBER, SECONDS_PER_DAY, read_dates

_SAMPLE_ROWS = 100
_SORT_CHECK_ROWS = 1_000

# Times are stray if they are at most this share of the rows on their side, and a gap parts them from the others that is
# both so many times the others' span and so many days.
_MAX_STRAY_SHARE = 0.1
_STRAY_GAP_IN_SPANS = 5
_STRAY_GAP_IN_DAYS = 30

# These patterns are matched against cells.
_TIME_OF_DAY = r"(?i)\d\d?:\d\d(:\d\d([.,]\d+)?)? ?([ap]m|z|[-+]\d\d:?\d\d)?"
_DATE = r"\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d\d(\d\d)?"
# A time of day other than 00:00, or a day number with a fraction, shows that a date column has the time already.
_PAST_MIDNIGHT = r"[1-9]\d?:\d|:0?[1-9]|^\d+[.,]\d*[1-9]$"


def time_columns(table: Table) -> list[str]:
    """Return the keys of the columns that give each row's time: none, one, or a date followed by a time of day."""
    if "time" in table and "time-of-day" in table:
        return ["time", "time-of-day"]
    named = _named_like_a_time(table)
    named_like_a_clock = [key for key in table.others if names.TIME_OF_DAY.fullmatch(table.name(key))]
    times_of_day = [key for key in named + named_like_a_clock if _sample_matches(table, key, _TIME_OF_DAY)]
    date_key = _date_column(table, [key for key in named if key not in times_of_day])
    if not times_of_day:
        return [] if date_key is None else [date_key]

    clock_key = times_of_day[0]
    if date_key is None:
        # Times of day give a timeline only within one day, so they must be sorted unless they have the time role.
        is_timeline = clock_key == "time" or (clock_key in named and _is_sorted(table, clock_key))
        return [clock_key] if is_timeline else []
    if _sample_text(table, date_key).str.contains(_PAST_MIDNIGHT).any():
        return [date_key]
    return [date_key, clock_key]


def _named_like_a_time(table: Table) -> list[str]:
    """Return the keys of the columns whose role or name suggests that they hold the row's time, the likeliest first."""
    keys = ["time"] if "time" in table else []
    keys += [key for name in names.USUAL_NAMES["time"] if (key := table.find([name]))]
    keys += [key for key in table.others if names.TIME.fullmatch(table.name(key)) and _has_dates(table, key)]
    if not any(role in table for role in ("click", "event", "impressions")):
        of_choices = (key for key in table.others if names.TIME_OF_A_CHOICE.fullmatch(table.name(key)))
        keys += [key for key in of_choices if _has_dates(table, key)]
    return keys


def _date_column(table: Table, named: list[str]) -> str | None:
    """Return the first `named` column that can be read as times, or else any column of sorted dates, or else None."""
    # The name is not enough, because a `day` column may hold the names of weekdays.
    key = next((key for key in named if key == "time" or _reads_as_time(table, key)), None)
    # Dates under another name may describe the visitor or the item, unless the rows are sorted by them.
    return key or next((key for key in table.others if _is_sorted_dates(table, key)), None)


def with_time(table: Table) -> Table:
    """Return the table with the time role given to the column that `time_columns` finds, or unchanged if there is none.

    A date column and a time-of-day column are first merged into one column of timestamps.
    """
    keys = time_columns(table)
    if not keys:
        return table
    if len(keys) == 2:
        table = _with_time_of_day_added(table, *keys)
    return table.with_role("time", keys[0])


def _with_time_of_day_added(table: Table, date_key: str, clock_key: str) -> Table:
    """Return the table with full timestamps in its date column, and without its time-of-day column."""
    clock = table.values(clock_key)
    seconds_of_day = read_dates(pa.array("1970-01-01 " + clock.names, pa.string()))[0][clock.codes]
    is_valid = np.isfinite(seconds_of_day) & ~clock.rows_with([""])
    table.require(clock_key, is_valid, "is not a time of day like the others")
    microseconds = np.rint((table.seconds(date_key) + seconds_of_day) * 1e6)
    timestamps = pa.array(microseconds.astype("datetime64[us]"))
    return table.with_cells(date_key, timestamps).merging(clock_key, "time-of-day")


def find_stray_times(seconds: Floats) -> Flags:
    """Return a mask of the few rows whose time lies far from all the others, such as one in 1970 or in 2099."""
    edge = max(int(_MAX_STRAY_SHARE * len(seconds)), 1)
    if len(seconds) < 2 * edge + 2 or np.ptp(seconds) < _STRAY_GAP_IN_DAYS * SECONDS_PER_DAY:
        return np.zeros(len(seconds), bool)
    ordered = np.sort(seconds)
    span = ordered[-edge - 1] - ordered[edge]
    gaps = np.flatnonzero(np.diff(ordered) > max(_STRAY_GAP_IN_SPANS * span, _STRAY_GAP_IN_DAYS * SECONDS_PER_DAY))
    first = ordered[gaps[gaps < edge].max(initial=-1) + 1]
    last = ordered[gaps[gaps >= edge].min(initial=len(ordered) - 1)]
    return (seconds < first) | (seconds > last)


def _sample_text(table: Table, key: str) -> pd.Index:
    """Return a column's first cells as text."""
    return pd.Index(as_text(table.head(key, _SAMPLE_ROWS)).to_pylist(), dtype="str")


def _sample_matches(table: Table, key: str, pattern: str) -> bool:
    """Return whether all of a column's first cells match the regular expression in full."""
    return bool(_sample_text(table, key).str.fullmatch(pattern).all())


def _reads_as_time(table: Table, key: str) -> bool:
    """Return whether any of a column's first cells is a number or a date."""
    sample = _sample_text(table, key)
    return bool(np.isfinite(as_numbers(pa.array(sample))).any() or np.isfinite(read_dates(pa.array(sample))).any())


def _has_dates(table: Table, key: str) -> bool:
    """Return whether a column has no empty cell, and starts with dates or with numbers large enough to be dates.

    The size matters because a column such as `view_time` may well hold durations.
    """
    sample = _sample_text(table, key)
    numbers = as_numbers(pa.array(sample))
    if np.isfinite(numbers).any():
        are_dates = np.all(numbers > EARLIEST_DAY_NUMBER)
    else:
        are_dates = np.isfinite(read_dates(pa.array(sample))).any()
    return bool(are_dates) and not pc.any(pc.equal(as_text(encode(table.columns[key]).values), "")).as_py()


def _is_sorted_dates(table: Table, key: str) -> bool:
    """Return whether a column holds sorted dates, and is not named for something else such as a birth or a release."""
    if names.OTHER_DATE.fullmatch(table.name(key)):
        return False
    return _sample_matches(table, key, rf"({_DATE})([ T].*)?") and _is_sorted(table, key)


def _is_sorted(table: Table, key: str) -> bool:
    """Return whether a column's times, in evenly spaced rows, are ascending or descending and not all equal.

    It is enough that they are so under one reading of the dates, day first or month first.
    """
    rows = np.linspace(0, len(table) - 1, min(len(table), _SORT_CHECK_ROWS)).astype(int)
    steps = np.diff(read_dates(table.take(rows).cells(key)))  # The shape is (readings, rows - 1).
    varies = np.any(steps, axis=1)
    is_monotonic = np.all(steps >= 0, axis=1) | np.all(steps <= 0, axis=1)
    return bool(np.any(varies & is_monotonic))
