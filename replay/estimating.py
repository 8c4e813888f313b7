"""The CTR that a fixed way of picking items would have earned, from a log of another."""

from collections.abc import Mapping, Sequence
from dataclasses import astuple

import numpy as np
import pandas as pd

from bandits import Bandit
from tlbandit.errors import InputError, counted

from .contextual.marginals import with_modelled_rates
from .io.reading import Source
from .logs.diagnosis import Diagnosis
from .logs.examining import examine
from .logs.sentences import describe
from .logs.support import position_notes, summarise
from .ope.chances import Target
from .ope.estimators import Estimators
from .ope.learnt import rows_learnt
from .ope.targets import read_target
from .schema.dataset import LOG, Dataset
from .schema.events import Needs
from .schema.units import Units
from .settings import resolve

_FEWEST_CLICKS = 30


def estimate(
    log: Source,
    target: Source | Bandit = "uniform",
    *,
    items: Source | None = None,
    users: Source | None = None,
    reward: str | None = None,
    columns: Mapping[str, str | int] | None = None,
    encoding: str | None = None,
    ignore: str | Sequence[str] | None = None,
    impression_event: str | Sequence[str] | None = None,
    reward_event: str | Sequence[str] | None = None,
    join_window: str | float | None = None,
    anonymous: str | Sequence[str] | None = None,
) -> pd.DataFrame:
    """The CTR that a target which does not learn would have earned on a log's visitors.

    Args:
        log: A row for each impression.
        target: "uniform"; a `Bandit`, live or saved, as it stands now; a table of `item`, `probability` and perhaps
            `position`; or a table with a row for each impression and a column of probabilities for each item.
        items: The whole catalogue, if the log lacks some items, and perhaps each one's `start` and `end`.
        users: `user`, and attributes that the logger or the target goes by.
        reward: A column of amounts to earn in place of clicks, such as revenue. `ctr` is then their mean.
        columns: Columns with unusual names, by role, such as `{"item": "SKU"}`; or places, counted from 1.
        encoding: The files', if the guess is wrong.
        ignore: Columns not to use.
        impression_event: In a stream, the events that show an item, if their names are unusual.
        reward_event: The events that reward it; by default, clicks.
        join_window: How long after its impression a reward may come, such as "30m"; a day by default.
        anonymous: User IDs that stand for unknown visitors, in place of the guess.

    Returns:
        A row for each of `ips`, `snips`, `dm` and `dr`. One whose assumptions the log breaks has no figures, and
        its reason under `withheld`. `.attrs["go_by"]` names the one to trust, and `.attrs["notes"]` says the rest.

    Example:
        >>> log = pd.DataFrame({"item": ["a", "a", "b", "b"], "click": [1, 0, 0, 0], "propensity": 0.5})
        >>> estimate(log, pd.DataFrame({"item": ["a"], "probability": [1]}))["ctr"].tolist()[0]
        0.5
    """
    settings = resolve(
        {"data": log} | {name: value for name, value in locals().items() if name not in ("log", "target")}
    )
    loader = settings.loader(Needs(LOG))
    aim = read_target(target, loader)
    loader.needs.attributes = aim.attributes
    dataset = loader.load(settings.data, settings.items, users=settings.users)
    if dataset.kind != LOG:
        raise InputError(f"{dataset.name} is not a log of impressions")
    aim.check(dataset)
    never_logged, whole = int(np.sum(dataset.popularity == 0)), examine(extended := dataset.with_items(aim.ids))
    found, has_learnt, remarks = _rows_to_score(extended, whole, aim)
    found = with_modelled_rates(found, extended)
    estimators = Estimators(found, aim, _clusters(aim, found) if has_learnt else None, has_learnt)
    table = pd.DataFrame(
        [(name, *astuple(figure)) for name, figure in estimators.figures.items()],
        columns=["estimator", "ctr", "ctr_low", "ctr_high", "withheld"],
    ).assign(
        effective_sample_size=estimators.effective_rows,
        items_never_logged=never_logged,
        unsupported=estimators.unsupported,
    )
    table[["ctr", "ctr_low", "ctr_high"]] *= (units := dataset.units).scale
    table["withheld"] = table.pop("withheld")
    if left_out := int(found.shown.sum()) - estimators.scored_rows:
        remarks.append(f"Left out: {counted(left_out, 'row')} for which none of the target's items was on offer.")
    origins = describe(whole)
    notes = [f"{dataset.name}: {summarise(dataset)}.", *origins, *_advice(estimators, units), *remarks, *dataset.notes]
    notes += [*position_notes(estimators.model), *_support(estimators, never_logged, units)]
    table.attrs.update(
        notes=notes, origins=origins, go_by=estimators.go_by, rate=units.rate, files=list(map(str, dataset.files))
    )
    return table


