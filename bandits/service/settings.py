"""Defines a service's settings, which the parent process checks and passes to its workers."""

import ipaddress
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from tlbandit.errors import InputError

TOKEN_VARIABLE = "TLBANDIT_TOKEN"
_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,99}")


@dataclass(frozen=True)
class ServiceSettings:
    """The settings of a service.

    Attributes:
        files: Each saved bandit's file, by its name in the routes, in the store and among the logs.
        store: The SQLite file or Redis URL that the workers share.
        log_dir: The folder that gets a folder of decision logs for each bandit.
        hold_out: The share of the users to hold out from each bandit, or None to keep what its file says.
        salt: The text that is hashed with the users' IDs for that holdout.
        policies: The user's own policies that the files need, each as "module.Class".
        token: The bearer token that requests must bring, or "" if they need none.
        heartbeat_dir: A folder in which the workers tell each other of their faults, or None for a lone worker.
    """

    files: dict[str, Path]
    store: str
    log_dir: Path
    hold_out: float | None = None
    salt: str = ""
    policies: tuple[str, ...] = ()
    token: str = ""
    heartbeat_dir: Path | None = None


def named_files(arguments: Iterable[str]) -> dict[str, Path]:
    """Return the files by name, from arguments of the form NAME=FILE, or FILE for one that is named by its stem."""
    files: dict[str, Path] = {}
    for argument in arguments:
        name, separator, path = argument.partition("=")
        if not separator or Path(argument).is_file():
            name = Path(argument).stem
            path = argument
        if not _NAME.fullmatch(name):
            raise InputError(
                f"{name!r} cannot be a bandit's name, which may have only letters, digits, '_', '.' and '-'. Give "
                "another, as in home=FILE"
            )
        if name.lower() in map(str.lower, files):
            raise InputError(f"two bandits are called {name!r}; give each a name of its own, as in home=FILE")
        files[name] = Path(path).absolute()
    return files


def is_loopback(host: str) -> bool:
    """Return whether only this machine can reach a host, which is a name or an address without a port."""
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host.lower() == "localhost"
