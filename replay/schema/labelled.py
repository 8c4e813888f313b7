"""Reads a classification table, in which one column is each row's label and the others are its context."""

import numpy as np

from tlbandit.errors import InputError

from ..io.table import Ids, Table
from .dataset import LABELS, Raw
from .inquiry import Inquiry
from .schema import Role
from .visits import Visits

LABEL = "label"  # This is the role of the column that `--label` names.
_FEWEST_ROWS_A_LABEL = 2  # on average


def read_labelled(name: str, table: Table, inquiry: Inquiry) -> Raw:
    """Return a classification table as bandit data: a row is a user, its label the item, and the rest context.

    Raises:
        InputError: If a label is missing, or if the labels are all alike or nearly all different.
    """
    header = table.headers["item"]
    labels = table.values("item")
    table.require("item", ~labels.rows_with([""]), "is an empty label")
    if not 1 < len(labels.names) <= len(table) / _FEWEST_ROWS_A_LABEL:
        raise InputError(
            f"--label needs a column of classes, and {header!r} has {len(labels.names):,} different values in "
            f"{len(table):,} rows"
        )
    attributes = {table.headers[key]: table.values(key) for key in table.others}
    inquiry.source = table.source
    inquiry.headers = table.all_headers
    inquiry.assign(header, LABEL, "you named it")
    for attribute in attributes:
        inquiry.assign(attribute, Role.CONTEXT, "it is not the label")
    rows = Ids.of(np.arange(1, len(table) + 1))
    return Raw(name, LABELS, labels, rows, {}, visits=Visits(attributes=attributes, of_visitors=set(attributes)))
