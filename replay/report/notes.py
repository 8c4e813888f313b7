"""Notes on the columns and segments that a run used."""

from collections.abc import Iterable, Sequence

from ..logged.clock import BINS
from ..protocols.log import Log
from ..schema.features import Inputs
from ..simulate.cells import Cell
from ..simulate.protocol import Protocol
from ..simulate.segments import Segmentation


def describe_cells(protocol: Protocol, cells: Sequence[Cell]) -> list[str]:
    """Return notes on what these cells were given: their segments, their columns and their start."""
    notes = _segments(protocol.segmentation) if protocol.segmentation else []
    asking = list(dict.fromkeys(cell.policy_name for cell in cells if cell.asks or cell.is_contextual))
    if asking and protocol.inputs:
        notes.append(_inputs(protocol.inputs, asking[0] if len(asking) == 1 else "Each policy that asks"))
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


def _segments(segmentation: Segmentation) -> list[str]:
    notes = []
    if segmentation.left_out:
        left_out = ", ".join(segmentation.left_out)
        notes.append(f"Not used for segments, as IDs or as given by the item or the reward: {left_out}.")
    pairs = zip(segmentation.segments, segmentation.shares, strict=True)
    listed = "; ".join(f"{segment.name} ({share:.0%})" for segment, share in pairs if share)
    found = " found on all the data" if segmentation.is_searched else ""
    return [*notes, f"Segments{found}, the first that fits deciding: {listed}."]


def _inputs(inputs: Inputs, policy: str) -> str:
    def listed(names: Iterable[str]) -> str:
        return ", ".join(repr(name[:40]) for name in names)

    used, left_out = [], []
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
    return f"{sentence} To choose, use --attribute and --feature: each must be known before the pick."
