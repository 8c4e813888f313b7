"""What a run leaves in its folder for `export`."""

import math
from typing import Any

from bandits.policies.registry import to_stored

from ..decide.findings import Findings
from ..simulate.cells import source_digest

_LIFT = ("lift", "lift_low", "lift_high")


def describe_catalogue(findings: Findings) -> dict[str, Any]:
    """All that an export needs, so that it works without the data."""
    return {
        "items": findings.dataset.items["item"].tolist(),
        "clusterings": {
            str(method): {"labels": clusters.labels.tolist(), "names": clusters.names}
            for method, clusters in findings.clusterings.items()
        },
        "cells": [
            {
                "policy": cell.policy_name,
                "segments": cell.segments or "none",
                "clusters": cell.clusters_name,
                "source": source_digest(cell.policy) if cell.own_code else "",
                "runs": None
                if cell.is_plain_python or not findings.protocol.exports
                else to_stored(cell.running_policy),
                "checkpoint": findings.trial_of(cell).checkpoint().dumps() if cell.is_contextual else None,
                "lift": None if math.isnan(row.get("lift", math.nan)) else [row[name] for name in _LIFT],
            }
            for cell, row in zip(findings.cells, findings.table.to_dict("records"), strict=True)
        ],
        "start": findings.protocol.conditions.get("start"),
        "features": findings.protocol.inputs.features if any(cell.is_contextual for cell in findings.cells) else None,
        **findings.protocol.handover(),
        "in_stores": findings.dataset.in_stores,
        "segments": findings.protocol.segments(),
    }
