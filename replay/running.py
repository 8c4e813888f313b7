"""`tlbandit run` for scripts."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path

import pandas as pd

from bandits.policies.two_level import AnyPolicy

from .experiment.conduct import conduct
from .io.reading import Source
from .report.findings import Findings
from .settings import resolve
from .worlds.world import World

Named = str | AnyPolicy


def run(
    data: Source | World | None = None,
    *,
    items: Source | None = None,
    text: Source | None = None,
    vectors: Source | None = None,
    users: Source | None = None,
    columns: Mapping[str, str | int] | None = None,
    encoding: str | None = None,
    ignore: str | Sequence[str] | None = None,
    impression_event: str | Sequence[str] | None = None,
    reward_event: str | Sequence[str] | None = None,
    join_window: str | float | None = None,
    anonymous: str | Sequence[str] | None = None,
    reward: str | None = None,
    protocol: str | None = None,
    policies: Named | Mapping[str, Named] | Sequence[Named | Mapping[str, Named]] | None = None,
    clusters: object = None,
    min_rating: float | None = None,
    half_life: float | None = None,
    windows: int | None = None,
    segments: str | None = None,
    attributes: str | Sequence[str] | None = None,
    features: str | Sequence[str] | None = None,
    slate: int | None = None,
    batch: int | None = None,
    delay: int | None = None,
    start: str | None = None,
    assume_unconfounded: bool | None = None,
    trace: int | Sequence[int] | None = None,
    known: int | None = None,
    rounds: int | None = None,
    replicates: int | None = None,
    seed: int | None = None,
    jobs: int | None = None,
    dask: str | None = None,
    out: str | Path | None = None,
    overwrite: bool | None = None,
    experiment: str | Path | None = None,
    fingerprint: str | None = None,
) -> pd.DataFrame:
    """Evaluate every policy with every clustering.

    Any file may be a DataFrame, a list of files or a pattern. A setting that is left out comes from `experiment`, or
    else is the default.

    Args:
        data: Ratings, a click log, a known data set or a `World`. By default, a synthetic catalogue.
        items: The item file: `item`, and any of `title`, `category`, `text` and `tags`.
        text: Synopses: `item` and `text`.
        vectors: Embeddings: `item`, and columns of numbers.
        users: `user`, and attributes such as age.
        columns: Columns with unusual names, by role, such as `{"item": "SKU"}`; or places, counted from 1.
        encoding: The files', if the guess is wrong.
        ignore: Columns not to use.
        impression_event: In a stream, the events that show an item, if their names are unusual.
        reward_event: The events that reward it; by default, clicks.
        join_window: How long after its impression a reward may come, such as "30m"; a day by default.
        anonymous: User IDs that stand for unknown visitors, in place of the guess.
        reward: In a log, a column of amounts to earn in place of clicks, such as revenue.
        protocol: How policies are judged. By default it follows from the columns.
        policies: Names, policy objects or plain-Python classes; or a dict of them by label. A name may be a sweep,
            such as "ucb1:c=1,2". By default, a standard comparison.
        clusters: Names of clusterings, mappings from item to cluster, or scikit-learn estimators. By default,
            those that the items allow.
        min_rating: Lower ratings are no click.
        half_life: The rounds in which policies halve what they have learnt.
        windows: Average over so many periods of equal size; 1 by default.
        segments: `auto` or a column: also run one bandit for each segment of visitors.
        attributes: The visitors' columns that `contextual` goes by, or "none". By default, all known before the pick.
        features: Likewise, the items' columns.
        slate: The items on a page. By default as in the log, or 1.
        batch: The policy is updated only every so many rounds.
        delay: The rounds by which feedback is late.
        start: On a log, `warm` (the default) evaluates the bandit that `export` writes; `cold` starts from nothing.
        assume_unconfounded: Accept that production used nothing about a visitor beyond the log's columns, where the
            log cannot check that. It never overrides evidence to the contrary.
        trace: Replicates, counted from 0, whose every pick and reward goes to `picks.csv`.
        known: Under `personal`, how many of each user's items are revealed first.
        rounds: Visitors in each replicate; for most protocols 10,000 by default.
        replicates: Resamples of the data; 100 by default.
        seed: The same seed gives the same results; 0 by default.
        jobs: Cores to use; all by default.
        dask: The address of a Dask scheduler to run on.
        out: The results folder. Without it, nothing is written.
        overwrite: Replace another run's results there.
        experiment: A TOML file of these settings.
        fingerprint: Refuse data that differs from the run whose `settings.toml` has this.

    Returns:
        The rows of `results.csv`, best first. The verdict's sentences are in `.attrs["verdict"]`, and what to know
        about the data in `.attrs["notes"]`. For a log, `.attrs["decision"]` is "launch", "keep" or "unsure", and
        `.attrs["launch"]` has its `lift`, its sentences, and the `visitors` and `days` of the next step.
        `.attrs["evidence"]` is "experiment", "randomised" or "observational".

    Example:
        >>> table = run(World(items=20), policies=["random", "thompson"], clusters="none", replicates=10)
        >>> table["policy"].tolist()
        ['thompson', 'random']
    """
    return table_of(conduct(resolve(locals())))


def table_of(findings: Findings) -> pd.DataFrame:
    """Return a copy of the results table, with the verdict, the notes and any launch decision in its `attrs`."""
    table = findings.table.copy()
    headline, *details = findings.verdict_sentences
    if findings.evidence:
        table.attrs["evidence"] = findings.evidence
    if launch := findings.launch:
        table.attrs.update(decision=launch.decision, launch=asdict(launch))
        if launch.decision == "keep":  # no script should print a winner without this
            headline = f"{launch.headline} {headline}"
    table.attrs["verdict"] = [headline, *details]
    table.attrs["notes"] = [*findings.notes[:1], *findings.origins, *findings.notes[1:]]
    return table
