"""Recording every pick and reward of the replicates that `--trace` names.

The same replicate always gives the same result, so these are simply simulated again with recording turned on.
"""

import numpy as np
import pandas as pd

from tlbandit.errors import InputError

from ..simulate.cells import Cell
from ..simulate.simulator import recording
from .plan import Plan

_MAX_TRACED_PICKS = 20_000_000


def check_trace(plan: Plan) -> None:
    """Raise an `InputError` if the replicates that the settings ask for cannot be traced."""
    settings = plan.settings
    if not settings.trace:
        return
    if settings.windows > 1 or settings.segments:
        raise InputError("--trace follows one bandit through a replicate, so leave out --windows and --segments")
    if max(settings.trace) >= settings.replicates:
        raise InputError(
            f"--trace {max(settings.trace)}: the replicates are numbered from 0 to {settings.replicates - 1}"
        )
    pick_count = len(settings.trace) * len(plan.cells) * plan.protocol.horizon.impressions
    if pick_count > _MAX_TRACED_PICKS:
        raise InputError(f"--trace would write {pick_count:,} picks; the limit is {_MAX_TRACED_PICKS:,}")


def trace(plan: Plan, cells: list[Cell]) -> pd.DataFrame | None:
    """Return a table with a row for each pick that `cells` make in the replicates that `plan.settings.trace` names.

    The result is None if there are no such cells or replicates.
    """
    replicates = sorted(set(plan.settings.trace or ()))
    tables = [_trace_replicate(plan, cell, replicate) for cell in cells for replicate in replicates]
    return pd.concat(tables, ignore_index=True) if tables else None


def _trace_replicate(plan: Plan, cell: Cell, replicate: int) -> pd.DataFrame:
    """Simulate one replicate of one cell, and return a table with a row for each pick.

    Rounds and positions are counted from 1. `reward` is what the policy observed, and `score` is the rate by which
    the pick is evaluated.
    """
    protocol = plan.protocol
    labels = None if cell.is_flat else plan.clusterings[cell.method.source].labels
    with recording() as recorded:
        protocol.play(cell, labels, range(replicate, replicate + 1))
    picked, rewards, scores = np.concatenate(recorded).T
    round_index, position_index = np.divmod(np.arange(len(picked)), protocol.horizon.schedule.slate)
    catalogue_rows = protocol.played_items[picked.astype(int)]
    item_ids = plan.dataset.items["item"].to_numpy()
    return pd.DataFrame(
        {
            "policy": cell.policy_name,
            "clusters": cell.clusters_name,
            "replicate": replicate,
            "round": round_index + 1,
            "position": position_index + 1,
            "item": item_ids[catalogue_rows],
            "reward": rewards * protocol.units.scale,
            "score": (scores * protocol.units.scale).astype(np.float32),
        }
    )
