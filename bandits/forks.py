"""Keeps live bandits consistent across a fork, as in a server that loads once and then forks its workers."""

import os
import threading
import weakref
from typing import Any

_bandits: weakref.WeakSet[Any] = weakref.WeakSet()
_registry_lock = threading.Lock()
_held: list[tuple[Any, list[Any]]] = []
_pid = os.getpid()
_recovery_locks: dict[int, Any] = {}  # by process ID, since a lock inherited from the parent may be held


def watch(bandit: Any) -> None:
    """Register a bandit, whose `_locks` are then held during a fork and whose `_after_fork` runs in the child."""
    notice()
    with _registry_lock:
        _bandits.add(bandit)


def notice() -> None:
    """Recover from any fork that bypassed Python's fork hooks, as uWSGI's does. Call this before locking a bandit."""
    global _pid
    if _pid == os.getpid():
        return
    with _recovery_locks.setdefault(os.getpid(), threading.Lock()):
        if _pid != os.getpid():
            _release([_registry_lock])
            for bandit in list(_bandits):
                bandit._after_fork(is_sound=not _release(bandit._locks()))
            _pid = os.getpid()


def _release(locks: list[Any]) -> bool:
    """Release those of the locks that are held, and return whether any was."""
    held = [lock for lock in locks if lock.locked()]
    for lock in held:
        lock.release()
    return bool(held)


def _before() -> None:
    # The child must not inherit a half-finished update, or a lock held by a thread that exists only in the parent.
    notice()
    _registry_lock.acquire()
    for bandit in list(_bandits):
        _held.append((bandit, bandit._locks()))
        for lock in _held[-1][1]:
            lock.acquire()


def _after(in_child: bool) -> None:
    global _pid
    _pid = os.getpid()
    while _held:
        bandit, locks = _held.pop()
        _release(locks)
        if in_child:
            bandit._after_fork(is_sound=True)
    _registry_lock.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before, after_in_parent=lambda: _after(False), after_in_child=lambda: _after(True))
