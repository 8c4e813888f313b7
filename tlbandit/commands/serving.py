"""The commands `serve`, `rebuild`, `erase` and `precompile`, which are all that the serving install has."""

import os
import shutil
from itertools import count
from pathlib import Path
from typing import TextIO

import click

from ..errors import InputError, counted
from .running import CONTEXT_SETTINGS, Command, run_group

_store_option = click.option(
    "--store",
    default="tlbandit.sqlite",
    envvar="TLBANDIT_STORE",
    show_default=True,
    show_envvar=True,
    metavar="STORE",
    help="The SQLite file or redis:// URL that the workers share.",
)
_log_dir_option = click.option(
    "--log-dir",
    default="tlbandit-logs",
    type=Path,
    show_default=True,
    metavar="DIR",
    help="It has a folder of decision logs for each bandit.",
)
policy_option = click.option(
    "--policy", "policies", multiple=True, metavar="module.Class", help="A policy of your own that a file needs."
)


@click.command(cls=Command, short_help="Serve saved bandits over HTTP.")
@click.argument("files", nargs=-1, required=True, metavar="[NAME=]FILE...")
@click.option("--host", default="127.0.0.1", show_default=True, help="Any other needs a token in TLBANDIT_TOKEN.")
@click.option("--port", type=click.IntRange(0, 65_535), default=8000, show_default=True, metavar="N")
@click.option("--workers", type=click.IntRange(1, 256), default=1, show_default=True, metavar="N", help="Processes.")
@_store_option
@_log_dir_option
@click.option("--hold-out", type=float, metavar="SHARE", help="Give this share of the users your own order.")
@click.option("--salt", default="", metavar="TEXT", help="Another one holds out other users.")
@policy_option
def serve(
    files: tuple[str, ...],
    host: str,
    port: int,
    workers: int,
    store: str,
    log_dir: Path,
    hold_out: float | None,
    salt: str,
    policies: tuple[str, ...],
) -> None:
    """Serve each saved bandit at /v1/bandits/NAME, with a status page at /. NAME is by default the file's stem.

    If a file is replaced, the workers move to it without stopping.
    """
    from bandits.service import server
    from bandits.service.settings import TOKEN_VARIABLE, ServiceSettings, named_files

    if salt and hold_out is None:
        raise InputError("--salt goes with --hold-out")
    token = os.environ.get(TOKEN_VARIABLE, "").strip()
    settings = ServiceSettings(named_files(files), store, log_dir.absolute(), hold_out, salt, policies, token)

    def announce(url: str) -> None:
        for name in settings.files:
            click.echo(f"Serving {url}/v1/bandits/{name}/decide, and logging to {log_dir / name}")
        click.echo(f"Status page: {url}/ (it answers as soon as a worker has started; Ctrl-C stops the service)")

    server.serve(settings, host, port, workers, announce)


@click.command(cls=Command, short_help="Rebuild a served bandit without a period or some users.")
@click.argument("file", metavar="[NAME=]FILE")
@click.option(
    "--without-period",
    "periods",
    nargs=2,
    multiple=True,
    metavar="START END",
    help="Times such as 2026-03-02T14:30, in UTC unless they say otherwise. Repeatable.",
)
@click.option("--without-user", "users", multiple=True, metavar="ID", help="A visitor's `user`. Repeatable.")
@click.option(
    "--without-users", "users_file", type=click.File(encoding="utf-8-sig"), metavar="FILE", help="One ID to a line."
)
@click.option("--out", type=Path, metavar="FILE", help="Where to write it. [default: FILE, whose old version is kept]")
@_store_option
@_log_dir_option
@policy_option
def rebuild(
    file: str,
    periods: tuple[tuple[str, str], ...],
    users: tuple[str, ...],
    users_file: TextIO | None,
    out: Path | None,
    store: str,
    log_dir: Path,
    policies: tuple[str, ...],
) -> None:
    """Teach the bandit in FILE its log again, leaving out bad data. A service that serves FILE then moves to it.

    Give the same name, store and log folder as to `serve`.
    """
    import bandits
    from bandits.policies.registry import import_policy
    from bandits.service.settings import named_files

    [(name, path)] = named_files([file]).items()
    for policy in policies:
        import_policy(policy)
    all_users = [*users, *filter(str.strip, users_file or ())]
    bandit, rebuilt = bandits.rebuild(
        path, log_dir / name, store, name, without_periods=periods, without_users=all_users
    )
    click.echo(
        f"{name} has learnt from {counted(rebuilt.impressions, 'impression')} of its log. Left out: "
        f"{counted(rebuilt.left_out_impressions, 'impression')} and {counted(rebuilt.left_out_rewards, 'reward')}."
    )
    if rebuilt.unlogged_impressions:
        click.echo(
            f"The store also has {counted(rebuilt.unlogged_impressions, 'impression')} that these logs lack, such as "
            "another machine's or those of a deleted log. The bandit will learn them as they are, good or bad."
        )
    out = out or path
    if out.is_file():
        backups = (out.with_name(f"{out.name}.{number}") for number in count(1))
        backup = next(backup for backup in backups if not backup.exists())
        shutil.copy2(out, backup)
        click.echo(f"The earlier {out.name} is kept as {backup.name}.")
    bandit.save(out)
    click.echo(f"Wrote {out.name}. Workers that serve that file move to it within a few seconds.")


