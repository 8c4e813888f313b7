"""Who the visitor is: IDs under other names, and placeholders that stand for every visitor who is not known."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa

from tlbandit.errors import InputError, counted

from ..io.columns import USUAL_NAMES, plain
from ..io.table import Ids, Table

_PLACEHOLDER = re.compile(
    r"|-|\?|n/?a|#n/a|<na>|nan|null|\\n|nil|none|undefined|unknown|anon|anonymous|guest|\(not set\)|0[0-]{30,}",
    re.IGNORECASE,
)
_VISITOR = re.compile(
    r"(full|ga|hashed|anon|anonymous|web|app|shop|external|unique)?(user|visitor|customer|member|client|cookie|shopper"
    r"|person|kunden?)(id|no|nr|num|number|key|uuid|hash)|cookie|kunde|cust(id|no)|deviceid|browserid"
)


def visitor_columns(table: Table) -> list[str]:
    """Those without a role that are named as a visitor's ID."""
    names = {key: plain(table.headers[key].rpartition(".")[2]) for key in table.others}
    named = [key for key, name in names.items() if name in USUAL_NAMES["user"] or _VISITOR.fullmatch(name)]
    return [key for key in named if len(Ids.of(table.head(key, 20_000)).names) > 2]  # a service's customer is a shop


def second_id(table: Table) -> str | None:
    """The column that names the visitors whom `user` does not, as `anonymous_id` does those who are signed out."""
    if "user" not in table or not (keys := visitor_columns(table)) or not (unknown := _unknown(table, "user")).any():
        return None
    return next((key for key in keys if _unknown(table, key)[unknown].mean() < 0.5), None)


def with_second_id(table: Table) -> Table:
    if not (key := second_id(table)):
        return table
    users, seconds, is_unknown = table.values("user"), table.values(key), _unknown(table, "user")
    # One who signs in along the way is that user throughout. The prefix keeps the other IDs apart from users'.
    names = np.array([*users.names, *(f"{table.headers[key]}={name}" for name in seconds.names)], object)
    stands_for = len(users.names) + np.arange(len(seconds.names))
    stands_for[seconds.codes[~is_unknown]] = users.codes[~is_unknown]
    codes = np.where(is_unknown & ~_unknown(table, key), stands_for[seconds.codes], users.codes)
    filled = pa.array(names, pa.string()).take(codes)
    return replace(table, columns={**table.columns, "user": filled}).merging(key, "unknown users")


def _unknown(table: Table, key: str) -> np.ndarray:
    ids = table.values(key)
    return is_placeholder(pd.Index(ids.names, dtype="str"))[ids.codes]


def is_placeholder(ids: pd.Index) -> np.ndarray:
    return np.asarray(ids.str.fullmatch(_PLACEHOLDER.pattern, case=False))


def without_anonymous(table: Table, named: Sequence[str] | None) -> tuple[Table, list[str]]:
    """The rows of known visitors, and a note on the others. `named` replaces the guess."""
    users = table.values("user")
    sizes, ids = users.sizes, users.names
    if named is None:
        large = np.flatnonzero(sizes >= 0.05 * len(table))
        # In a small table, "NA" may be someone's initials.
        named = [
            ids[user] for user in large if _PLACEHOLDER.fullmatch(ids[user]) and sizes[user] > 2 * np.median(sizes)
        ]
        named += [ids[user] for user in large if len(ids) == 1 and _PLACEHOLDER.fullmatch(ids[user])]
        rest = np.where([name in named for name in ids], 0, sizes) if named else sizes
        if len(ids) > 5 and rest.max() > max(0.25 * rest.sum(), 10 * np.partition(rest, -2)[-2]):
            name = ids[rest.argmax()]
            raise InputError(
                f"{table.source}: the user {name!r} holds {rest.max() / len(table):.0%} of the rows. "
                f"If that ID stands for visitors who are not known, add --anonymous={name!r}; "
                "if it is one visitor, add --anonymous=''"
            )
    aside = users.rows_with(name.strip() for name in named)
    if not aside.any():
        return table, []
    listed = ", ".join(repr(name) for name in named if name.strip() in ids)
    if aside.all():
        raise InputError(f"{table.source}: every row has the user {listed}, which names no one")
    rows = f"{counted(aside.sum(), 'row')} ({aside.mean():.0%})"
    note = f"Set aside as visitors who are not known: the user {listed}, with {rows}."
    return table.take(~aside), [note]
