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


def describe_cells(protocol: Protocol, cells: Sequence[Cell], candidates: ItemLists | None) -> list[str]:
    """Return notes on what these cells were given: their segments, their columns and their start."""
    notes = _segments(protocol.segmentation) if protocol.segmentation else []
    features = candidates.features if candidates else None
    asking = list(dict.fromkeys(cell.policy_name for cell in cells if cell.asks or cell.is_contextual))
    if asking and protocol.inputs:
        policy = asking[0] if len(asking) == 1 else "Each policy that asks"
        notes.append(_inputs(protocol.inputs, policy, _of_each_request(protocol, cells, features)))
    if features and features.left_out:
        notes.append(f"Left out of the candidates' fields, as known only after the pick: {named(features.left_out)}.")
    if features and not all(cell.is_contextual for cell in cells):
        notes.append(
            "Only contextual uses the candidates' scores. The other policies keep to the candidates, in no order."
        )
    if isinstance(protocol, Log):
        if since := protocol.log.model.context_since:
            notes.append(
                f"Visitors' tastes changed, so the model of them leaves out the first {since / BINS:.0%} of the rows."
            )
        plain = dict.fromkeys(cell.policy_name for cell in cells if cell.is_plain_python and protocol.is_warm)
        notes += [
            f"{name} is plain Python, which takes no counts and cannot be exported, so it starts cold."
            for name in plain
        ]
    return notes


def describe_sources(losses: pd.Series, history_use: HistoryUse) -> str:
    """Return sentences on the share of the reward that the model would lose without each source, or "" without any."""
    sentences = []
    if len(losses):
        listed = ", ".join(f"{loss:z.0%} without {source}" for source, loss in losses.items())
        sentences.append(f"What each source adds: by contextual's model, its first picks would lose {listed}.")
    if history_use is HistoryUse.USELESS:
        sentences.append(
            "The users' earlier clicks in this log were tried as their history, and add nothing clear. If you have "
            "longer histories, give them with --history."
        )
    return " ".join(sentences)


def _of_each_request(protocol: Protocol, cells: Sequence[Cell], features: CandidateFeatures | None) -> list[str]:
    """Return a phrase each for the candidates' features and the history, if a contextual cell uses them."""
    if not (isinstance(protocol, Log) and any(cell.is_contextual for cell in cells)):
        return []
    phrases = [f"each candidate's {named(features.fields)}"] if features else []
    return [*phrases, "the visitor's history"] if protocol.log.pairs.history else phrases


def _segments(segmentation: Segmentation) -> list[str]:
    notes = []
    if segmentation.left_out:
        left_out = ", ".join(segmentation.left_out)
        notes.append(f"Not used for segments, as IDs or as given by the item or the reward: {left_out}.")
    pairs = zip(segmentation.segments, segmentation.shares, strict=True)
    listed = "; ".join(f"{segment.name} ({share:.0%})" for segment, share in pairs if share)
    found = " found on all the data" if segmentation.is_searched else ""
    return [*notes, f"Segments{found}, the first that fits deciding: {listed}."]


def _inputs(inputs: Inputs, policy: str, further: list[str]) -> str:
    def listed(names: Iterable[str]) -> str:
        return ", ".join(repr(name[:40]) for name in names)

    used = list(further)
    left_out = []
    if inputs.attributes:
        used.append(f"the visitor's {listed(inputs.attributes)}")
    if inputs.feature_names:
        used.append(f"the item's {listed(inputs.feature_names)}")
    if inputs.not_known_beforehand:
        left_out.append(
            f"{listed(inputs.not_known_beforehand)}, as about the item or the time, or known only after the pick"
        )
    if inputs.uninformative:
        left_out.append(f"{listed(inputs.uninformative)}, as an ID or all alike")
    sentence = f"{policy} goes by {' and '.join(used) or 'no column'}."
    if left_out:
        sentence += f" It leaves out {'; and '.join(left_out)}."
    advice = "To choose among the visitor's and the item's columns, use --attribute and --feature."
    return f"{sentence} Each must be known before the pick. {advice}"
