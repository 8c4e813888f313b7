"""`replay.run`, the Python equivalent of the `tlbandit run` command."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path

import pandas as pd

from bandits.policies.two_level import AnyPolicy

from .experiment.pipeline import run_pipeline
from .io.reading import Source
from .report.findings import Findings
from .settings import resolve
from .worlds.world import World

# A policy may be given by its name or as an object.
Named = str | AnyPolicy


def run(
    data: Source | World | None = None,
    *,
    items: Source | None = None,
    text: Source | None = None,
    vectors: Source | None = None,
    users: Source | None = None,
    history: Source | None = None,
    columns: Mapping[str, str | int | Sequence[str]] | None = None,
    schema: str | Path | Mapping[str, str] | None = None,
    encoding: str | None = None,
    ignore: str | Sequence[str] | None = None,
    impression_event: str | Sequence[str] | None = None,
    reward_event: str | Sequence[str] | None = None,
    join_window: str | float | None = None,
    anonymous: str | Sequence[str] | None = None,
    reward: str | None = None,
    label: str | None = None,
    variant: str | None = None,
    control: str | int | None = None,
    split: str | Sequence[float] | Mapping[str, float] | None = None,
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
    stop_early: bool | None = None,
    seed: int | None = None,
    jobs: int | None = None,
    dask: str | None = None,
    out: str | Path | None = None,
    overwrite: bool | None = None,
    experiment: str | Path | None = None,
    fingerprint: str | None = None,
) -> pd.DataFrame:
    """Evaluate every policy with every clustering of the items, and return a table that ranks them.

    Wherever a file is expected, a list of files, a glob pattern, a DataFrame or any table that speaks Arrow is accepted
    too. A setting that is left out is taken from the `experiment` file if it is there, and otherwise has its default.

    Args:
        data: Ratings, a click log, the name of a known data set, or a `World`. The default is a synthetic catalogue.
        items: The item file, with the column `item` and any of `title`, `category`, `text` and `tags`.
        text: A file of item descriptions, with the columns `item` and `text`.
        vectors: A file of item embeddings, with the column `item` and columns of numbers.
        users: The user file, with the column `user` and attributes such as age.
        history: With a log, a table of `user` and `item` that says who chose what before it began, for `contextual`.
        columns: A mapping from roles to columns with unusual names, such as `{"item": "SKU"}`. A column may also be
            given by its number, counted from 1. A role such as "context" or "outcome" may have a list of columns.
        schema: The `schema.toml` of an earlier run, or a mapping from columns to roles such as its `.attrs["schema"]`.
        encoding: The text encoding of the files. By default it is detected.
        ignore: The columns to leave out.
        impression_event: In an event stream, the names of the events that show an item, if they are unusual.
        reward_event: In an event stream, the names of the events that reward an impression. The default is clicks.
        join_window: How long after its impression a reward may come, such as "30m". The default is a day.
        anonymous: The user IDs that stand for unknown visitors. By default they are detected.
        reward: A log's column of amounts, such as revenue, to use as the reward instead of clicks.
        label: The column of classes in a classification table, whose other columns are then the context.
        variant: The column of the variants, if the log holds an A/B test. By default it is recognised.
        control: The name of that test's control. By default it is recognised.
        split: That test's intended shares, as `abtest` takes them. The default is equal shares.
        protocol: The name of the evaluation protocol. By default it is chosen from the data's columns.
        policies: Policy names, policy objects or plain-Python classes, or a dict from labels to any of those. A name
            may be a parameter sweep, such as "ucb1:c=1,2". The default is a standard set of policies.
        clusters: Names of clusterings, mappings from item to cluster, or scikit-learn estimators. The default is the
            clusterings that the items' columns support.
        min_rating: The lowest rating that counts as a click, or with a log as a choice in `history`.
        half_life: The number of rounds after which a policy gives an observation half its weight.
        windows: Split the data into this many periods of equal size, and average over them. The default is 1.
        segments: Also evaluate a separate bandit for each segment of visitors. Give the column that defines the
            segments, or "auto" to have them found.
        attributes: The visitors' columns that the policy `contextual` uses as context, or "none". The default is all
            those that are known before an item is picked.
        features: The items' columns that `contextual` uses, or "none". The default is all of them.
        slate: The number of items on a page. The default is the log's page size, or else 1.
        batch: The number of rounds between updates of the policy. The default is 1.
        delay: The number of rounds by which feedback is late.
        start: On a log, "warm" (the default) starts each bandit from the log, as `export` does, and "cold" starts it
            with no data.
        assume_unconfounded: Assume that production used no information about a visitor beyond the log's columns, where
            the log cannot check that. It never overrides evidence to the contrary.
        trace: The replicates, counted from 0, whose every pick and reward is written to `picks.csv`.
        known: Under the protocol `personal`, how many of each user's items are revealed before the first round.
        rounds: The number of visitors in each replicate. For most protocols the default is 10,000.
        replicates: How many times each policy is simulated, each on a resample of the data. The default is 100.
        stop_early: Whether a policy that is clearly behind after a quarter or half of the replicates stops there. By
            default it does only if none of `policies`, `clusters` and `replicates` is given.
        seed: The random seed. The same seed gives the same results, and the default is 0.
        jobs: The number of cores to use. The default is all of them.
        dask: The address of a Dask scheduler to run on.
        out: The results folder. Without it, no results are written.
        overwrite: Whether to replace another run's results in `out`.
        experiment: A TOML file of these settings.
        fingerprint: The hash of the data in an earlier run's `settings.toml`. Data with another hash is refused.

    Returns:
        The rows of `results.csv`, one for each policy and clustering, best first. `.attrs["verdict"]` holds the
        verdict's sentences, and `.attrs["notes"]` holds remarks on the data. `.attrs["schema"]` has each column's role.

        For a log, `.attrs["decision"]` is "launch", "keep" or "unsure". `.attrs["launch"]` holds the forecast `lift`,
        the lift that any A/B test `measured`, the sentences, and the `visitors` and `days` that the next step needs.
        That `lift` is from fresh replicates, so it differs by Monte Carlo error from the leader's in the table.
        `.attrs["evidence"]` is "experiment", "randomised" or "observational".

    Example:
        >>> table = run(World(items=20), policies=["random", "thompson"], clusters="none", replicates=10)
        >>> table["policy"].tolist()
        ['thompson', 'random']
    """
    settings = resolve(locals())  # At this point, the only local variables are the arguments.
    return table_of(run_pipeline(settings))


def table_of(findings: Findings) -> pd.DataFrame:
    """Return a copy of the results table, with the verdict, the notes and any launch decision in its `attrs`."""
    table = findings.table.copy()
    headline, *details = findings.verdict_sentences
    if findings.evidence:
        table.attrs["evidence"] = findings.evidence
    if launch := findings.launch:
        table.attrs.update(decision=launch.decision, launch=asdict(launch))
        if launch.decision == "keep":  # A script that prints only the headline must still advise against a launch.
            headline = f"{launch.headline} {findings.verdict_headline}"
    table.attrs["verdict"] = [headline, *details]
    table.attrs["notes"] = [*findings.origins, *filter(None, [findings.leading_items]), *findings.notes]
    table.attrs["schema"] = findings.dataset.schema.roles
    return table
