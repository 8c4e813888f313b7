"""Reading an A/B test: which variant wins, how sure that is, and how to split the next period's traffic."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from bandits.abtest.measurement import Measurement
from bandits.abtest.sentences import describe_test
from tlbandit.errors import InputError

from .decide.abtest import measure
from .io.reading import Source
from .logged.build import logged_data
from .report.abtest import results_table
from .schema.dataset import LOG, Dataset
from .schema.needs import Needs
from .schema.variants import GivenSplit, TestSettings
from .settings import resolve


def abtest(
    log: Source,
    *,
    variant: str | None = None,
    control: str | int | None = None,
    split: GivenSplit | None = None,
    reward: str | None = None,
    out: str | Path | None = None,
    columns: Mapping[str, str | int | Sequence[str]] | None = None,
    schema: str | Path | Mapping[str, str] | None = None,
    encoding: str | None = None,
    ignore: str | Sequence[str] | None = None,
    impression_event: str | Sequence[str] | None = None,
    reward_event: str | Sequence[str] | None = None,
    join_window: str | float | None = None,
    anonymous: str | Sequence[str] | None = None,
) -> pd.DataFrame:
    """Measure an A/B test, and decide whether to ship, roll back or continue. It may be called as often as you like.

    Args:
        log: A log of impressions, a stream of events, summed counts, a row for each user, or a `Bandit`'s decision log.
        variant: The column of the variants. By default it is recognised, and without one the items are the variants.
        control: The control's name. By default it is recognised, and without one the variants are compared as equals.
        split: The intended shares, as in `{"legacy": 0.9, "new": 0.1}` or "90/10" with the control first; or "any" if
            there were no fixed shares. The default is equal shares, or for a bandit's holdout the logged ones.
        reward: A column of amounts, such as revenue, to use as the reward instead of clicks. `ctr` is then their mean.
        out: A folder for the table, `results.csv`, and the page, `report.html`. Without it, nothing is written.
        columns: A mapping from roles to columns with unusual names, such as `{"click": "opened"}`.
        schema: The `schema.toml` of an earlier run, or a mapping from columns to roles such as `.attrs["schema"]`.
        encoding: The text encoding of the files. By default it is detected.
        ignore: The columns to leave out.
        impression_event: In an event stream, the names of the events that show an item, if they are unusual.
        reward_event: In an event stream, the names of the events that reward an impression. The default is clicks.
        join_window: How long after its impression a reward may come, such as "30m". The default is a day.
        anonymous: The user IDs that stand for unknown visitors. By default they are detected.

    Returns:
        A row for each variant, with the control first. `ctr` is its rate, and `lift` that rate over the control's, less
        1, with its range from `lift_low` to `lift_high`. Without a control, lifts are against the leader. `p_best` is
        its probability of being the best, `share` its share of the traffic so far, and `next_share` that to give it.

        `.attrs["decision"]` is "ship", "roll-back", "continue" or "invalid", and `.attrs["winner"]` is the variant to
        serve from now on, or None. `.attrs["verdict"]` has the decision's sentences, `.attrs["checks"]` the health
        checks, and `.attrs["notes"]` remarks on the test and the log. Do not rely on the lifts of an invalid test.

    Example:
        >>> counts = pd.DataFrame({"variant": ["control", "new"], "impressions": 10_000, "clicks": [500, 650]})
        >>> result = abtest(counts)
        >>> result.attrs["decision"], result.attrs["winner"], result["lift"].round(2).tolist()
        ('ship', 'new', [0.0, 0.3])
    """
    options = dict(locals())  # At this point, the only local variables are the arguments.
    dataset, found = measure_log(options.pop("log"), options)
    report = describe_test(found)
    table = results_table(found)
    table.attrs.update(
        decision=found.ruling.value,
        winner=None if found.winner is None else found.test.labels[found.winner],
        control=None if found.test.control is None else found.test.labels[found.test.control],
        verdict=report.sentences,
        checks=[check._asdict() for check in report.checks],
        notes=[*(check.finding for check in report.checks), *report.method, *dataset.notes],
        schema=dataset.schema.roles,
    )
    if out is not None:
        from .report.abtest_page import write_folder  # It is imported late because matplotlib is slow to import.

        write_folder(Path(out), dataset.name, found, dataset.notes, dataset.files)
    return table


def measure_log(log: Source, options: dict[str, Any]) -> tuple[Dataset, Measurement]:
    """Read a log as the keyword arguments `options` of `abtest` say, and return it with its test's measurement."""
    if log is None:
        raise InputError("a test needs a log")
    settings = resolve({"data": log, **options})
    dataset = settings.loader(Needs(LOG, test=TestSettings(is_required=True))).load(settings.data)
    if dataset.kind != LOG:
        raise InputError(f"{dataset.name} is not a log of impressions")
    return dataset, measure(logged_data(dataset, roles={}))
