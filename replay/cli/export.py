"""The `tlbandit export` command, which saves a policy and clustering from a finished run as a bandit to serve."""

from pathlib import Path

import click

from tlbandit.commands.running import Command
from tlbandit.errors import InputError


@click.command(cls=Command, short_help="Write a run's winner as a file for Bandit.load.")
@click.argument("folder", type=Path, metavar="DIR")
@click.option("--out", type=Path, required=True, metavar="FILE", help="Where to write the bandit.")
@click.option("--policy", metavar="NAME", help="Another of the run's policies than the winner's.")
@click.option("--clusters", metavar="NAME", help="Another of the run's clusterings.")
@click.option("--segments", metavar="NAME", help="As given to the run, or none for the shared bandit.")
@click.option("--overwrite", is_flag=True, help="Replace FILE, and whatever a bandit in it has learnt.")
def export(
    folder: Path, out: Path, policy: str | None, clusters: str | None, segments: str | None, overwrite: bool
) -> None:
    """Write the best policy of the finished run in DIR, with its items and clusters."""
    from ..experiment.folder import CATALOGUE, RECORD, RESULTS, SETTINGS, inputs_of
    from ..exporting import export_cell
    from ..report.spreadsheets import check_output, protect_inputs
    from .terminal import say

    check_output(out)
    run_files = [folder / name for name in (RECORD, CATALOGUE, RESULTS, SETTINGS)]
    protect_inputs(out, [*run_files, *inputs_of(folder)])
    if out.is_file() and out.stat().st_size and not overwrite:
        raise InputError(
            f"{out} exists, and may hold what a live bandit has learnt; choose another --out, or add --overwrite"
        )
    bandit, sentences = export_cell(folder, policy, clusters, segments)
    bandit.save(out)
    say([*sentences, f"Load it with bandits.Bandit.load({str(out)!r})."])
