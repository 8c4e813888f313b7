"""Finds the column that holds the variants of a log's A/B test."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from bandits.storage.decisions import VARIANT_FIELD
from tlbandit import names
from tlbandit.errors import InputError

from ..io.table import SCREENING_ROWS, Ids, Table
from .dataset import Dataset
from .inquiry import Inquiry, typed
from .schema import Role
from .variants import (
    MOST_VARIANTS,
    ABTest,
    TestSettings,
    holdout_test,
    merge_spellings,
    place_of,
    read_test,
    usual_control,
)

# A column with more values than this is only taken for the variant if the user names it, or asks for a test.
MOST_GUESSED_VARIANTS = 12
_MOST_SPELLINGS = 3  # of each variant, on average


def find_test(
    dataset: Dataset, inquiry: Inquiry, settings: TestSettings, describes_the_item: Callable[[str], bool]
) -> ABTest | None:
    """Return the A/B test that a log holds, or None if it holds none and `settings` require none.

    Its variants are in the column that the user named, or else in that of a bandit's holdout, or else in one that is
    recognised. If a test is required and there is no such column, the items are the variants.
    """
    log = dataset.visits
    column = next((name for name, role in log.roles.items() if role is Role.VARIANT), None)
    is_named = Role.VARIANT in inquiry.named.first
    free = {name: values for name, values in log.attributes.items() if name not in log.roles}
    if log.held_out_shares is not None and (column == VARIANT_FIELD or (VARIANT_FIELD in free and not is_named)):
        values = log.attributes[VARIANT_FIELD]
        if len(merge_spellings(values).names) > 1:
            return holdout_test(VARIANT_FIELD, values, log.held_out_shares, settings)
        if settings.is_required:
            raise InputError(f"so far, all the users in {dataset.name} are in one variant; let the test go on")
    item_column = next((name for name, use in inquiry.uses.items() if use.role == "item"), "item")
    if column is None and not is_named and not (settings.is_required and names.plain(item_column) in names.VARIANTS):
        column = _recognised_column(free, settings, describes_the_item)
    if column is not None:
        return read_test(column, log.attributes[column], settings)
    if settings.is_required:
        return _test_of_item_column(dataset, item_column, is_named, inquiry, settings)
    if settings.control is not None or settings.split is not None:
        raise InputError(f"{dataset.name} has no column that is clearly an A/B test's; name it with --variant COLUMN")
    for name, values in free.items():
        if _is_like_variant_name(name) and 1 < len(values.names) <= MOST_GUESSED_VARIANTS:
            dataset.notes.append(f"If {name!r} holds the variants of an A/B test, add --variant {typed(name)}.")
    return None


def _test_of_item_column(
    dataset: Dataset, column: str, is_named: bool, inquiry: Inquiry, settings: TestSettings
) -> ABTest:
    """Return an `ABTest` whose variants are the values of the item column, for a log with no other variant column."""
    items = Ids(dataset.events["item"], dataset.items["item"].to_numpy(object))
    is_named_like_items = names.plain(column) in (*names.USUAL_NAMES["item"], *names.TESTED_THINGS)
    are_variants = _is_variant_name(column, items.names) or (is_named and not is_named_like_items)
    inquiry.assign(column, Role.VARIANT, "its name")
    return read_test(column, items, settings, is_among_items=not are_variants)


def _recognised_column(
    attributes: Mapping[str, Ids], settings: TestSettings, describes_the_item: Callable[[str], bool]
) -> str | None:
    """Return the name of the one of a log's further columns that holds a test's variants, or None if none does.

    In order of preference, it has a variant's name and a control; or it has a value such as "control", or the one that
    the user named; or it has a variant's name and no control. In the last case it must not describe the item, as the
    size of a product does, unless a test is required.
    """
    ranks = {}
    for name, values in attributes.items():
        most_values = MOST_VARIANTS if settings.is_required else MOST_GUESSED_VARIANTS
        if (
            len(values.names) > _MOST_SPELLINGS * most_values
            or not 1 < len(labels := merge_spellings(values).names) <= most_values
        ):
            continue
        is_named_so = _is_variant_name(name, labels) or (settings.is_required and _is_like_variant_name(name))
        has_given_control = settings.control is not None and place_of(labels, settings.control) is not None
        if is_named_so and (has_given_control or usual_control(labels, names.CONTROLS) is not None):
            ranks[name] = 0
        elif has_given_control or (_has_plain_control(labels) and not describes_the_item(name)):
            ranks[name] = 1
        elif is_named_so and (settings.is_required or not describes_the_item(name)):
            ranks[name] = 2
    return min(ranks, key=lambda name: (ranks[name], not _is_sure_name(name)), default=None)


def _is_sure_name(name: str) -> bool:
    """Return whether a column has a name such as `variant`, `properties.variant` or `homepage_variant`."""
    plain_name = names.plain(name)
    is_of_a_product = "item" in plain_name or "product" in plain_name
    return not is_of_a_product and (names.last_part(name) in names.VARIANTS or plain_name.endswith("variant"))


def _is_like_variant_name(name: str) -> bool:
    """Return whether a column's name is one that a test's variants may have, such as "group"."""
    return names.last_part(name) in names.LIKE_VARIANTS


def _is_variant_name(name: str, labels: Sequence[str] | np.ndarray) -> bool:
    """Return whether a column is named like `variant`, or like `group` with a label such as "control"."""
    if _is_sure_name(name):
        return True
    return _is_like_variant_name(name) and usual_control(labels, names.PLAIN_CONTROLS + names.INCUMBENTS) is not None


def may_hold_variants(sample: Table, key: str, settings: TestSettings) -> bool:
    """Return whether a column's name or its first values suggest that it holds a test's variants."""
    name = sample.headers[key]
    if _is_like_variant_name(name) or _is_sure_name(name):
        return True
    labels = Ids.of(sample.head(key, SCREENING_ROWS)).names
    if len(labels) > MOST_GUESSED_VARIANTS:
        return False
    return _has_plain_control(labels) or place_of(labels, settings.control or "") is not None


def _has_plain_control(labels: Sequence[str] | np.ndarray) -> bool:
    return any(names.plain(label) in names.PLAIN_CONTROLS for label in labels)
