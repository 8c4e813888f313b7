"""What a run leaves in its folder for `export`."""

import math
from typing import Any

import numpy as np

from bandits.policies.registry import to_stored

from ..arrays import Flags
from ..models.analysis import LogAnalysis
from ..protocols.log import Log
from ..report.findings import Findings
from ..simulate.cells import Cell, source_digest
from ..simulate.protocol import Protocol

_REMEMBERED_CLICKS = 5_000


def describe_catalogue(findings: Findings) -> dict[str, Any]:
    """Return the content of `catalogue.json`: all that an export needs, so that it works without the data."""
    protocol = findings.protocol
    has_contextual = any(cell.is_contextual for cell in findings.cells)
    rows = findings.table.to_dict("records")
    return {
        "items": findings.dataset.items["item"].tolist(),
        "clusterings": {
            str(method): {"labels": clusters.labels.tolist(), "names": clusters.names}
            for method, clusters in findings.clusterings.items()
        },
        "cells": [_describe_cell(findings, cell, row) for cell, row in zip(findings.cells, rows, strict=True)],
        "start": protocol.conditions.get("start"),
        "features": protocol.inputs.features if protocol.inputs and has_contextual else None,
        **(_from_log(protocol.log) if protocol.log else {"history": None}),
        "positions": protocol.position_counts().tolist() if isinstance(protocol, Log) else [],
        "in_stores": findings.dataset.in_stores,
        "segments": _describe_segments(protocol),
    }


def _describe_cell(findings: Findings, cell: Cell, row: dict[str, Any]) -> dict[str, Any]:
    can_be_served = findings.protocol.exports and not cell.is_plain_python
    has_lift = not math.isnan(row.get("lift", math.nan))
    return {
        "policy": cell.policy_name,
        "segments": cell.segments or "none",
        "clusters": cell.clusters_name,
        "source": source_digest(cell.policy) if cell.own_code else "",
        "runs": to_stored(cell.running_policy) if can_be_served else None,
        "checkpoint": findings.trial_of(cell).checkpoint().dumps() if cell.is_contextual else None,
        "lift": [row["lift"], row["lift_low"], row["lift_high"]] if has_lift else None,
    }


def _from_log(log: LogAnalysis) -> dict[str, Any]:
    """Return a warm start's counts, the items to leave out, and tokens of the last clicks that it has learnt from."""
    data = log.data
    return {
        "history": _history(log, None),
        "reward_scale": data.units.scale if data.units.name else None,
        "off_offer": np.flatnonzero(~log.policy.servable).tolist(),
        "clicks": data.click_tokens(data.rewarded_rows()[-_REMEMBERED_CLICKS:]),
        "was_restricted": data.eligibility is not None or log.policy.hides_consumed,
    }


def _history(log: LogAnalysis, members: Flags | None) -> dict[str, list]:
    raw, corrected = (counts * [1, log.data.units.scale] for counts in log.start_counts(members))
    return {"counts": raw.tolist(), "corrected": corrected.astype(np.float32).tolist()}


def _describe_segments(protocol: Protocol) -> list[dict[str, Any]]:
    if (segmentation := protocol.segmentation) is None:
        return []
    return [
        segment._asdict() | {"history": _history(protocol.log, segmentation.labels == number) if protocol.log else None}
        for number, segment in enumerate(segmentation.segments)
    ]
