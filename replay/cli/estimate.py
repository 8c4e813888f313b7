"""The `tlbandit estimate` command, which prints off-policy estimates of a fixed policy's click-through rate."""

from pathlib import Path
from typing import Any

import click

from tlbandit.commands.running import Command

from .options import given_settings, reward_option, table_options, users_option


@click.command(cls=Command, short_help="Estimate a fixed policy's CTR from a click log.")
@click.argument("log", nargs=-1, required=True)
@click.option(
    "--target",
    default="uniform",
    show_default=True,
    metavar="uniform|FILE",
    help="A saved bandit, a table of item and probability, or one with a row for each impression.",
)
@click.option("--policy", metavar="module.Class", help="The class of a saved target's policy, if it is your own.")
@click.option("--items", metavar="FILE", help="The whole catalogue, if the log lacks some items.")
@reward_option
@users_option
@click.option("--out", type=Path, metavar="FILE.csv", help="Where to write the estimates.")
@table_options
def estimate(log: tuple[str, ...], target: str, policy: str | None, out: Path | None, **given: Any) -> None:
    """Estimate the CTR that a fixed target would have earned on the visitors of LOG."""
    from bandits.policies.registry import import_policy

    from .. import estimating
    from ..report.estimates import ESTIMATORS
    from ..report.spreadsheets import check_table_output, protect_inputs, write_csv
    from .terminal import say, say_list, show, show_schema

    check_table_output(out)
    if policy:
        import_policy(policy)  # A saved bandit with a user-written policy needs that policy's module to be loaded.
    table, schema = estimating.estimate_with_schema(log, target, given_settings(given))
    protect_inputs(out, map(Path, table.attrs["files"]))
    if out:
        write_csv(out, table)

    # The notes are a heading, the sentences on the log's origins, the advice on which estimate to trust, and the rest.
    heading, *notes = table.attrs["notes"]
    origins = table.attrs["origins"]
    advice, *other_notes = notes[len(origins) :]
    reason_count = len(set(table["withheld"]) - {""})  # The advice is followed by each reason to withhold an estimate.
    formatted = table[["ctr", "ctr_low", "ctr_high"]].map("{:.6f}".format).replace("nan", "withheld")
    formatted.columns = [table.attrs["rate"], "low", "high"]
    say([heading, ""])
    say([advice], style="bold")
    say(other_notes[:reason_count])
    show(table[["estimator"]].join(formatted), numeric=formatted.columns)
    say([ESTIMATORS, ""])
    say_list("Notes:", other_notes[reason_count:])
    say_list("How the log was made:", origins)
    show_schema(schema)
