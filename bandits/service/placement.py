"""Manages one named bandit at one worker: loads it, compiles its kernels, and reloads it when its file changes."""

import asyncio
import logging
import re
import time
from collections.abc import Hashable
from contextlib import suppress
from numbers import Integral
from pathlib import Path

from tlbandit.errors import InputError

from ..bandit import Bandit
from ..policies.registry import import_policy
from ..storage.log_folder import live_log
from ..warm_up import warm_up
from .settings import ServiceSettings

_logger = logging.getLogger("tlbandit")
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,19}")
_SECONDS_FOR_LAST_SYNC = 20.0


class Placement:
    """Holds the bandit that a worker serves under one name, with its log and its store.

    Attributes:
        bandit: The bandit that serves requests now. It is replaced when its file changes.
        file_error: Why the file's latest version could not be loaded, or None.
    """

    def __init__(self, name: str, settings: ServiceSettings) -> None:
        self.name = name
        self.log_folder = settings.log_dir / name
        self.file_error: Exception | None = None
        self._settings = settings
        self._file = settings.files[name]
        self._version = _version_of(self._file)
        self._retiring: list[Bandit] = []  # replaced bandits whose last feedback has not reached the store yet
        self._use(self._open())

    def _open(self) -> Bandit:
        """Return the bandit in the file, with its kernels compiled, its log open and its store joined."""
        settings = self._settings
        for policy in settings.policies:
            import_policy(policy)
        bandit = Bandit.load(self._file, resume=False)  # Each worker must draw its own random numbers.
        bad_ids = [item for item in bandit.items if isinstance(item, bool) or not isinstance(item, str | Integral)]
        if bad_ids:
            raise InputError(f"{self._file} has the item {bad_ids[0]!r}, but over HTTP an ID is text or a whole number")
        require_late_rewards(bandit, self._file)
        if settings.hold_out is not None:
            bandit.hold_out(settings.hold_out, settings.salt)
        warm_up(bandit)
        self.log_folder.mkdir(parents=True, exist_ok=True)
        return bandit.log_to(live_log(self.log_folder)).share(settings.store, self.name)

    def _use(self, bandit: Bandit) -> None:
        self.bandit = bandit
        are_integers = [not isinstance(item, str) for item in bandit.items]
        self.has_integer_ids = any(are_integers)
        self._has_only_integer_ids = self.has_integer_ids and all(are_integers)

    def item_spelt(self, text: str) -> Hashable:
        """Return the item that this text from a URL or a JSON key names. "7" means 7 if the IDs are integers."""
        if text in self.bandit or not _INTEGER.fullmatch(text):
            return text
        return int(text) if self._has_only_integer_ids or int(text) in self.bandit else text

    @property
    def faults(self) -> dict[str, Exception]:
        """The present errors of the `store`, the `log`, the `cache` and the `file`, by those names."""
        return self.bandit.health.faults | ({"file": self.file_error} if self.file_error else {})

    async def follow_file(self) -> None:
        """Reload the bandit if its file has changed. If the file cannot be loaded, keep serving the present bandit.

        The swap runs in the same event loop as the requests, so no request can use a bandit that was closed.
        """
        with suppress(OSError):  # Someone may have deleted the folder along with the old logs.
            self.log_folder.mkdir(parents=True, exist_ok=True)
        version = _version_of(self._file)
        # Do not reload while the store is failing, since the new bandit would know only what is in its file.
        if version != self._version and "store" not in self.faults:
            self._version = version
            try:
                new_bandit = await asyncio.to_thread(self._open)
            except Exception as error:  # A user's own policy can raise anything while its kernels are compiled.
                self.file_error = error
                _logger.error("%s goes on as it was, since its new file cannot be served: %s", self.name, error)
            else:
                self.file_error = None
                self._retiring.append(self.bandit)
                self._use(new_bandit)
                _logger.info("%s has moved to the new %s", self.name, self._file.name)
        for old_bandit in list(self._retiring):
            with suppress(ConnectionError, InputError):
                await asyncio.to_thread(old_bandit.close)
                self._retiring.remove(old_bandit)

    def close(self, patience: float = _SECONDS_FOR_LAST_SYNC) -> None:
        """Send the last feedback to the store, and wait up to `patience` seconds for it if it is down."""
        deadline = time.monotonic() + patience
        unclosed = [*self._retiring, self.bandit]
        while unclosed:
            try:
                unclosed[-1].close()
                unclosed.pop()
            except (ConnectionError, InputError) as error:
                if isinstance(error, InputError) or time.monotonic() > deadline:
                    if patience:
                        _logger.error("%s stops, and only its log has its last feedback: %s", self.name, error)
                    return
                time.sleep(0.5)


def _version_of(path: Path) -> tuple[int, int, int] | None:
    """Return the file's inode, size and modification time, which reveal a new version, or None if it is missing."""
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns


def require_late_rewards(bandit: Bandit, file: Path) -> None:
    """Raise an `InputError` if the bandit's policy cannot learn from delayed rewards, as an HTTP service needs."""
    if not bandit._learner.takes_late_rewards:
        raise InputError(f"{file} has a plain-Python policy, which cannot take a reward after its impression")
