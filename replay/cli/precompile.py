"""The full install's `tlbandit precompile` command, which can also compile what a run needs."""

import click

from tlbandit.commands.running import Command
from tlbandit.commands.serving import policy_option, precompile_files, report_cache


@click.command(cls=Command, short_help="Compile ahead, so that a first run or a service starts at once.")
@click.argument("files", nargs=-1, metavar="[FILE...]")
@policy_option
def precompile(files: tuple[str, ...], policies: tuple[str, ...]) -> None:
    """Compile what serving each saved bandit needs, or without a FILE, what a default run needs.

    The code is cached for this version, install folder and kind of processor. NUMBA_CACHE_DIR says where.
    """
    if files:
        precompile_files(files, policies)
    elif policies:
        raise click.UsageError("--policy names a class that a FILE needs, so give a FILE too")
    else:
        from ..precompiling import precompile_runs

        precompile_runs()
        click.echo("Compiled what a default run needs.")
    report_cache()
