"""The `tlbandit run` command, which evaluates policies and clusterings and prints their ranking."""

from typing import TYPE_CHECKING, Any

import click

from tlbandit.commands.running import Command

from .options import (
    RESULTS_HOME,
    given_settings,
    item_options,
    reward_option,
    table_options,
    test_options,
    users_option,
)

if TYPE_CHECKING:
    from ..report.findings import Findings


@click.command(cls=Command, short_help="Rank policies and clusterings on your data.")
@click.argument("data", nargs=-1)
@item_options
@users_option
@click.option("--history", metavar="FILE", help="With a log: user and item, of who chose what before it began.")
@click.option(
    "--policy",
    "policies",
    multiple=True,
    metavar="NAME",
    help="contextual, hierarchical, thompson, bayes-ucb, kl-ucb, ucb1, ucb2:A, ucb-tuned, moss, epsilon-greedy:E, "
    "softmax:T, exp3, linucb:A, lints:A, random, first, with settings as in "
    "thompson:alpha=1:beta=20; TOP/BOTTOM for two different "
    "levels; module.Class for your own; ucb1:c=1,2 for a sweep; LABEL=NAME to call it LABEL. "
    "With --protocol personal or top-n also "
    "taste, popular, ease, svd, knn, item-knn, content, rules, art1, linucb, cases, tree, neural. Repeatable.",
)
@click.option(
    "--clusters",
    multiple=True,
    metavar="NAME",
    help="none, category, kmeans:K, lda:K, column:NAME, vectors:K, art1:V, or the control shuffled:CLUSTERING. "
    "Repeatable.",
)
@click.option(
    "--protocol",
    metavar="NAME",
    help="interactions, log, personal or top-n; to compare with papers, single-pass or bred-published. [default: "
    "from the columns]",
)
@click.option("--experiment", metavar="FILE.toml", help="Settings from a file; flags override it.")
@click.option("--min-rating", type=float, metavar="X", help="Only ratings of X or more count as clicks.")
@click.option("--windows", type=int, metavar="N", help="Average over N periods of equal size. [default: 1]")
@click.option("--half-life", type=float, metavar="N", help="Counting policies halve their counts every N rounds.")
@click.option(
    "--rounds", type=int, metavar="N", help="Visitors in each replicate. [default: 10000; personal 20; top-n 10]"
)
@click.option("--slate", type=int, metavar="K", help="Items on a page. [default: as in the log, or 1]")
@click.option("--batch", type=int, metavar="N", help="The policy is updated only every N rounds.")
@click.option("--delay", type=int, metavar="N", help="Feedback comes N rounds late.")
@click.option(
    "--start",
    metavar="warm|cold",
    help="On a log: with its counts, as an export does, or from nothing. [default: warm]",
)
@click.option(
    "--assume-unconfounded",
    is_flag=True,
    default=None,
    help="Accept that production used nothing about a visitor beyond the log's columns, where the log cannot check it.",
)
@click.option("--label", metavar="COLUMN", help="Treat DATA as a classification table with these classes.")
@reward_option
@test_options
@click.option("--known", type=int, metavar="K", help="With personal: reveal K of each user's items first.")
@click.option("--segments", metavar="auto|COLUMN", help="Also run one bandit for each segment of visitors.")
@click.option(
    "--attribute",
    "attributes",
    multiple=True,
    metavar="COLUMN|none",
    help="A visitor's column for contextual. Repeatable. [default: all known before the pick]",
)
@click.option(
    "--feature",
    "features",
    multiple=True,
    metavar="COLUMN|none",
    help="An item's column for contextual. Repeatable. [default: all]",
)
@click.option("--replicates", type=int, metavar="N", help="Resamples of the data. [default: 100]")
@click.option("--stop-early", is_flag=True, default=None, help="Stop clear losers, as the standard comparison does.")
@click.option(
    "--trace", type=int, multiple=True, metavar="N", help="Write replicate N's picks and rewards. Repeatable."
)
@click.option("--seed", type=int, metavar="N", help="The same seed gives the same results. [default: 0]")
@table_options
@click.option("--jobs", type=int, metavar="N", help="Cores to use. [default: all]")
@click.option("--dask", metavar="ADDRESS", help="Run on the Dask cluster with this scheduler.")
@click.option("--out", metavar="DIR", help="Results folder. [default: a new one in tlbandit-results]")
@click.option("--overwrite", is_flag=True, default=None, help="Replace another run's results in DIR.")
def run(**given: Any) -> None:
    """Evaluate every policy with every clustering, and say which is best and how sure that is.

    DATA is a table of user and item, a log of item and click, a stream of events, or summed counts: in one file,
    several, a pattern or a folder of parts. It may also be a MovieLens, Last.fm or Open Bandit folder, a name
    to download such as ml-1m, or a synthetic world such as world:items=500,ctr=0.02. Left out, it is a synthetic
    catalogue. Without --policy or --clusters, a standard comparison runs.
    """
    from ..experiment.pipeline import run_pipeline
    from ..settings import resolve
    from .terminal import progress_bar

    settings = resolve(given_settings(given))
    with progress_bar() as progress:
        findings = run_pipeline(settings, progress, home=RESULTS_HOME)
    _print_decision(findings)
    _print_table(findings)
    _print_diagnostics(findings)


def _print_decision(findings: "Findings") -> None:
    """Print the launch decision, or without one the summary line and the verdict; then why, and the next step."""
    from .terminal import say

    launch = findings.launch
    if launch:
        say([launch.headline], style="bold")
        say(launch.reasons)
    else:
        say([findings.heading, ""])
        say([f"Verdict: {findings.verdict_headline}"], style="bold")
        say(filter(None, [*findings.verdict_report.reasons, findings.more_replicates]))
    say([f"Next: {findings.next_step}"])
    if launch:
        say([*launch.beside_test, "", findings.heading])


def _print_table(findings: "Findings") -> None:
    """Print the results table with its legend, and below a launch decision also the comparison of the policies."""
    from ..report.tables import legend, readable
    from .terminal import say, say_list, show

    table = readable(findings, brief=True)
    if not findings.wording.has_clusters:
        table = table.drop(columns="clusters")
    show(table, numeric=table.columns.difference(["policy", "clusters", "segments"]))
    if sentences := legend(findings, table):
        say([" ".join(sentences), ""])
    if findings.launch and not findings.obstacle:  # The decision has already said why estimates are withheld.
        reasons = [*findings.verdict_report.reasons, findings.more_replicates]
        say_list(f"Verdict: {findings.verdict_headline}", reasons)


def _print_diagnostics(findings: "Findings") -> None:
    """Print the assumptions, how a log was made, the notes, the columns' roles and where the files are."""
    from .terminal import say, say_list, show_schema

    launch = findings.launch
    if launch and launch.lift:
        say_list("The forecast assumes:", launch.assumptions)
    # The first of the origins states the kind of evidence, which a launch decision has already done.
    say_list("How the log was made:", findings.origins[1:] if launch else findings.origins)
    notes = [*findings.verdict_report.caveats, findings.leading_items, *findings.notes]
    if findings.resumed:
        notes.append(f"An earlier run had already finished {findings.resumed} of the table's rows.")
    say_list("Notes:", notes)
    show_schema(findings.dataset.schema)
    say([f"Results: {findings.folder}/results.csv", f"Report:  {findings.folder}/report.html"])
    if findings.dataset.schema.columns:
        say([f"Schema:  {findings.folder}/schema.toml (to change a column's role, edit it and add --schema FILE)"])
