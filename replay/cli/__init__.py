"""The `tlbandit` command. Each subcommand imports the heavy libraries itself, so that help is instant."""

import atexit
import gc
import os

import click

from tlbandit.commands.running import CONTEXT_SETTINGS, run_group
from tlbandit.commands.serving import SERVING_COMMANDS

from .abtest import abtest
from .cluster import cluster
from .estimate import estimate
from .export import export
from .precompile import precompile
from .recommend import recommend
from .run import run
from .segments import segments

_ALLOCATIONS_PER_COLLECTION = 1_000_000
_LOG2_OF_SPINNING_CYCLES = 16


@click.group(
    commands=[run, abtest, cluster, estimate, export, recommend, segments, precompile, *SERVING_COMMANDS],
    context_settings=CONTEXT_SETTINGS,
)
@click.version_option(package_name="tlbandit")
def tlbandit() -> None:
    """Find the bandit policy and item grouping that earn the most clicks on your data."""


def main(arguments: list[str] | None = None) -> None:
    """Run the command line on `arguments`, or by default on `sys.argv`."""
    # By default, garbage collection takes half a second while libraries load, and a second at exit.
    gc.set_threshold(_ALLOCATIONS_PER_COLLECTION)
    atexit.register(gc.freeze)
    # The idle threads of OpenBLAS, NumPy's linear algebra library, busy-wait before they sleep. A shorter wait saves
    # CPU time. The variable is read when NumPy is imported.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", str(_LOG2_OF_SPINNING_CYCLES))
    run_group(tlbandit, arguments)
