"""The `tlbandit` command. Each subcommand imports the heavy libraries itself, so that help is instant."""

import atexit
import gc
import sys

import click

from tlbandit.errors import InputError

from .abtest import abtest
from .cluster import cluster
from .estimate import estimate
from .export import export
from .recommend import recommend
from .run import run
from .segments import segments

_EXIT_ERROR = 2
_EXIT_INTERRUPTED = 130  # Shells report 128 plus the number of the signal, and SIGINT is 2.
_ALLOCATIONS_PER_COLLECTION = 1_000_000


@click.group(
    commands=[run, abtest, cluster, estimate, export, recommend, segments],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
@click.version_option(package_name="tlbandit")
def tlbandit() -> None:
    """Find the bandit policy and item grouping that earn the most clicks on your data."""


def main(arguments: list[str] | None = None) -> None:
    """Run the command line on `arguments`, or by default on `sys.argv`.

    A usage, input, operating-system or memory error prints a message without a traceback and exits with status 2.
    Ctrl-C exits with status 130.
    """
    # By default, garbage collection takes half a second while libraries load, and a second at exit.
    gc.set_threshold(_ALLOCATIONS_PER_COLLECTION)
    atexit.register(gc.freeze)
    try:
        tlbandit(arguments, prog_name="tlbandit", standalone_mode=False)
    except click.ClickException as error:
        error.show()
        sys.exit(_EXIT_ERROR)
    except (InputError, OSError, MemoryError) as error:
        click.echo(f"Error: {str(error) or 'out of memory'}", err=True)
        sys.exit(_EXIT_ERROR)
    except click.Abort:
        click.echo("Interrupted. A run goes on from its finished cells if you repeat the command.", err=True)
        sys.exit(_EXIT_INTERRUPTED)
