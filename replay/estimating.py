"""Estimates the CTR that a fixed policy would have earned, from the log of another."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from bandits import Bandit
from tlbandit.errors import InputError, counted

from .io.reading import Source
from .models.analysis import LogAnalysis
from .ope.evaluation import Evaluation
from .ope.learnt import rows_learnt
from .ope.targets import read_target
from .report.estimates import FEW_CLICKS, describe_advice, describe_target_support, why_withheld
from .report.log import describe_log, describe_positions, summarise
from .schema.dataset import LOG
from .schema.events import Needs
from .settings import resolve

_DRAWS = 100  # of the reward model, for `dm`
_LEAST_UNLEARNT_SHARE = 0.2  # of the rows, for them to score a bandit even if they have few clicks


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
    """Estimate the CTR that a target which does not learn would have earned on a log's visitors.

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
        its reason under `withheld`. `.attrs["go_by"]` names the one to trust, `.attrs["evidence"]` says how the
        log was made, and `.attrs["notes"]` says the rest.

    Example:
        >>> log = pd.DataFrame({"item": ["a", "a", "b", "b"], "click": [1, 0, 0, 0], "propensity": 0.5})
        >>> estimate(log, pd.DataFrame({"item": ["a"], "probability": [1]}))["ctr"].tolist()[0]
        0.5
    """
    settings = resolve(
        {"data": log} | {name: value for name, value in locals().items() if name not in ("log", "target")}
    )
    loader = settings.loader(Needs(LOG, personal=True))
    target_policy = read_target(target, loader)
    loader.needs.attributes = [*loader.needs.attributes, *target_policy.attributes]
    dataset = loader.load(settings.data, settings.items, users=settings.users)
    if dataset.kind != LOG:
        raise InputError(f"{dataset.name} is not a log of impressions")
    analysis = LogAnalysis.of(target_policy.bind(dataset), draw_count=_DRAWS)
    analysis, has_learnt, remarks = _rows_to_score(analysis, target_policy.bandit)
    evaluation = Evaluation(analysis, target_policy.probabilities(analysis.policy), has_learnt)

    never_logged, units = int(np.sum(dataset.popularity == 0)), dataset.units
    table = pd.DataFrame(
        {
            "estimator": name,
            "ctr": result.value * units.scale,
            "ctr_low": result.low * units.scale,
            "ctr_high": result.high * units.scale,
            "effective_sample_size": evaluation.effective_rows,
            "items_never_logged": never_logged,
            "unsupported": evaluation.unsupported,
            "withheld": why_withheld(evaluation, result.withheld),
        }
        for name, result in evaluation.results.items()
    )
    if left_out := analysis.data.impressions - evaluation.scored_rows:
        remarks.append(f"Left out: {counted(left_out, 'row')} for which none of the target's items was on offer.")
    origins = describe_log(evaluation.log, analysis.identification)
    notes = [f"{dataset.name}: {summarise(dataset)}.", *origins, *describe_advice(evaluation), *remarks, *dataset.notes]
    notes += [*describe_positions(evaluation.log), *describe_target_support(evaluation, never_logged)]
    table.attrs.update(
        notes=notes,
        origins=origins,
        evidence=analysis.identification.evidence.value,
        go_by=evaluation.preferred,
        rate=units.rate,
        files=list(map(str, dataset.files)),
    )
    return table


def _rows_to_score(log: LogAnalysis, bandit: Bandit | None) -> tuple[LogAnalysis, bool, list[str]]:
    """Return the part of the log that the bandit has not learnt from, False, and remarks on that.

    If too little is left, return the whole log and True.
    """
    is_learnt = rows_learnt(bandit, log.data) if bandit else np.zeros(1, bool)
    if not is_learnt.any():
        return log, False, []
    clicks = np.count_nonzero(log.data.reward[~is_learnt])
    if clicks < FEW_CLICKS and (np.mean(~is_learnt) < _LEAST_UNLEARNT_SHARE or not clicks):
        remark = (
            "The bandit learnt from this log. dm allows for that, since it discounts luck; a later log is a "
            "firmer test."
        )
        return log, True, [remark]
    remark = (
        f"The bandit learnt from the first {counted(is_learnt.sum(), 'row')}, and is scored on the other "
        f"{np.sum(~is_learnt):,}."
    )
    return replace(log, data=log.data.take(np.flatnonzero(~is_learnt))), False, [remark]