def _rows_to_score(dataset: Dataset, whole: Diagnosis, target: Target) -> tuple[Diagnosis, bool, list[str]]:
    """Those that the target has not learnt from. Failing those, all, and True."""
    learnt = rows_learnt(target.bandit, whole) if target.bandit else np.zeros(1, bool)
    if not learnt.any():
        return whole, False, []
    clicks = np.count_nonzero(dataset.events["click"][~learnt])
    if clicks < _FEWEST_CLICKS and (np.mean(~learnt) < 0.2 or not clicks):
        remark = (
            "The bandit learnt from this log. dm allows for that, since it discounts luck; a later log is a "
            "firmer test."
        )
        return whole, True, [remark]
    remark = (
        f"The bandit learnt from the first {counted(learnt.sum(), 'row')}, and is scored on the other "
        f"{np.sum(~learnt):,}."
    )
    return examine(dataset, np.flatnonzero(~learnt)), False, [remark]


def _clusters(target: Target, found: Diagnosis) -> np.ndarray | None:
    beliefs = target.bandit.beliefs() if target.bandit else []
    cluster_of = {str(belief.id): belief.cluster for belief in beliefs if belief.kind == "item"}
    labels = pd.factorize(pd.Series([cluster_of.get(item) for item in found.ids], dtype=object))[0] + 1
    return labels if labels.any() else None


def _advice(estimators: Estimators, units: Units) -> list[str]:
    reasons: dict[str, list[str]] = {}
    for name, figure in estimators.figures.items():
        if figure.withheld:
            reasons.setdefault(figure.withheld, []).append(name)
    advice = [f"Withheld, {', '.join(names)}: {reason}" for reason, names in reasons.items()]
    if not estimators.go_by:
        return ["This log cannot say what the target would earn.", *advice]
    ctr, low, high = (own * units.scale for own in astuple(estimators.figures[estimators.go_by])[:3])
    return [
        f"Go by {estimators.go_by}: a {units.rate} of {ctr:.4g} (95% interval {low:.4g} to {high:.4g}).",
        *advice,
    ]


def _support(estimators: Estimators, never_logged: int, units: Units) -> list[str]:
    notes = [
        f"Support: the effective sample size for this target is {estimators.effective_rows:,.0f} of "
        f"{counted(estimators.scored_rows, 'row')}, the log never showed {counted(never_logged, 'item')}, and "
        "it has no "
        f"rows like {estimators.unsupported:.1%} of the target's picks."
    ]
    if not estimators.go_by:
        return notes
    if estimators.unsupported and not estimators.figures["snips"].withheld:
        notes.append(
            "For those picks ips counts nothing, snips assumes the rate of the other picks, and dm and dr go by the "
            "model."
        )
    if (clicks := estimators.effective_rows * estimators.figures[estimators.go_by].ctr) < _FEWEST_CLICKS:
        notes.append(
            f"That amounts to about {counted(clicks, units.event)}, too few for more than a rough figure: go by "
            "the intervals."
        )
    return notes
