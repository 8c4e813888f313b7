"""Reads a log that keeps only a sample of its impressions, such as all the clicks and a tenth of the other rows."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from tlbandit.arrays import Floats, Ints, group_rows
from tlbandit.names import ANY_WEIGHT, BLANK, OF_NON_CLICKS, SAMPLING_RATE, SAMPLING_WEIGHT

from ..io.cells import as_numbers
from ..io.table import SCREENING_ROWS, Ids, Table
from .details import is_constant_for_each
from .inquiry import Inquiry, flag

_MAX_WEIGHTS = 20  # A column that is only called "weight" may hold sampling weights if it has this few values.
_MAX_WEIGHT_RATIO = 1e9
_MIN_ROWS_OF_EACH_KIND = 5  # It takes this many clicks, and other rows, to show that a column follows the click.


class Sampling(NamedTuple):
    """The sampling weights of a log that keeps only some impressions, such as a tenth of those without a click.

    Attributes:
        scale: The number of impressions that a row with the lowest weight stands for.
        is_uneven: Whether some rows have a higher weight. Each then counts as several rows, but is one observation.
    """

    scale: float = 1.0
    is_uneven: bool = False


NO_SAMPLING = Sampling()


def possible_weights(table: Table) -> list[str]:
    """Return the keys of the columns that may hold sampling weights or rates, by their names or their first values."""
    patterns = (SAMPLING_WEIGHT, SAMPLING_RATE, ANY_WEIGHT)
    is_named = {key: any(pattern.fullmatch(table.name(key)) for pattern in patterns) for key in table.others}
    return [key for key in table.others if is_named[key] or _is_one_for_clicks(table, key)]


def with_sampling(table: Table, inquiry: Inquiry) -> Table:
    """Return a log with the role "weight" or "sample-rate" on a column of sampling weights or rates, if it has one.

    The column is recognised by its name and its values. A doubtful one adds a question to `inquiry`.
    """
    if "weight" in table or "sample-rate" in table:
        return table
    for key in possible_weights(table):
        numbers = as_numbers(table.columns[key])
        numbers = numbers[~np.isnan(numbers)]
        name = table.name(key)
        header = table.headers[key]
        is_named = SAMPLING_WEIGHT.fullmatch(name) or SAMPLING_RATE.fullmatch(name)
        if is_named and not len(numbers) and not table.values(key).names_like(BLANK).all():
            inquiry.ask(
                f"The column {header!r} seems to say how rows were sampled. Write it as numbers, or --ignore it."
            )
        if not len(numbers) or numbers.min() <= 0 or np.all(numbers == 1):
            continue
        role = "sample-rate" if numbers.max() <= 1 else "weight"
        if SAMPLING_WEIGHT.fullmatch(name):
            return table.with_role("weight", key)
        # Some tools write a rate of one in ten as 10, and others write 10% so. A 1 shows that it is the first.
        if SAMPLING_RATE.fullmatch(name) and (numbers.max() <= 1 or numbers.min() == 1):
            return table.with_role(role, key)
        if SAMPLING_RATE.fullmatch(name):
            inquiry.ask(
                f"The column {header!r} may mean one row in so many, or a percentage. If the first, add "
                f"{flag('weight', header)}; if the second, write it as a share from 0 to 1."
            )
            return table.with_role("weight", key)
        follows_the_click = _is_one_for_clicks(table, key)
        if follows_the_click and ANY_WEIGHT.fullmatch(name) and role == "weight":
            return table.with_role(role, key)
        has_few_weights = numbers.min() == 1 and len(np.unique(numbers)) <= _MAX_WEIGHTS
        if follows_the_click or (has_few_weights and not is_constant_for_each(table, key, "item")):
            meaning = "how many impressions each row stands for" if role == "weight" else "what share of rows was kept"
            inquiry.ask_about(header, f"may say {meaning}", role, "outcome" if follows_the_click else "context")
            return table.with_role(role, key)
    return table


def _is_one_for_clicks(table: Table, key: str) -> bool:
    """Return whether a column's first rows are 1 for each click, and one other positive number for all the others."""
    if "click" not in table or len(Ids.of(table.head(key, SCREENING_ROWS)).names) != 2:
        return False
    numbers = as_numbers(table.head(key, SCREENING_ROWS))
    is_click = table.first_rows(SCREENING_ROWS).as_flags("click") != 0
    has_both = _MIN_ROWS_OF_EACH_KIND <= is_click.sum() <= len(numbers) - _MIN_ROWS_OF_EACH_KIND
    return bool(has_both and np.all(numbers > 0) and np.array_equal(numbers == 1, is_click))


def _with_ones_for_blanks(table: Table, key: str) -> Floats:
    """Return a column of weights or rates as numbers. A blank is 1, since a row that was not sampled may have none."""
    is_stated = ~table.values(key).rows_like(BLANK)
    numbers = np.ones(len(table))
    numbers[is_stated] = table.take(is_stated).numbers(key)
    return numbers


def read_sampling(table: Table, clicks: Floats, inquiry: Inquiry) -> tuple[Ints | None, Sampling]:
    """Return each row's sampling weight as a multiple of the lowest, shape (rows,), and the log's `Sampling`.

    The multiples are whole, and the array is None if all are 1. They are rounded cumulatively among each item's
    rewarded and unrewarded rows, so that those totals stay right.
    """
    if "weight" in table:
        role = "weight"
        weights = _with_ones_for_blanks(table, role)
        table.require(role, weights > 0, "is not a weight above 0")
    elif "sample-rate" in table:
        role = "sample-rate"
        rates = _with_ones_for_blanks(table, role)
        table.require(role, (rates > 0) & (rates <= 1), "is not a share above 0 and up to 1")
        weights = 1 / rates
    else:
        return None, NO_SAMPLING
    if OF_NON_CLICKS.fullmatch(table.name(role)) and not np.ptp(weights):
        weights = np.where(clicks > 0, 1.0, weights)
    scale = float(weights.min())
    table.require(role, weights <= _MAX_WEIGHT_RATIO * scale, "outweighs another row more than a billion times")
    inquiry.notes.append(
        f"The log is a sample: by {table.headers[role]!r}, its {len(table):,} rows stand for {weights.sum():,.0f} "
        "impressions. The intervals allow for that."
    )
    group = group_rows(table.values("item").codes, clicks > 0)
    running_totals = pd.Series(weights / scale).groupby(group).cumsum().to_numpy()
    counts = (np.round(running_totals) - np.round(running_totals - weights / scale)).astype(np.int64)
    counts = np.maximum(counts, 1)
    return (counts, Sampling(scale, True)) if counts.max() > 1 else (None, Sampling(scale))
