"""Draws docs/drift.svg: the best items change midway."""

import numpy as np

from replay.experiment.pipeline import run_pipeline
from replay.report.drawing import COLOURS, GREY, new_plot, styled, to_svg
from replay.settings import resolve

from .common import ROOT

WORLD, ROUNDS = "world:items=50,ctr=0.05,drift=50000", 100_000
POLICIES = ["hierarchical", "hierarchical:half-life=5000", "epsilon-greedy:0.1", "epsilon-greedy:0.1:half-life=5000"]

if __name__ == "__main__":
    findings = run_pipeline(
        resolve({"data": WORLD, "policies": POLICIES, "clusters": "none", "rounds": ROUNDS, "replicates": 200})
    )
    stops = findings.protocol.horizon.stops
    even = stops % (ROUNDS // 40) == 0

    def rate(clicks: np.ndarray) -> np.ndarray:
        return np.diff(clicks[even], prepend=0) / (ROUNDS // 40)

    with styled():
        axes = new_plot("Round", "CTR", (6.4, 3.0))
        edges = np.append(0, stops[even])
        axes.stairs(
            rate(findings.protocol.best_curve), edges, baseline=None, color=GREY, linestyle=":", label="the best item"
        )
        curves = {
            cell.policy_name: outcome.curves.mean(axis=0)
            for cell, outcome in zip(findings.cells, findings.outcomes, strict=True)
        }
        for number, policy in enumerate(POLICIES):
            axes.plot(
                stops[even] - ROUNDS / 80,
                rate(curves[policy]),
                "-" if number % 2 else "--",
                color=COLOURS[number // 2],
                label=policy,
            )
            print(
                f"{policy}: CTR {rate(curves[policy])[:20].mean():.3f} before the change, "
                f"{rate(curves[policy])[20:].mean():.3f} after"
            )
        (ROOT / "docs/drift.svg").write_text(to_svg(axes))
