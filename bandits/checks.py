"""Checks the arguments that callers pass to a `Bandit`, and returns them in the types that it works with."""

from collections.abc import Container, Hashable, Iterable, Iterator, Mapping
from numbers import Integral, Number, Real
from typing import Any, cast

import numpy as np

from tlbandit.errors import InputError

from .request import SCORE_NAME, Columns, Request, Visitor

MOST_AMOUNT = 1e15
MOST_CANDIDATE_COLUMNS = 50
PLAIN_NUMBERS = frozenset({bool, int, float})


def as_reward(reward: Any, scale: float | None) -> float:
    """Return a reward as a float. It must be from 0 to 1, or any amount from 0 up if there is a reward `scale`."""
    if type(reward) not in PLAIN_NUMBERS and not isinstance(reward, Real | np.bool_):
        raise TypeError(f"a reward must be a number, not {reward!r}")
    number = cast(float, reward)
    if scale and not 0 <= number <= MOST_AMOUNT:
        raise InputError(f"a reward must be an amount from 0 to {MOST_AMOUNT:g}, not {reward}")
    if not scale and not 0 <= number <= 1:
        hint = "; a Bandit with a reward_scale takes amounts" if number > 1 else ""
        raise InputError(f"a reward must be between 0 and 1, not {reward}{hint}")
    return float(number)


def as_scale(scale: Any) -> float | None:
    """Return a reward scale as a positive float, or None if the rewards are clicks."""
    if scale is None:
        return None
    if isinstance(scale, bool) or not isinstance(scale, Real):
        raise TypeError(f"reward_scale must be a number, not {scale!r}")
    if not 1 / MOST_AMOUNT <= float(scale) <= MOST_AMOUNT:
        raise InputError(f"reward_scale must be above 0 and at most {MOST_AMOUNT:g}, not {scale}")
    return float(scale)


def as_count(value: Any, name: str) -> int:
    """Return the argument called `name` as an int, which must be 0 or more."""
    if type(value) is not int and (isinstance(value, bool) or not isinstance(value, Integral)):
        raise TypeError(f"{name} must be a whole number, not {value!r}")
    if int(value) < 0:
        raise InputError(f"{name} must be 0 or more, not {value}")
    return int(value)


def as_counts(pairs: list, scale: float | None) -> np.ndarray:
    """Return pairs of (times shown, total reward) as floats of shape (pairs, 2), if such counts are possible."""
    counts = np.array(pairs).reshape(len(pairs), 2)
    if counts.dtype.kind not in "iuf":
        raise TypeError("counts must be pairs of numbers: (times shown, total reward)")
    shown, reward = counts.T
    is_possible = (reward >= 0) & (reward <= shown * (MOST_AMOUNT if scale else 1)) & (shown < 2**53)
    if not is_possible.all():
        rule = "0 or more, and 0 if nothing was shown" if scale else "between 0 and the times shown"
        raise InputError(f"counts {pairs[is_possible.argmin()]}: the total reward must be {rule}")
    return counts.astype(float)


def as_list(items: Any, name: str) -> list:
    """Return the collection of items in the argument called `name` as a new list. Text and tables are refused."""
    if type(items) is not list and (
        isinstance(items, str | bytes) or not isinstance(items, Iterable) or hasattr(items, "columns")
    ):
        raise TypeError(f"{name} must be a collection of items, such as a list, not {items!r:.60}")
    return list(items)


def as_histories(histories: Any) -> Iterator[list]:
    """Yield each person's items, from a list of lists, a dict of lists, or a table with `user` and `item` columns."""
    if hasattr(histories, "columns"):
        if not {"user", "item"} <= set(histories.columns):
            raise InputError("a table of histories needs the columns 'user' and 'item'")
        histories = histories.groupby("user", sort=False, observed=True)["item"].agg(list)
    for history in as_list(histories.values() if isinstance(histories, Mapping) else histories, "histories"):
        yield as_list(history, "each of the histories")


def spelling_hint(item: Hashable, known: Container) -> str:
    """Return a hint for an error message if `str(item)` is among the `known` items, and otherwise ""."""
    return f", but the text {str(item)!r} is" if str(item) in known else ""


def as_visitor(visitor: Any) -> Visitor | None:
    """Return a visitor's attributes as a plain dict, or None if there are none."""
    if visitor is None or type(visitor) is dict:
        return visitor
    if not hasattr(visitor, "items"):
        raise TypeError(f"a visitor is a dict of attributes, not {visitor!r:.60}")
    return dict(visitor.items())


def as_request(k: Any, among: Any, exclude: Any, visitor: Any, history: Any = None) -> Request:
    """Return the checked arguments of a pick. Call it outside the bandit's lock, as a generator may use the bandit."""
    described = None
    if among is not None:
        among, described = _as_candidates(among)
    exclude = None if exclude is None else as_list(exclude, "exclude")
    history = None if history is None else as_list(history, "history")
    return Request(as_count(k, "k"), among, exclude, as_visitor(visitor), described, history)


def _as_candidates(among: Any) -> tuple[list, Columns | None]:
    """Return the candidates and any features of theirs, from a list of items, a dict by item or a list of records."""
    if type(among) is not list and _is_series_of_scores(among):
        among = among.to_dict()
    if type(among) is list or not isinstance(among, Mapping):
        items = as_list(among, "among")
        if not items or type(items[0]) is not dict:
            return items, None
        if not all(isinstance(record, Mapping) and "item" in record for record in items):
            raise InputError("each record in among needs an 'item'")
        among = {record["item"]: {name: record[name] for name in record if name != "item"} for record in items}
    return list(among), (as_columns(list(among.values())) if among else None) or None


def _is_series_of_scores(among: Any) -> bool:
    """Return whether `among` is a pandas Series with non-integer values, which must be scores indexed by item."""
    return hasattr(among, "to_dict") and getattr(among, "dtype", np.dtype(object)).kind == "f" and (among % 1 > 0).any()


def as_columns(described: list) -> Columns:
    """Return the features of some candidates by name. Each candidate has a dict of them, a bare score, or None."""
    first = described[0]
    if type(first) is dict and 0 < len(first) <= MOST_CANDIDATE_COLUMNS:
        try:
            if sum(map(len, described)) == len(first) * len(described):
                return {name: [features[name] for features in described] for name in first}
        except (LookupError, TypeError):
            pass  # The candidates do not all have the same features.
    elif set(map(type, described)) <= PLAIN_NUMBERS:
        return {SCORE_NAME: described}
    columns: Columns = {}
    for index, features in enumerate(described):
        if isinstance(features, Number | np.bool_):
            features = {SCORE_NAME: features}
        if features is not None and not hasattr(features, "items"):
            raise TypeError(f"among must give each item a score or a dict of features, not {features!r:.60}")
        for name, value in () if features is None else features.items():
            if name not in columns:
                columns[name] = [None] * len(described)
            columns[name][index] = value
            if len(columns) > MOST_CANDIDATE_COLUMNS:
                raise InputError(f"the items in among may have at most {MOST_CANDIDATE_COLUMNS} different features")
    return columns
