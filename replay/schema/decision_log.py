"""Reads the decision log that a `Bandit` writes."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from bandits.migrations.format_1 import UNNAMED_STORE
from bandits.storage.decisions import LOG_FORMAT, PAGE_FIELDS
from tlbandit.arrays import group_rows
from tlbandit.errors import InputError, counted

from ..io.cells import Column, as_text, taken
from ..io.table import Ids, Table
from . import streams

BLANK_ID = '""'  # A bandit may have an item whose ID is empty or only spaces. It is named as JSON spells it.


def item_names(cells: Column) -> Column:
    """Return a decision log's item IDs as text, with `BLANK_ID` for a blank one and "" for one that is missing."""
    text = as_text(cells)
    is_blank = pc.and_(pc.is_valid(cells), pc.equal(text, ""))
    return pc.if_else(is_blank, BLANK_ID, text)


def join_clicks_to_decisions(table: Table) -> tuple[Table, np.ndarray, list[str]]:
    """Return a decision log's decision rows, the reward of each, shape (decisions,), and notes for the user.

    In a `Bandit`'s log a click is a later line with fewer fields, which is matched by decision ID and item. A click may
    be logged twice, so a decision gets the largest of its rewards and not their sum.

    Raises:
        InputError: If the log holds no decisions, or was written by a newer tlbandit.
    """
    table.require(
        "tlbandit_log", table.numbers("tlbandit_log") <= LOG_FORMAT, "is from a newer tlbandit; upgrade to read it"
    )
    if not all(role in table for role in ("decision_id", "item", "propensity", "exact")):
        raise InputError(f"{table.source} holds no decisions")
    if "click" not in table:
        raise InputError(f"{table.source} is marked as a Bandit's decision log, but has no 'reward' field")
    table = table.with_cells("item", item_names(table.columns["item"]))
    keys = group_rows(table.values("decision_id").codes, table.values("item").codes)
    is_decision = np.asarray(table.cells("exact").to_pandas() != "")  # A click's line lacks this field.
    decision_row = streams.first_with_key(keys, is_decision)
    is_matched = decision_row >= 0
    reward = np.zeros(len(table))
    np.maximum.at(reward, decision_row[is_matched], table.amounts("click")[is_matched])
    is_kept = decision_row == np.arange(len(table))
    decisions = table.take(is_kept)

    notes = []
    if orphans := len(np.unique(keys[~is_matched])):
        notes.append(f"Left out: {counted(orphans, 'click')} with no decision in this log.")
    if estimated := np.sum(~decisions.flags("exact")):
        propensities = counted(len(decisions), "propensity", "propensities")
        notes.append(f"Estimated by sampling: {estimated:,} of the log's {propensities}.")
    return decisions, reward[is_kept], notes


def split_off_page_fields(table: Table) -> tuple[Table, dict[str, Column]]:
    """Return a decision log without the columns that describe the page (`PAGE_FIELDS`), and those columns by name.

    These fields are not part of the visitor's context. Earlier formats did not reserve all their names, so in rows of
    those formats the values are visitor attributes: they stay in the table, and are null in the returned columns.
    """
    formats = table.numbers("tlbandit_log")
    rows = np.arange(len(table))
    keys = [key for key in PAGE_FIELDS if key in table.others]
    page_fields = {key: table.columns[key] for key in keys}
    attributes = {}
    for key in keys:
        if (is_earlier := formats < PAGE_FIELDS[key]).any():
            page_fields[key] = taken(table.columns[key], pa.array(rows, mask=is_earlier))
            cells = as_text(taken(table.columns[key], pa.array(rows, mask=~is_earlier)))
            if pc.any(pc.not_equal(cells, "")).as_py():
                attributes[key] = cells
    table = table.without(*(key for key in keys if key not in attributes))
    return replace(table, columns=table.columns | attributes), page_fields


def served_keys(table: Table, item: Ids) -> dict[str, str]:
    """Return `{item ID as text: the bandit's stored key}` for items whose ID was not simply that text when served.

    `item` has an entry for each row. An item's last row decides, in case the service has changed its IDs.
    """
    if "tlbandit_item" not in table:
        return {}
    keys = table.values("tlbandit_item")
    last_keys = pd.Series(keys.codes).groupby(item.codes).last()
    return {item.names[code]: keys.names[key] for code, key in last_keys.items() if keys.names[key]}


def counts_in_stores(table: Table, item: Ids, clicks: np.ndarray) -> dict[str, dict[str, list[float]]]:
    """Return the log's totals that a shared store has also recorded, as `{store: {item: [impressions, reward]}}`.

    `item` and `clicks` have an entry for each row. Rows that name no store are left out, except that rows of log format
    1, which never names one, are counted under `UNNAMED_STORE`.
    """
    stores = table.text("tlbandit_store") if "tlbandit_store" in table else pd.Series("", range(len(table)))
    stores = stores.mask(table.numbers("tlbandit_log") == 1, UNNAMED_STORE)
    rows = pd.DataFrame({"store": stores, "item": item.codes, "click": clicks.astype(float)})
    totals = rows.groupby(["store", "item"])["click"].agg(["size", "sum"])
    counts: dict[str, dict[str, list[float]]] = {}
    for (store, code), impressions, reward in totals.itertuples():
        if store:
            counts.setdefault(store, {})[item.names[code]] = [impressions, reward]
    return counts
