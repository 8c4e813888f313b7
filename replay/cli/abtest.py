"""The `tlbandit abtest` command, which measures an A/B test and prints the decision."""

import re
from pathlib import Path
from typing import Any

import click

from tlbandit.commands.running import Command

from .options import RESULTS_HOME, given_settings, reward_option, table_options, test_options


@click.command(cls=Command, short_help="Say which variant of an A/B test wins.")
@click.argument("log", nargs=-1, required=True)
@test_options
@reward_option
@click.option("--out", type=Path, metavar="DIR", help="Folder for the page and table. [default: in tlbandit-results]")
@table_options
def abtest(log: tuple[str, ...], out: Path | None, **given: Any) -> None:
    """Measure the A/B test in LOG, and say whether to ship, roll back or continue. Look as often as you like.

    LOG is a log of impressions, a stream of events, summed counts, a row for each user, or the decision log of a bandit
    with a holdout. Without a column of variants, its items are the variants.
    """
    from bandits.abtest.sentences import describe_test

    from ..abtesting import measure_log
    from ..report.abtest import readable_results
    from ..report.abtest_page import PAGE, TABLE, check_folder, write_folder
    from .terminal import say, show

    if out:
        check_folder(out)
    dataset, found = measure_log(log, given_settings(given))
    report = describe_test(found)
    table = readable_results(found)
    say(report.sentences[:1], style="bold")
    say(report.sentences[1:])
    show(table, numeric=table.columns[1:])
    say(check.finding for check in report.checks if check.passed is not False)
    columns = ", ".join(f"{role} = {name!r}" for name, role in dataset.schema.roles.items() if role != "unused")
    say([*report.method, *dataset.notes, f"Columns: {columns}."])

    stem = re.sub(r"\W+", "-", dataset.name.partition(".")[0])
    folder = out or RESULTS_HOME / f"{stem}-abtest"
    write_folder(folder, dataset.name, found, dataset.notes, dataset.files)
    say(["", f"Results: {folder / TABLE}", f"Report:  {folder / PAGE}"])
