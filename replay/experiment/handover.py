"""The content of `catalogue.json`, which a run leaves in its results folder so that `export` can build a bandit."""

import math
from typing import Any

import numpy as np
import pandas as pd

from bandits.policies.registry import to_stored
from bandits.requirements import CANDIDATES, NO_REPEATS, SCORES
from tlbandit.arrays import Flags

from ..models.analysis import LogAnalysis
from ..protocols.log import Log
from ..report.findings import Findings
from ..schema.candidate_features import CandidateFeatures
from ..simulate.cells import Cell, source_digest
from ..simulate.protocol import Protocol

_REMEMBERED_CLICKS = 5_000  # An exported bandit recognises this many of the log's last clicks.
_NEARLY_ALWAYS = 0.95  # An export requires candidates if this share of the log's rows had them.


def describe_catalogue(findings: Findings) -> dict[str, Any]:
    """Return the content of `catalogue.json`, from which any exportable cell can be rebuilt without the data."""
    protocol = findings.protocol
    has_contextual = any(cell.is_contextual for cell in findings.cells)
    rows = findings.table.to_dict("records")
    log_entries = _describe_log(protocol.log) if protocol.log else {"history": None}
    return {
        "items": findings.dataset.items["item"].tolist(),
        "clusterings": {
            str(method): {"labels": clusters.labels.tolist(), "names": clusters.names}
            for method, clusters in findings.clusterings.items()
        },
        "cells": [_describe_cell(findings, cell, row) for cell, row in zip(findings.cells, rows, strict=True)],
        "start": protocol.conditions.get("start"),
        "features": protocol.inputs.features if protocol.inputs and has_contextual else None,
        **log_entries,
        "positions": protocol.position_counts().tolist() if isinstance(protocol, Log) else [],
        "in_stores": findings.dataset.in_stores,
        "candidate_fields": features.fields if (features := _candidate_features(findings)) else [],
        "unshown_candidates": _unshown_candidates(findings),
        "served_keys": findings.dataset.served_keys,
        "segments": _describe_segments(protocol),
    }


def _candidate_features(findings: Findings) -> CandidateFeatures | None:
    candidates = findings.dataset.visits.candidates
    return candidates.features if candidates else None


def _unshown_candidates(findings: Findings) -> list[str]:
    """Return the IDs in the log's lists of candidates that are not in its catalogue, since it never showed them."""
    candidates = findings.dataset.visits.candidates
    return pd.Index(candidates.items.names).difference(findings.dataset.items["item"]).tolist() if candidates else []


def _describe_cell(findings: Findings, cell: Cell, row: dict[str, Any]) -> dict[str, Any]:
    """Return the entry in `catalogue.json` for a cell whose row of the results table is `row`.

    Its "runs" is the stored form of the policy, or None if the cell cannot be exported. Its "source" is a digest of
    any user-written code, its "checkpoint" is a contextual policy's starting state, and its "requires" is what
    requests to its export must bring.
    """
    can_be_served = findings.protocol.exports and not cell.is_plain_python
    has_lift = not math.isnan(row.get("lift", math.nan))
    return {
        "policy": cell.policy_name,
        "segments": cell.segments or "none",
        "clusters": cell.clusters_name,
        "source": source_digest(cell.policy) if cell.own_code else "",
        "runs": to_stored(cell.running_policy) if can_be_served else None,
        "checkpoint": findings.trial_of(cell).checkpoint().dumps() if cell.is_contextual else None,
        "requires": _requirements(findings.protocol.log, cell) if findings.protocol.log else [],
        "lift": [row["lift"], row["lift_low"], row["lift_high"]] if has_lift else None,
    }


def _requirements(log: LogAnalysis, cell: Cell) -> list[str]:
    """Return which of "no repeats", "candidates" and "scores" the forecast relied on, and so serving must supply."""
    data = log.data
    requirements = [NO_REPEATS] if log.policy.hides_consumed else []
    if data.eligibility and np.mean(data.eligibility.candidates.lengths > 0) >= _NEARLY_ALWAYS:
        requirements.append(CANDIDATES)
        if cell.is_contextual and log.pairs.given_keys:
            requirements.append(SCORES)
    return requirements


def _describe_log(log: LogAnalysis) -> dict[str, Any]:
    """Return the entries in `catalogue.json` that only a run on a log has.

    "history" holds the counts for a warm start, "off_offer" the indices of the items to leave out, and "clicks" the
    tokens that identify the log's last clicks. "was_restricted" says whether the items that could be shown varied
    from visitor to visitor, and "reward_scale" is the unit of amounts, or None for clicks.
    """
    data = log.data
    return {
        "history": _warm_start_counts(log, None),
        "reward_scale": data.units.scale if data.units.name else None,
        "off_offer": np.flatnonzero(~log.policy.servable).tolist(),
        "clicks": data.click_tokens(data.rewarded_rows()[-_REMEMBERED_CLICKS:]),
        "was_restricted": data.eligibility is not None or log.policy.hides_consumed,
    }


def _warm_start_counts(log: LogAnalysis, in_segment: Flags | None) -> dict[str, list]:
    """Return each item's [impressions, total reward], as logged under "counts" and debiased under "corrected".

    Only the rows that `in_segment` marks are counted, or all rows if it is None. Rewards are in the log's own units.
    """
    raw, corrected = log.start_counts(in_segment)
    column_scales = [1, log.data.units.scale]
    return {
        "counts": (raw * column_scales).tolist(),
        "corrected": (corrected * column_scales).astype(np.float32).tolist(),
    }


def _describe_segments(protocol: Protocol) -> list[dict[str, Any]]:
    """Return each visitor segment's definition with its warm-start counts, which are None unless the data is a log.

    The list is empty if the run has no segments.
    """
    segmentation = protocol.segmentation
    if segmentation is None:
        return []
    entries = []
    for number, segment in enumerate(segmentation.segments):
        history = _warm_start_counts(protocol.log, segmentation.labels == number) if protocol.log else None
        entries.append(segment._asdict() | {"history": history})
    return entries
