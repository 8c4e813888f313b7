"""Off-policy evaluation: estimating a fixed target policy's click-through rate from another policy's log."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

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
from .schema.dataset import LOG, Dataset
from .schema.needs import Needs
from .schema.schema import Schema
from .settings import resolve

_POSTERIOR_DRAWS = 100  # The direct method, `dm`, uses this many posterior draws of the reward model.
# Held-out rows that have only a few clicks are still used to score a bandit if they are this share of the log or more.
_MIN_HELD_OUT_SHARE = 0.2


def estimate(
    log: Source,
    target: Source | Bandit = "uniform",
    *,
    items: Source | None = None,
    users: Source | None = None,
    reward: str | None = None,
    columns: Mapping[str, str | int | Sequence[str]] | None = None,
    schema: str | Path | Mapping[str, str] | None = None,
    encoding: str | None = None,
    ignore: str | Sequence[str] | None = None,
    impression_event: str | Sequence[str] | None = None,
    reward_event: str | Sequence[str] | None = None,
    join_window: str | float | None = None,
    anonymous: str | Sequence[str] | None = None,
) -> pd.DataFrame:
    """Estimate the click-through rate (CTR) that a fixed target policy would have earned on a log's visitors.

    Args:
        log: A table with a row for each impression.
        target: The policy to evaluate. It is "uniform"; a `Bandit`, live or saved, which is evaluated in its present
            state and does not learn; a table with the columns `item`, `probability` and optionally `position`; or a
            table with a row for each impression and a column of probabilities for each item.
        items: The whole catalogue, if the log lacks some items. The optional columns `start` and `end` say when each
            item was available.
        users: The user file, with the column `user` and the attributes that the logging or target policy depends on.
        reward: A column of amounts, such as revenue, to use as the reward instead of clicks. `ctr` is then their mean.
        columns: A mapping from roles to columns with unusual names, such as `{"item": "SKU"}`. A column may also be
            given by its number, counted from 1. A role such as "context" or "outcome" may have a list of columns.
        schema: The `schema.toml` of an earlier run, or a mapping from columns to roles such as its `.attrs["schema"]`.
        encoding: The text encoding of the files. By default it is detected.
        ignore: The columns to leave out.
        impression_event: In an event stream, the names of the events that show an item, if they are unusual.
        reward_event: In an event stream, the names of the events that reward an impression. The default is clicks.
        join_window: How long after its impression a reward may come, such as "30m". The default is a day.
        anonymous: The user IDs that stand for unknown visitors. By default they are detected.

    Returns:
        A table with a row for each estimator: inverse propensity scoring (`ips`), its self-normalised form (`snips`),
        the direct method (`dm`) and doubly robust (`dr`). The estimate is in `ctr`, and its interval in `ctr_low` and
        `ctr_high`. If the log breaks an estimator's assumptions, those are NaN and `withheld` gives the reason.

        `.attrs["go_by"]` names the estimator to trust, `.attrs["evidence"]` says how the log was collected, and
        `.attrs["notes"]` holds remarks on the log and the estimates. `.attrs["schema"]` has each column's role.

    Example:
        >>> log = pd.DataFrame({"item": ["a", "a", "b", "b"], "click": [1, 0, 0, 0], "propensity": 0.5})
        >>> estimate(log, pd.DataFrame({"item": ["a"], "probability": [1]}))["ctr"].tolist()[0]
        0.5
    """
    arguments = dict(locals())  # At this point, the only local variables are the arguments.
    options = {name: value for name, value in arguments.items() if name not in ("log", "target")}
    return estimate_with_schema(log, target, options)[0]


def estimate_with_schema(log: Source, target: Source | Bandit, options: dict[str, Any]) -> tuple[pd.DataFrame, Schema]:
    """Return what `estimate` does for its keyword arguments `options`, and the log's schema with its reasons."""
    settings = resolve({"data": log, **options})
    loader = settings.loader(Needs(LOG, personal=True))
    target_policy = read_target(target, loader)
    loader.needs.attributes = [*loader.needs.attributes, *target_policy.attributes]
    dataset = loader.load(settings.data, settings.items, users=settings.users)
    if dataset.kind != LOG:
        raise InputError(f"{dataset.name} is not a log of impressions")

    analysis = LogAnalysis.of(target_policy.bind(dataset), draw_count=_POSTERIOR_DRAWS)
    analysis, is_in_sample, remarks = _rows_to_score(analysis, target_policy.bandit)
    evaluation = Evaluation(analysis, target_policy.probabilities(analysis.policy), is_in_sample)
    table = _results_table(dataset, analysis, evaluation, remarks)
    table.attrs["files"] += [str(settings.schema_file)] if settings.schema_file else []
    return table, dataset.schema


def _results_table(dataset: Dataset, analysis: LogAnalysis, evaluation: Evaluation, remarks: list[str]) -> pd.DataFrame:
    """Return the table of estimates, a row for each estimator, with `remarks` among the notes in its `attrs`."""
    never_logged = int(np.sum(dataset.popularity == 0))
    units = dataset.units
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
        remark = f"The estimates leave out {counted(left_out, 'row')} where none of the target's items was available."
        remarks = [*remarks, remark]
    origins = describe_log(evaluation.log, analysis.identification)
    # The `estimate` command relies on the order of the first three: the heading, the origins, and then the advice.
    notes = [
        f"{dataset.name}: {summarise(dataset)}.",
        *origins,
        *describe_advice(evaluation),
        *remarks,
        *dataset.notes,
        *describe_positions(evaluation.log),
        *describe_target_support(evaluation, never_logged),
    ]
    table.attrs.update(
        notes=notes,
        origins=origins,
        evidence=analysis.identification.evidence.value,
        go_by=evaluation.preferred,
        rate=units.rate,
        schema=dataset.schema.roles,
        files=list(map(str, dataset.files)),
    )
    return table


def _rows_to_score(log: LogAnalysis, bandit: Bandit | None) -> tuple[LogAnalysis, bool, list[str]]:
    """Choose the rows on which to evaluate the target, leaving out those that `bandit` was trained on if possible.

    `bandit` is None if the target is not a bandit. If too few rows or clicks would remain, the whole log is used.

    Returns:
        The log restricted to the chosen rows, whether the bandit was trained on any of them, and remarks for the user.
    """
    if bandit is None:
        return log, False, []
    is_training_row = rows_learnt(bandit, log.data)
    if not is_training_row.any():
        return log, False, []
    is_held_out = ~is_training_row
    held_out_clicks = np.count_nonzero(log.data.reward[is_held_out])
    has_few_rows = np.mean(is_held_out) < _MIN_HELD_OUT_SHARE
    if held_out_clicks == 0 or (held_out_clicks < FEW_CLICKS and has_few_rows):
        remark = (
            "The bandit learnt from this log. dm allows for that by shrinking noisy rates, but a later log would be a "
            "better test."
        )
        return log, True, [remark]
    remark = (
        f"The bandit learnt from the first {counted(is_training_row.sum(), 'row')}, and is scored on the other "
        f"{is_held_out.sum():,}."
    )
    held_out = log.data.take(np.flatnonzero(is_held_out))
    return replace(log, data=held_out), False, [remark]
