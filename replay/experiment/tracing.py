"""The picks and rewards of chosen replicates. They are played again, since a replicate follows from its number."""

import numpy as np
import pandas as pd

from tlbandit.errors import InputError

from ..simulate.cells import Cell
from ..simulate.simulator import recording
from .plan import Plan

_MOST_ROWS = 20_000_000


def check_trace(plan: Plan) -> None:
    """Raise an `InputError` if the replicates that the settings ask for cannot be traced."""
    settings, protocol = plan.settings, plan.protocol
    if not settings.trace:
        return
    if settings.windows > 1 or settings.segments:
        raise InputError("--trace follows one bandit through a replicate, so leave out --windows and --segments")
    if max(settings.trace) >= settings.replicates:
        raise InputError(
            f"--trace {max(settings.trace)}: the replicates are numbered from 0 to {settings.replicates - 1}"
        )
    if (rows := len(settings.trace) * len(plan.cells) * protocol.horizon.impressions) > _MOST_ROWS:
        raise InputError(f"--trace would write {rows:,} picks; the limit is {_MOST_ROWS:,}")


def trace(plan: Plan, cells: list[Cell]) -> pd.DataFrame | None:
    """Return every pick of these cells in the replicates that the settings trace, or None if there are none."""
    protocol, frames = plan.protocol, []
    ids, scale = plan.dataset.items["item"].to_numpy(), protocol.units.scale
    for cell in cells:
        labels = None if cell.is_flat else plan.clusterings[cell.method.source].labels
        for replicate in sorted(set(plan.settings.trace or ())):
            with recording() as parts:
                protocol.play(cell, labels, range(replicate, replicate + 1))
            item, reward, score = np.concatenate(parts).T
            turn, position = np.divmod(np.arange(len(item)), protocol.horizon.schedule.slate)
            names = {"policy": cell.policy_name, "clusters": cell.clusters_name, "replicate": replicate}
            picks = {"round": turn + 1, "position": position + 1, "item": ids[protocol.played_items[item.astype(int)]]}
            earned = {"reward": reward * scale, "score": (score * scale).astype(np.float32)}
            frames.append(pd.DataFrame(names | picks | earned))
    return pd.concat(frames, ignore_index=True) if frames else None
