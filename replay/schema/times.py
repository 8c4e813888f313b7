"""Finds the column that says when each row was, also under an unusual name or as a date beside a time of day."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ..io.cells import as_numbers, as_text, read_dates
from ..io.columns import USUAL_NAMES, plain
from ..io.table import Table

_LOOKED_AT = 100  # rows
_TIME_OF_DAY = r"(?i)\d\d?:\d\d(:\d\d([.,]\d+)?)? ?([ap]m|z|[-+]\d\d:?\d\d)?"
_DATE = r"\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d\d(\d\d)?"
_WHEN = re.compile(
    r"(impression|shown?|served?|displayed|event|log(ged)?|request(ed)?|view(ed)?|received|occurred|server)"
    r"(at|on|time|timestamp|date|datetime|ts)(utc|ms)?|(time|timestamp|datetime|ts)(utc|ms)|dt|datum|zeitstempel|fecha"
)
_CLOCK = re.compile(r"(local|utc|event|log|impression)?(time|timeofday|clock)|uhrzeit|zeit|hora|heure|hour")
_OF_SOMETHING_ELSE = re.compile(r"birth|sign|regist|join|since|first|last|publish|releas|added|start|end|expir|valid")


def time_columns(table: Table) -> list[str]:
    """None, one, or a date and then a time of day."""
    named = [*["time"] * ("time" in table), *filter(None, (table.find([name]) for name in USUAL_NAMES["time"]))]
    named += [key for key in table.others if _WHEN.fullmatch(plain(table.headers[key])) and _has_dates(table, key)]
    clocks = [*named, *(key for key in table.others if _CLOCK.fullmatch(plain(table.headers[key])))]
    clocks = [key for key in clocks if _all_are(table, key, _TIME_OF_DAY)]
    # A `day` may be a weekday's name. Dates under another name may be a visitor's or an item's, unless they are sorted.
    found = next((key for key in named if key not in clocks and (key == "time" or _reads_as_time(table, key))), None)
    found = found or next((key for key in table.others if _is_sorted_dates(table, key)), None)
    if found is None:  # times of day are only a timeline within one day
        return [key for key in clocks[:1] if key == "time" or (key in named and _is_sorted(table, key))]
    has_hours = bool(clocks) and _first(table, found).str.contains(r"[1-9]\d?:\d|:0?[1-9]|^\d+[.,]\d*[1-9]$").any()
    return [found, *([] if has_hours else clocks[:1])]


def with_time(table: Table) -> Table:
    if not (keys := time_columns(table)):
        return table
    if len(keys) == 2:
        clock = table.values(keys[1])
        of_day = read_dates("1970-01-01 " + pd.Index(clock.names, dtype="str"))[0][clock.codes]
        table.require(keys[1], np.isfinite(of_day) & ~clock.rows_with([""]), "is not a time of day like the others")
        moments = pa.array(np.rint((table.seconds(keys[0]) + of_day) * 1e6).astype("datetime64[us]"))
        table = replace(table, columns={**table.columns, keys[0]: moments})
        table = table.merging(keys[1], "time of day")
    return table.with_role("time", keys[0])


def _first(table: Table, key: str) -> pd.Index:
    return pd.Index(as_text(table.head(key, _LOOKED_AT)).to_pylist(), dtype="str")


def _all_are(table: Table, key: str, pattern: str) -> bool:
    return bool(_first(table, key).str.fullmatch(pattern).all())


def _reads_as_time(table: Table, key: str) -> bool:
    first = _first(table, key)
    return bool(np.isfinite(as_numbers(pa.array(first))[0]).any() or np.isfinite(read_dates(first)).any())


def _has_dates(table: Table, key: str) -> bool:
    """In every row. A `view_time` may well be a duration."""
    numbers = as_numbers(pa.array(first := _first(table, key)))[0]
    are_dates = np.all(numbers > 3e4) if np.isfinite(numbers).any() else np.isfinite(read_dates(first)).any()
    return bool(are_dates) and not pc.any(pc.equal(table.cells(key), "")).as_py()


def _is_sorted_dates(table: Table, key: str) -> bool:
    is_other = _OF_SOMETHING_ELSE.search(plain(table.headers[key]))
    return not is_other and _all_are(table, key, rf"({_DATE})([ T].*)?") and _is_sorted(table, key)


def _is_sorted(table: Table, key: str) -> bool:
    spread = table.take(np.linspace(0, len(table) - 1, min(len(table), 10 * _LOOKED_AT)).astype(int))
    steps = np.diff(read_dates(pd.Index(spread.text(key))))
    return bool(np.any(np.any(steps, axis=1) & (np.all(steps >= 0, axis=1) | np.all(steps <= 0, axis=1))))
