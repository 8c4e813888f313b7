"""Reads an A/B test's variants from their column: which of them is the control, and what split was intended."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bandits.holdout import CONTROL
from tlbandit import names
from tlbandit.arrays import Floats
from tlbandit.errors import InputError, listed, suggest
from tlbandit.numbers import parse_number

from ..io.table import Ids
from .inquiry import typed

MOST_VARIANTS = 200
ANY_SPLIT = "any"
_MOST_LISTED = 12
_SPLIT_EXAMPLES = "as in 90/10, or control=90/new=10"

GivenSplit = str | Sequence[float] | Mapping[str, float]


@dataclass(frozen=True)
class TestSettings:
    """What the user has said about a log's A/B test.

    Attributes:
        is_required: Whether the log is read as a test. Without a variant column, its items are then the variants.
        control: The control's name, or None to recognise it.
        split: The intended shares of the variants, `ANY_SPLIT` if there were none, or None for equal ones.
    """

    __test__ = False  # pytest would take this class for one of tests.
    is_required: bool = False
    control: str | None = None
    split: GivenSplit | None = None


class ABTest(NamedTuple):
    """An A/B test found in a log: its column's name, each row's variant, and the intended traffic split."""

    column: str
    variants: Ids  # The control comes first, and a row that is in no variant has the code -1.
    has_control: bool
    shares: Floats | None  # by variant, as they were intended, or None if none were fixed
    is_among_items: bool = False
    is_holdout: bool = False  # whether it is that of `Bandit.hold_out`, in a decision log


def read_test(column: str, values: Ids, settings: TestSettings, is_among_items: bool = False) -> ABTest:
    """Return the test whose variants are the `values` of a column.

    Raises:
        InputError: If there are too few variants or too many, or if the control or the split does not fit them.
    """
    variants = values if is_among_items else merge_spellings(values)
    labels = variants.names
    if len(labels) < 2:
        found = f"only {labels[0]!r}" if len(labels) else "no value"
        raise InputError(
            f"a test needs two variants or more, and the column {column!r} has {found}. If another column holds the "
            "variants, name it with --variant COLUMN"
        )
    if len(labels) > MOST_VARIANTS:
        raise InputError(
            f"the column {column!r} has {len(labels):,} values, and a test may have {MOST_VARIANTS} variants. Keep the "
            "rows of one test, or name the column of its variants with --variant COLUMN"
        )
    if settings.control is None and names.HELD_OUT_FLAG.fullmatch(names.plain(column)):
        control = usual_control(labels, [*names.TRUE, *names.PLAIN_CONTROLS], whole=True)
    elif settings.control is None:
        control = usual_control(labels, names.PLAIN_CONTROLS if is_among_items else names.CONTROLS, is_among_items)
    else:
        control = _given_place(labels, settings.control, "--control")
    if control:
        order = np.array([control, *np.delete(np.arange(len(labels)), control)])
        variants = Ids(np.append(np.argsort(order), -1).astype(np.int16)[variants.codes], labels[order])
    shares = _shares(settings.split, variants.names)
    return ABTest(column, variants, control is not None, shares, is_among_items)


def holdout_test(column: str, values: Ids, held_out_shares: Floats, settings: TestSettings) -> ABTest:
    """Return the `ABTest` that compares a bandit's users with its held-out users, from each row's variant.

    Unless `settings` give a split, the control's intended share is the one in `held_out_shares`. If that has several,
    the test has no intended split.
    """
    test = read_test(column, values, settings)._replace(is_holdout=True)
    if settings.split is not None:
        return test
    share = held_out_shares[0]
    shares = np.where(test.variants.names == CONTROL, share, 1 - share)
    return test._replace(shares=shares if len(held_out_shares) == 1 else None)


def merge_spellings(values: Ids) -> Ids:
    """Return a variant column with labels that differ only in case, such as "B" and "b", merged. A blank gets -1."""
    sizes = values.sizes
    is_label = (sizes > 0) & ~values.names_like(names.NO_VARIANT)
    spellings: dict[str, str] = {}
    for code in sorted(np.flatnonzero(is_label), key=lambda code: -sizes[code]):
        spellings.setdefault(values.names[code].casefold(), values.names[code])
    commonest = set(spellings.values())
    labels = [name for name in values.names if name in commonest]
    if not all(map(str.isdecimal, labels)):  # Numbers are in their order already.
        labels.sort(key=str.casefold)
    numbers = {label.casefold(): number for number, label in enumerate(labels)}
    codes = np.array([numbers.get(name.casefold(), -1) for name in values.names], np.int32)
    return Ids(codes[values.codes], np.array(labels, object))


def usual_control(labels: Sequence[str] | np.ndarray, usual: Sequence[str], whole: bool = False) -> int | None:
    """Return the index in `labels` of the control variant, or None if no name in `usual` matches exactly one label.

    The `usual` names, such as "control" and "baseline", are tried in order. Unless `whole`, a name also matches one
    word of a two-word label, as "a" does in "variant A".
    """
    words = [{names.plain(label)} for label in labels]
    parts = [set() if whole else set(re.findall(r"[^\W_]+", label.casefold())) for label in labels]
    for name in usual:
        # "variant A" is a control, but neither is a headline that has the word "a", nor "10% off".
        as_word = [name in own and len(own) <= 2 and name not in names.OFF for own in parts]
        for matches in ([name in own for own in words], as_word):
            if sum(matches) == 1:
                return matches.index(True)
    return None


def place_of(labels: Sequence[str] | np.ndarray, name: str) -> int | None:
    """Return the index of `name` in `labels`, or None. Case is ignored if there is no exact match."""
    for spell in (str.strip, lambda text: text.strip().casefold()):
        spelt = list(map(spell, labels))
        if name and spell(name) in spelt:
            return spelt.index(spell(name))
    return None


def _given_place(labels: np.ndarray, name: str, option: str) -> int:
    place = place_of(labels, name)
    if place is None:
        raise InputError(f"{option}: there is no variant {name!r}; {suggest(name, list(labels), 'variants')}")
    return place


def _shares(split: GivenSplit | None, labels: np.ndarray) -> Floats | None:
    """Return each variant's intended share of the traffic, shape (labels,), summing to 1.

    The shares are equal if `split` is None. The result is None if `split` is "any".
    """
    if split is None:
        return np.full(len(labels), 1 / len(labels))
    if isinstance(split, str):
        if split.strip().lower() == ANY_SPLIT:
            return None
        split = _parse_split(split)
    if isinstance(split, Mapping):
        by_place = {_given_place(labels, name, "--split"): share for name, share in split.items()}
        split = [by_place[place] for place in sorted(by_place)]
    if len(split) != len(labels):
        raise InputError(f"--split needs a share for each of the variants {listed(list(labels), _MOST_LISTED)}")
    if not all(0 < share < math.inf for share in split):
        raise InputError(f"each share in --split must be a number above 0, {_SPLIT_EXAMPLES}")
    return np.array(split) / math.fsum(split)


def _parse_split(text: str) -> list[float] | dict[str, float]:
    """Return the shares in a text such as "90/10", or by name those in one such as "control=90/new=10"."""
    if "=" not in text:
        return [parse_number(part.strip(" %")) for part in re.split("[/,:]", text)]
    parts = re.findall(r"(.+?)=\s*([\d.]+)\s*%?\s*(?:[/,]|$)", text)
    if len(parts) != text.count("="):
        raise InputError(f"--split {typed(text)} should give each variant a number, {_SPLIT_EXAMPLES}")
    return {name: parse_number(share) for name, share in parts}
