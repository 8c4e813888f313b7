"""Keeps live bandits sound across `os.fork`, as in a server that loads once and then forks its workers."""

import os
import threading
import weakref
from typing import Any

_bandits: weakref.WeakSet[Any] = weakref.WeakSet()
_registry_lock = threading.Lock()
_held: list[tuple[Any, list[Any]]] = []


def watch(bandit: Any) -> None:
    with _registry_lock:
        _bandits.add(bandit)


def _before() -> None:
    # A child must not inherit half an update, or a lock whose holder it does not have.
    _registry_lock.acquire()
    for bandit in list(_bandits):
        _held.append((bandit, bandit._locks()))
        for lock in _held[-1][1]:
            lock.acquire()


def _after(in_child: bool) -> None:
    while _held:
        bandit, locks = _held.pop()
        for lock in locks:
            lock.release()
        if in_child:
            bandit._after_fork()
    _registry_lock.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before, after_in_parent=lambda: _after(False), after_in_child=lambda: _after(True))
