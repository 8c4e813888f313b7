"""Computes summaries in another process, so that reading the log and analysing an A/B test never delay a request."""

import asyncio
import multiprocessing
import os
import signal
from collections.abc import Callable, Iterable
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..policies.registry import import_policy
from .placement import Placement
from .processes import when_parent_ends
from .summary import Summary, read_on, summarise

_NICENESS = 10


class Reporter:
    """Starts a helper process when a summary is first asked for. Requests that come together share one summary."""

    def __init__(self, policies: Iterable[str]) -> None:
        self._policies = tuple(policies)
        self._pool: ProcessPoolExecutor | None = None
        self._in_progress: dict[tuple[str, bool], asyncio.Task[Summary]] = {}
        self._readers: dict[Path, asyncio.Task[None]] = {}

    async def summary_of(self, placement: Placement, in_full: bool) -> Summary:
        """Return a bandit's summary. It includes the traffic and the most shown items only if `in_full` is true."""
        key = placement.name, in_full
        if key not in self._in_progress or self._in_progress[key].done():
            self._in_progress[key] = asyncio.create_task(self._summarise(placement, in_full))
        return await asyncio.shield(self._in_progress[key])

    async def _summarise(self, placement: Placement, in_full: bool) -> Summary:
        bandit = placement.bandit
        folder = placement.log_folder
        try:
            summary: Summary = await self._run(
                summarise, folder, bool(bandit.reward_scale), bandit if in_full else None
            )
        except (BrokenExecutor, OSError) as error:
            return Summary(error=f"the process that reads it failed: {error}")
        if not summary.is_complete and (folder not in self._readers or self._readers[folder].done()):
            self._readers[folder] = asyncio.create_task(self._read_the_rest(folder))
        return summary

    async def _read_the_rest(self, folder: Path) -> None:
        with suppress(BrokenExecutor, OSError):
            while not await self._run(read_on, folder):
                pass

    async def _run(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Return the result of a call in the helper process. If that has died, the next call starts another."""
        if self._pool is None:
            self._pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _start_helper, (self._policies,))
        pool = self._pool
        try:
            return await asyncio.wrap_future(pool.submit(function, *arguments))
        except BrokenExecutor:
            self._pool = None if self._pool is pool else self._pool
            raise

    def close(self) -> None:
        for task in self._readers.values():
            task.cancel()
        if self._pool:
            self._pool.shutdown(cancel_futures=True)


def _start_helper(policies: Iterable[str]) -> None:
    """Set up the helper process: lower its priority, import the user's policies, and make it end with its worker."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if hasattr(os, "nice"):
        os.nice(_NICENESS)
    for policy in policies:
        import_policy(policy)
    when_parent_ends(lambda: os._exit(0))
