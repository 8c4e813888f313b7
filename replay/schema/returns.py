"""Handles goods that came back: a return is not a choice, and a refund lowers what its item earned."""

import numpy as np

from tlbandit import names
from tlbandit.arrays import Flags, Floats, Ints, divide, group_rows
from tlbandit.errors import InputError, counted

from ..io.cells import as_amounts
from ..io.table import Table
from .inquiry import Inquiry


def possible_returns(table: Table) -> list[str]:
    """Return the keys of the columns that may mark returned goods, judging by their names.

    Flags such as `returned` come first, then quantities, then amounts of money, which mark a return by a minus.
    """
    patterns = (names.RETURN_FLAG, names.QUANTITY, names.SIGNED_AMOUNT)
    return [key for pattern in patterns for key in table.others if pattern.fullmatch(table.name(key))]


def with_returns(table: Table) -> Table:
    """Return a table of purchases with the role "returned" or "quantity" on the columns that mark a few as returns."""
    for key in possible_returns(table):
        role = "returned" if names.RETURN_FLAG.fullmatch(table.name(key)) else "quantity"
        if role not in table and 0 < np.mean(_marked_rows(table, key, role)) < 0.5:
            table = table.with_role(role, key)
    return table


def _marked_rows(table: Table, key: str, role: str) -> Flags:
    """Return a mask of the rows that the column `key` marks as returned goods.

    For the role "quantity" the mark is a negative number. For "returned" it is a yes, or a word such as "refund".
    """
    if role == "quantity":
        return as_amounts(table.columns[key]) < 0
    values = table.values(key)
    says_returned = values.rows_with(name for name in values.names if names.REFUND_EVENT.fullmatch(names.plain(name)))
    is_a_status = table.name(key).endswith("status")
    return says_returned if is_a_status else says_returned | (table.as_flags(key) > 0)


def amount_columns(table: Table) -> dict[str, str]:
    """Return `{role: key}` for any "quantity" and "refund" columns that are needed to compute each row's revenue.

    A unit price needs its "quantity". A stream's refunds may have their amounts in a "refund" column of their own.
    """
    patterns = {}
    if "click" in table and names.UNIT_PRICE.fullmatch(names.last_part(table.headers["click"])):
        patterns["quantity"] = names.QUANTITY
    if "event" in table:
        patterns["refund"] = names.REFUND_AMOUNT
    keys = {}
    for role, pattern in patterns.items():
        fitting = [key for key in table.others if pattern.fullmatch(table.name(key))]
        if fitting and role not in table:
            keys[role] = fitting[0]
    return keys


def read_amounts(table: Table, is_refund: Flags | bool = False) -> Floats:
    """Return each row's net amount, shape (rows,): the reward column times any quantity, minus any refund column.

    On a row that `is_refund`, the refund column alone counts, since the row may repeat the price.
    """
    amounts = table.amounts("click", allows_refunds=True)
    if "quantity" in table:
        is_stated = ~table.values("quantity").rows_like(names.BLANK)
        amounts = amounts * np.where(is_stated, table.amounts("quantity", allows_refunds=True), 1)
    if "refund" not in table:
        return amounts
    refunds = np.abs(table.amounts("refund", allows_refunds=True))
    return np.where(is_refund & (refunds > 0), -refunds, amounts - refunds)


def without_returns(table: Table, inquiry: Inquiry) -> Table:
    """Return a table of purchases without the rows for returned goods, and note their number in `inquiry`."""
    for role, sign in (("returned", "a mark"), ("quantity", "a negative number")):
        if role not in table:
            continue
        is_return = _marked_rows(table, role, role)
        if is_return.all():
            raise InputError(f"{table.source}: by the column {table.headers[role]!r}, every row is a return")
        if is_return.any():
            inquiry.notes.append(
                f"Left out as returns, which are not choices: {counted(is_return.sum(), 'row')} with {sign} in "
                f"{table.headers[role]!r}."
            )
        table = table.take(~is_return)
    return table


def net_of_refunds(amounts: Floats, item: Ints, buyer: Ints | None, inquiry: Inquiry, of_any_buyer: bool) -> Floats:
    """Return each row's amount with the refunds, which are the negative ones, taken off the amounts that they undo.

    A refund lowers its own `buyer`'s amounts for its item in proportion. If `of_any_buyer`, what is left of it then
    lowers all of that item's amounts. No amount falls below 0.
    """
    refunds = np.maximum(-amounts, 0)
    if not refunds.any():
        return amounts
    earned = np.maximum(amounts, 0)
    total = refunds.sum()
    count = np.count_nonzero(refunds)
    groupings = [] if buyer is None else [group_rows(buyer, item)]
    if of_any_buyer or buyer is None:
        groupings.append(item)
    for group in groupings:
        earned_by_group = np.bincount(group, earned)
        refunds_by_group = np.bincount(group, refunds)
        undone = np.minimum(earned_by_group, refunds_by_group)
        earned = earned * (1 - divide(undone, earned_by_group))[group]
        refunds = refunds * (1 - divide(undone, refunds_by_group))[group]
    note = f"Taken off their items' amounts: {counted(count, 'refund')} of {total:,.2f} in all."
    if refunds.sum() > total * 1e-9:
        note += f" Of that, {refunds.sum():,.2f} is for no amount that this log counts, and is left out."
    inquiry.notes.append(note)
    return earned
