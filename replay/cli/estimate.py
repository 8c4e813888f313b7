from pathlib import Path
from typing import Any

import click

from .options import Command, given_settings, reward_option, table_options, users_option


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
    from .. import estimating
    from ..report.spreadsheets import check_table_output, protect_inputs, write_csv
    from ..simulate.cells import import_policy
    from .terminal import say, show

    check_table_output(out)
    if policy:
        import_policy(policy)
    table = estimating.estimate(log, target, **given_settings(given))
    protect_inputs(out, map(Path, table.attrs["files"]))
    if out:
        write_csv(out, table)
    heading, *notes = table.attrs["notes"]
    say([heading], style="bold")
    say(table.attrs["origins"])
    figures = ["ctr", "ctr_low", "ctr_high"]
    text = table[figures].map("{:.6f}".format).replace("nan", "withheld")
    text.columns = [table.attrs["rate"], "low", "high"]
    show(table[["estimator"]].join(text), numeric=text.columns)
    advice, *others = notes[len(table.attrs["origins"]) :]
    say([advice], style="bold")
    say(others)
