"""Finds visitor IDs under unusual names, and the placeholder IDs that stand for all unknown visitors."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from tlbandit.errors import InputError, counted
from tlbandit.names import PLACEHOLDER, USUAL_NAMES, VISITOR_ID, last_part

from ..io.table import Ids, Table

_SAMPLE_ROWS = 20_000
_MIN_VISITORS = 3  # With fewer IDs, a `customer` column is more likely to name the shop that uses a service.
_MIN_PLACEHOLDER_SHARE = 0.05  # A placeholder is set aside unasked only if it holds this share of the rows.
# One ID is suspected of being a placeholder if there are more than MIN_USERS, and it has both more than this SHARE of
# the rows and more than RATIO times as many as the next ID.
_DOMINANT_MIN_USERS = 5
_DOMINANT_SHARE = 0.25
_DOMINANT_RATIO = 10


def visitor_columns(table: Table) -> list[str]:
    """Return the keys of the columns without a role that are named like a visitor ID and hold at least three IDs."""
    names = {key: last_part(table.headers[key]) for key in table.others}
    named = [key for key, name in names.items() if name in USUAL_NAMES["user"] or VISITOR_ID.fullmatch(name)]
    return [key for key in named if len(Ids.of(table.head(key, _SAMPLE_ROWS)).names) >= _MIN_VISITORS]


def second_id(table: Table) -> str | None:
    """Return the key of a column that identifies most of the visitors whose `user` is a placeholder, or None.

    An `anonymous_id` column does this for visitors who are signed out.
    """
    if "user" not in table:
        return None
    if "second-user" in table:
        return "second-user"
    keys = visitor_columns(table)
    if not keys:
        return None
    lacks_user = _placeholder_rows(table, "user")
    if not lacks_user.any():
        return None
    return next((key for key in keys if _placeholder_rows(table, key)[lacks_user].mean() < 0.5), None)


def with_second_id(table: Table) -> Table:
    """Return the table with placeholder users filled in from the column that `second_id` finds, which is then removed.

    A visitor who signs in on any row is that user on all rows. If no row has a user, that column takes the role.
    The table is unchanged if there is no such column.
    """
    key = second_id(table)
    if not key:
        return table
    users = table.values("user")
    second_ids = table.values(key)
    lacks_user = _placeholder_rows(table, "user")
    if lacks_user.all():
        return table.without("user").with_role("user", key)
    # The prefix keeps the second IDs apart from the users' IDs.
    names = np.array([*users.names, *(f"{table.headers[key]}={name}" for name in second_ids.names)], object)
    user_of_second_id = len(users.names) + np.arange(len(second_ids.names))
    user_of_second_id[second_ids.codes[~lacks_user]] = users.codes[~lacks_user]
    can_be_filled = lacks_user & ~_placeholder_rows(table, key)
    codes = np.where(can_be_filled, user_of_second_id[second_ids.codes], users.codes)
    filled = pa.DictionaryArray.from_arrays(codes.astype(np.int32), pa.array(names, pa.string()))
    return table.with_cells("user", filled).merging(key, "second-user")


def _placeholder_rows(table: Table, key: str) -> np.ndarray:
    """Return a mask of the rows whose ID in this column is empty or a placeholder such as "guest" or "null"."""
    return table.values(key).rows_like(PLACEHOLDER)


def without_anonymous(table: Table, named: Sequence[str] | None) -> tuple[Table, list[str]]:
    """Return the table without the rows of anonymous visitors, and a note on those rows if there were any.

    `named` lists the user IDs that stand for anonymous visitors. If it is None, they are guessed.

    Raises:
        InputError: If every row is anonymous, or if `named` is None and an ordinary ID has suspiciously many rows.
    """
    users = table.values("user")
    if named is None:
        named = _guess_placeholders(users)
        _reject_dominant_user(table, users, named)
    is_anonymous = users.rows_with(name.strip() for name in named)
    if not is_anonymous.any():
        return table, []
    listed = ", ".join(repr(name) for name in named if name.strip() in users.names)
    if is_anonymous.all():
        raise InputError(f"{table.source}: every row has the user {listed}, which names no one")
    rows = f"{counted(is_anonymous.sum(), 'row')} ({is_anonymous.mean():.0%})"
    note = f"Set aside as visitors who are not known: the user {listed}, with {rows}."
    return table.take(~is_anonymous), [note]


def _guess_placeholders(users: Ids) -> list[str]:
    """Return the user IDs such as "guest" or "null" that also hold too many rows to be one person."""
    sizes = users.sizes
    large = np.flatnonzero(sizes >= _MIN_PLACEHOLDER_SHARE * len(users.codes))
    suspects = [user for user in large if PLACEHOLDER.fullmatch(users.names[user].lower())]
    # In a small table "NA" may be someone's initials, so it must also have far more rows than the median user.
    return [users.names[user] for user in suspects if len(sizes) == 1 or sizes[user] > 2 * np.median(sizes)]


def _reject_dominant_user(table: Table, users: Ids, placeholders: Sequence[str]) -> None:
    """Raise an InputError if one user outside `placeholders` has so many rows that it may be a placeholder too."""
    if len(users.names) <= _DOMINANT_MIN_USERS:
        return
    sizes = users.sizes
    if placeholders:
        sizes = np.where([name in placeholders for name in users.names], 0, sizes)
    second_largest = np.partition(sizes, -2)[-2]
    if sizes.max() > max(_DOMINANT_SHARE * sizes.sum(), _DOMINANT_RATIO * second_largest):
        name = users.names[sizes.argmax()]
        raise InputError(
            f"{table.source}: the user {name!r} holds {sizes.max() / len(table):.0%} of the rows. "
            f"If that ID stands for visitors who are not known, add --anonymous={name!r}; "
            "if it is one visitor, add --anonymous=''"
        )
