"""Notes on the columns and segments that a run used."""

from collections.abc import Iterable, Sequence

import pandas as pd

from ..logged.clock import BINS
from ..models.candidates import HistoryUse
from ..protocols.log import Log
from ..schema.candidate_features import CandidateFeatures
from ..schema.candidates import ItemLists
from ..schema.features import Inputs
from ..simulate.cells import Cell
from ..simulate.protocol import Protocol
from ..simulate.segments import Segmentation
from .log import named
from .wording import joined


def describe_cells(protocol: Protocol, cells: Sequence[Cell], candidates: ItemLists | None) -> list[str]:
    """Return sentences on the segments, context columns and warm start that these cells were run with."""
    notes = _segments(protocol.segmentation) if protocol.segmentation else []
    features = candidates.features if candidates else None
    if protocol.inputs and (asking := [cell for cell in cells if cell.asks or cell.is_contextual]):
        notes.append(_inputs(protocol, protocol.inputs, asking, features))
    if features and features.left_out:
        notes.append(
            f"These fields of the candidates are unused, being known only after the pick: {named(features.left_out)}."
        )
    if features and not all(cell.is_contextual for cell in cells):
        notes.append(
            "Only contextual uses the candidates' scores. The other policies pick among the candidates, but ignore "
            "their scores and order."
        )
    if isinstance(protocol, Log):
        if since := protocol.log.model.context_since:
            notes.append(
                f"Visitors' preferences changed, so the reward model omits the first {since / BINS:.0%} of the log."
            )
        plain = dict.fromkeys(cell.policy_name for cell in cells if cell.is_plain_python and protocol.is_warm)
        notes += [f"{name} starts without the log's counts, and cannot be exported." for name in plain]
    return notes


def describe_sources(losses: pd.Series, history_use: HistoryUse) -> str:
    """Return sentences on the share of the reward that the model would lose without each source, or "" without any."""
    sentences = []
    if len(losses):
        listed = joined([f"{loss:z.0%} without {source}" for source, loss in losses.items()])
        sentences.append(f"By contextual's own model, the reward of its top pick would fall by {listed}.")
    if history_use is HistoryUse.USELESS:
        sentences.append(
            "The users' earlier clicks in this log were tried as their history, and add nothing clear. If you have "
            "longer histories, give them with --history."
        )
    return " ".join(sentences)


def _segments(segmentation: Segmentation) -> list[str]:
    notes = []
    if segmentation.left_out:
        left_out = ", ".join(segmentation.left_out)
        notes.append(
            f"These columns are not used for segments, being IDs or given by the item or the reward: {left_out}."
        )
    pairs = zip(segmentation.segments, segmentation.shares, strict=True)
    listed = "; ".join(f"{segment.name} ({share:.0%})" for segment, share in pairs if share)
    found = " (they were found on all the data)" if segmentation.is_searched else ""
    return [*notes, f"Each visitor belongs to the first of these segments that matches{found}: {listed}."]


def _inputs(protocol: Protocol, inputs: Inputs, cells: Sequence[Cell], features: CandidateFeatures | None) -> str:
    """Return sentences on the columns that each of these cells' policies uses, and on those that none may use."""
    policies_by_use: dict[str, list[str]] = {}
    for name, cell in {cell.policy_name.partition(":")[0]: cell for cell in cells}.items():
        policies_by_use.setdefault(_used_by(cell, protocol, inputs, features), []).append(name)
    sentences = [
        f"{joined(names)} {'uses' if len(names) == 1 else 'use'} {used}." for used, names in policies_by_use.items()
    ]
    left_out = []
    if inputs.not_known_beforehand:
        reason = "about the item or the time, or known only after the pick"
        left_out.append(f"{_quoted(inputs.not_known_beforehand)} ({reason})")
    if inputs.uninformative:
        left_out.append(f"{_quoted(inputs.uninformative)} (an ID or a constant)")
    if left_out:
        sentences.append(f"The run leaves out {' and '.join(left_out)}.")
    sentences.append("To choose other columns that are known before the pick, use --attribute and --feature.")
    return " ".join(sentences)


def _used_by(cell: Cell, protocol: Protocol, inputs: Inputs, features: CandidateFeatures | None) -> str:
    """Return a phrase that lists what the cell's policy knows of the candidates, the visitor and the items."""
    used = []
    if cell.is_contextual and isinstance(protocol, Log):
        if features:
            used.append(f"each candidate's {named(features.fields)}")
        if protocol.log.pairs.history:
            used.append("the visitor's history")
    if cell.meets_visitors and inputs.attributes:
        used.append(f"the visitor's {_quoted(inputs.attributes)}")
    if cell.uses_item_features and inputs.feature_names:
        used.append(f"the item's {_quoted(inputs.feature_names)}")
    return " and ".join(used) or "no context"


def _quoted(names: Iterable[str]) -> str:
    return ", ".join(repr(name[:40]) for name in names)