@click.command(cls=Command, short_help="Delete some users from a service's logs.")
@click.argument("users", nargs=-1, required=True, metavar="ID...")
@_log_dir_option
def erase(users: tuple[str, ...], log_dir: Path) -> None:
    """Delete every decision and reward of the visitors with these values of `user` from all the bandits' logs.

    The service may go on running. To take their part out of what a bandit has learnt too, run `rebuild` first.
    """
    from bandits import erase_users
    from bandits.storage.log_folder import log_files

    folders = [folder for folder in (log_dir, *sorted(log_dir.glob("*"))) if folder.is_dir() and log_files(folder)]
    if not folders:
        raise InputError(f"{log_dir} holds no decision logs; give the service's folder with --log-dir")
    for folder in folders:
        erased = erase_users(folder, users)
        outcome = f"erased {counted(erased, 'line')}" if erased else "no visitor has such a `user` or `user_id`"
        click.echo(f"{folder}: {outcome}.")


@click.command(cls=Command, short_help="Compile ahead, so that a service starts at once.")
@click.argument("files", nargs=-1, required=True, metavar="FILE...")
@policy_option
def precompile(files: tuple[str, ...], policies: tuple[str, ...]) -> None:
    """Compile what serving each saved bandit needs.

    The code is cached for this version, install folder and kind of processor. NUMBA_CACHE_DIR says where.
    """
    precompile_files(files, policies)
    report_cache()


def precompile_files(files: tuple[str, ...], policies: tuple[str, ...]) -> None:
    """Compile the kernels that serve the bandits in `files`, which may need the user's own `policies`."""
    from bandits import Bandit
    from bandits.policies.registry import import_policy
    from bandits.service.placement import require_late_rewards
    from bandits.warm_up import warm_up

    for policy in policies:
        import_policy(policy)
    for file in files:
        bandit = Bandit.load(file)
        require_late_rewards(bandit, Path(file))
        warm_up(bandit)
        click.echo(f"Compiled what serving {file} needs.")
    if policies:
        click.echo("The methods of your own policies are not cached, so each process still compiles those.")


def report_cache() -> None:
    """Say where the compiled code was cached, or raise an `InputError` if it could not be written."""
    from bandits.kernels.jit import cache_error, cache_folder

    if error := cache_error():
        raise InputError(f"the compiled code cannot be cached ({error}); set NUMBA_CACHE_DIR to a writable folder")
    click.echo(f"The compiled code is in {cache_folder()}")


# The full install has these commands too, and its own `precompile`, which also compiles the simulator.
SERVING_COMMANDS = [serve, rebuild, erase]


@click.group(commands=[*SERVING_COMMANDS, precompile], context_settings=CONTEXT_SETTINGS)
@click.version_option(package_name="tlbandit-serving")
def tlbandit() -> None:
    """Serve a policy that tlbandit exported."""


def main(arguments: list[str] | None = None) -> None:
    """Run the serving install's command line on `arguments`, or by default on `sys.argv`."""
    run_group(tlbandit, arguments)
