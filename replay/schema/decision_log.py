"""Reads the log that a `Bandit` writes."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from bandits.storage.decisions import FIRST_RELEASE, LOG_FORMAT, PAGE_FIELDS
from tlbandit.errors import InputError, counted

from ..io.cells import Column
from ..io.table import Ids, Table
from . import streams


def join_clicks_to_decisions(table: Table) -> tuple[Table, np.ndarray, list[str]]:
    """In a `Bandit`'s own log a click is a later line with fewer fields, and may be there twice."""
    table.require(
        "tlbandit_log", table.numbers("tlbandit_log") <= LOG_FORMAT, "is from a newer tlbandit; upgrade to read it"
    )
    if not all(role in table for role in ("decision_id", "propensity", "exact")):
        raise InputError(f"{table.source} holds no decisions")
    pairs = streams.combine(table.values("decision_id").codes, table.values("item").codes)
    owner = streams.first_with_key(pairs, np.asarray(table.cells("exact").to_pandas() != ""))
    reward, decisions = np.zeros(len(table)), owner == np.arange(len(table))
    np.maximum.at(reward, owner[owner >= 0], table.amounts("click")[owner >= 0])
    table, notes = table.take(decisions), []
    if orphans := len(np.unique(pairs[owner < 0])):
        notes.append(f"Left out: {counted(orphans, 'click')} with no decision in this log.")
    if estimated := np.sum(~table.flags("exact")):
        notes.append(
            f"Estimated by sampling: {estimated:,} of the log's {counted(len(table), 'propensity', 'propensities')}."
        )
    return table, reward[decisions], notes


def split_off_page_fields(table: Table) -> tuple[Table, dict[str, Column]]:
    """They say nothing about the visitor, except in format 1, where these names were free."""
    is_old, keys = table.numbers("tlbandit_log") == 1, [key for key in PAGE_FIELDS if key in table.others]
    kept = {key: pc.if_else(is_old, table.cells(key), "") for key in keys if is_old.any()}
    kept = {key: cells for key, cells in kept.items() if pc.any(pc.not_equal(cells, "")).as_py()}
    pages = {key: pc.if_else(is_old, "", table.cells(key)) for key in keys}
    table = table.without(*set(keys) - kept.keys())
    return replace(table, columns=table.columns | kept), pages


def counts_in_stores(table: Table, item: Ids, clicks: np.ndarray) -> dict[str, dict[str, list[float]]]:
    """By store and item, the impressions and reward that a store was told of too."""
    stores = table.text("tlbandit_store") if "tlbandit_store" in table else pd.Series("", range(len(table)))
    rows = pd.DataFrame({"store": stores.mask(table.numbers("tlbandit_log") == 1, FIRST_RELEASE), "item": item.codes})
    sums = rows.assign(click=clicks.astype(float)).groupby(["store", "item"])["click"].agg(["size", "sum"])
    counts: dict[str, dict[str, list[float]]] = {}
    for (store, code), shown, reward in sums.itertuples():
        if store:
            counts.setdefault(store, {})[item.names[code]] = [shown, reward]
    return counts
