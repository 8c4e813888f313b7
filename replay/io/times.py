"""The one parser of times: timestamps, dates in any usual spelling, Unix times and a spreadsheet's day numbers."""

import contextlib
import warnings

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from .cells import Column, as_numbers, as_text, encode, is_text

SECONDS_PER_DAY = 86_400
EARLIEST_DATE = 1e8  # Times from here on, which is in 1973, are Unix seconds. Lower ones are a counter.
EARLIEST_DAY_NUMBER = 3e4  # A spreadsheet gives this number to a day in 1982.

_LATEST_DAY_NUMBER = 6e4  # This is in 2064.
_DAYS_TO_1970 = 25_569  # This is the number that spreadsheets give to 1 January 1970.
_DATES_IN_DIGITS = {8: "%Y%m%d", 10: "%Y%m%d%H", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}  # They are by their length.
_EARLIEST_YEAR = 1980
_LATEST_YEAR = 2100
_LATEST_UNIX_SECONDS = 1e11  # This is about the year 5000.
_SAMPLE_ROWS = 1_000  # The unit of numeric times is judged by the median of about this many.
_UNITS_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}

# These rewrite a time's zone as an offset from UTC, in order. dateutil would read "GMT+0100" with the opposite sign.
_ZONE_REWRITES = (
    # JavaScript, Java and Go add the zone's name, as in "(Central European Time)", "[Europe/Berlin]" and "+0100 CET".
    (r" ?\([^()]*\)$|\[.*\]$", ""),
    (r" ([-+]\d{4}) [A-Z]{3,5}$", r"\1"),
    (r" ?(?:GMT|UTC) ?([-+])(\d)(:\d\d)?$", r"\10\2\3"),
    (r" ?(?:GMT|UTC) ?([-+]\d\d)", r"\1"),
    (r"(:\d\d(?:\.\d+)?) (?:GMT|UTC)$", r"\1+00:00"),
)


def read_times(column: Column) -> list[np.ndarray]:
    """Return a column's possible readings as floats that sort in time order, each with NaN where a cell does not fit.

    Dates and timestamps become Unix seconds, and numbers stay as they are. Dates such as 03/04/2026 have two readings:
    month first, and then day first.
    """
    if pa.types.is_dictionary(column.type):
        codes, distinct = encode(column)
        return [reading[codes] for reading in read_times(distinct)]
    if (seconds := _timestamp_seconds(column)) is not None:
        return [seconds]
    numbers = as_numbers(column)
    if 2 * np.isfinite(numbers).sum() >= len(numbers):
        return [numbers]
    codes, distinct = encode(column)
    return [reading[codes] for reading in read_dates(as_text(distinct))]


def _timestamp_seconds(column: Column) -> np.ndarray | None:
    """Return a column of timestamps or of ISO 8601 text as Unix seconds, or None if it holds anything else.

    This is the fast path for times: Arrow parses them a hundred times as fast as pandas.
    """
    if pa.types.is_timestamp(column.type):
        ticks = pc.cast(pc.cast(column, pa.int64()), pa.float64(), safe=False)
        return np.asarray(ticks.fill_null(np.nan)) / _UNITS_PER_SECOND[column.type.unit]
    if is_text(column.type):
        for kind in (pa.timestamp("us", "UTC"), pa.timestamp("us")):
            with contextlib.suppress(pa.ArrowInvalid):
                pc.cast(column[:1], kind)  # Trying one cell first makes a failure cheap.
                return _timestamp_seconds(pc.cast(column, kind))
    return None


def read_dates(spellings: Column) -> list[np.ndarray]:
    """Parse a column of date strings, and return an array of Unix seconds for each plausible order of day and month.

    Dates such as 03/04/2026 give two arrays: month first, then day first. Dates that begin with the year, and dotted
    dates, give one. An array has NaN where a string cannot be read in that way.
    """
    for pattern, replacement in _ZONE_REWRITES:
        spellings = pc.replace_substring_regex(spellings, pattern, replacement)
    if (timestamps := _timestamp_seconds(spellings)) is not None:
        return [timestamps]
    texts = pd.Index(spellings.to_pandas(), dtype="str")
    iso = _parse(texts, format="ISO8601")
    if not np.isnan(iso).any():
        return [iso]
    # Web servers put a colon between the date and the time, as in 31/Mar/2026:14:30:00.
    texts = texts.str.replace(r"(/\d{4}):(\d\d:)", r"\1 \2", regex=True)
    leading = texts.str.extract(r"^(\d{1,2})([./-])(\d{1,2})[./-]")
    first_number, separator, second_number = (leading[group] for group in range(3))
    if first_number.isna().all():
        return [_parse(texts, format="mixed")]
    is_dotted = (separator == ".").any()
    readings = []
    for day_first, month in ((False, first_number), (True, second_number)):
        if day_first or not is_dotted:  # Dotted dates put the day first in every country.
            reading = _parse(texts, format="mixed", dayfirst=day_first)
            reading = np.where(month.astype(float) > 12, np.nan, reading)
            readings.append(np.where(np.isnan(iso) | first_number.notna(), reading, iso))
    return readings


def _parse(texts: pd.Index, **options: object) -> np.ndarray:
    """Return strings as Unix seconds, or NaN, parsed with these options of `pd.to_datetime`."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        moments = pd.to_datetime(texts, errors="coerce", utc=True, **options)
    return (moments - pd.Timestamp(0, tz="UTC").as_unit("s")).total_seconds().to_numpy()


def numbers_in_seconds(times: np.ndarray, is_named_a_date: bool) -> np.ndarray:
    """Return numeric times as Unix seconds. The unit is judged by the median, so that a stray time cannot change it.

    They may be a spreadsheet's day numbers, dates like 20260301, or Unix times in seconds or a finer unit. Whole
    numbers are only taken for day numbers if the column `is_named_a_date`, since they could also be a counter.
    """
    sample = times[:: len(times) // _SAMPLE_ROWS + 1]
    typical = np.median(sample)
    are_whole = not np.any(sample % 1)
    is_day_number = (sample > EARLIEST_DAY_NUMBER) & (sample < _LATEST_DAY_NUMBER)
    if np.mean(is_day_number) > 0.75 and (is_named_a_date or not are_whole):
        return np.round((times - _DAYS_TO_1970) * SECONDS_PER_DAY, 3)
    for digits, date_format in _DATES_IN_DIGITS.items():
        if _EARLIEST_YEAR < typical / 10 ** (digits - 4) < _LATEST_YEAR and are_whole:
            codes, spellings = pd.factorize(times.astype(np.int64))
            seconds = _parse(pd.Index(spellings.astype(str)), format=date_format)
            if not np.isnan(seconds).any():
                return seconds[codes]
    if typical < EARLIEST_DATE or times.max() < _LATEST_UNIX_SECONDS:
        return times
    # Each time gets its own unit, since a log's sources may not agree on one.
    seconds = times.copy()
    for _ in range(3):
        seconds[seconds > _LATEST_UNIX_SECONDS] /= 1_000
    return seconds
