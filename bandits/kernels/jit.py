"""How Python functions become machine code, and where that code is cached."""

import hashlib
import inspect
import logging
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import numba
import platformdirs
from numba import types
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys
from numba.extending import register_jitable

from .compiler import HelperCompiler, KernelCompiler

Function = TypeVar("Function", bound=Callable[..., Any])

CHECKS_BOUNDS = bool(numba.config.BOUNDSCHECK)  # NUMBA_BOUNDSCHECK=1, for tests

# Our kernels allocate nothing, so only checked ones, which pass arrays, count references. "numpy" lets 1/0 be inf.
_OURS = {"error_model": "numpy", "_nrt": CHECKS_BOUNDS}
# Someone else's may use arrays, and should get an IndexError where ours would get a crash.
_THEIRS = {"error_model": "numpy", "_nrt": True, "boundscheck": True}
_cache_dir_lock = threading.Lock()
_logger = logging.getLogger("tlbandit")
_cache_error: Exception | None = None


def options(function: Callable[..., Any]) -> dict[str, Any]:
    """Return numba's options for a function that kernels call. Only a user's own code gets bounds checks."""
    ours = function.__module__.startswith(("bandits.", "replay."))
    return (
        (_OURS | {"pipeline_class": HelperCompiler} if ours else _THEIRS)
        | getattr(function, "numba_options", {})
        | {"forceinline": ours and not hasattr(function, "is_outlined")}
    )


def helper(function: Function) -> Function:
    """Let compiled code call a plain function. From Python it works as before.

    Args:
        function: Anything that numba can compile.

    Example:
        >>> @helper
        ... def mean(reward, shown):
        ...     return reward / shown if shown else 0.0
        >>> mean(1, 4)
        0.25
    """
    return register_jitable(**options(function))(function)


def outlined(function: Function) -> Function:
    """Mark a helper or method that is large or seldom reached, so that kernels call it and do not inline it."""
    function.is_outlined = True  # type: ignore[attr-defined]
    return helper(function)


def reordering(function: Function) -> Function:
    """Mark a helper whose sums may be reordered, so that its dot products run in parallel lanes."""
    function.numba_options = {"fastmath": {"reassoc"}}  # type: ignore[attr-defined]
    return helper(function)


def entry_point(*, releases_gil: bool = False) -> Callable[[Function], Function]:
    """Return a decorator that compiles a kernel for Python to call. Releasing the GIL only pays for long calls."""
    return lambda function: _dispatcher(function, "", nogil=releases_gil)


@cache
def direct(kernel: Any) -> Callable[..., Any]:
    """Return an entry point compiled for the `int` and `float` annotations of its parameters.

    Calling the result skips numba's inspection of the arguments' types, which takes longer than a short kernel does.
    """
    parameters = inspect.signature(kernel.py_func).parameters.values()
    return kernel.compile(tuple(types.int64 if each.annotation is int else types.float64 for each in parameters))


class Kernel:
    """A function compiled for one signature, which other kernels call by its `address`.

    It is cached on disk under `cache_name`, which must be its own: numba's index of a function's signatures is not
    safe against two processes that add different ones. With None it is not cached.
    """

    def __init__(self, function: Callable[..., Any], signature: Any, cache_name: str | None) -> None:
        dispatcher = _dispatcher(function, cache_name)
        dispatcher.compile(signature)
        (self._compiled,) = dispatcher.overloads.values()
        self.address: int = self._compiled.library.get_pointer_to_function(self._compiled.fndesc.llvm_func_name)


@cache
def source_digest(package: Path = Path(__file__).parents[1]) -> str:
    """Return a hash of a package's source code. The default package holds all that can end up in a kernel."""
    digest = hashlib.sha256()
    for path in sorted(package.rglob("*.py")):
        digest.update(path.read_bytes())
    return digest.hexdigest()[:16]


def cache_folder() -> Path:
    """Return the folder that holds the compiled kernels of this version of the package."""
    configured = numba.config.CACHE_DIR
    base = Path(configured) if configured else platformdirs.user_cache_path("tlbandit") / "kernels"
    return base / (source_digest() + ("-checked" if CHECKS_BOUNDS else ""))


def cache_error() -> Exception | None:
    """Return the last error from writing this process's compiled kernels to their cache, or None if it had none."""
    return _cache_error


def _report(error: Exception) -> None:
    global _cache_error
    if _cache_error is None:
        _logger.warning("Compiled kernels cannot be cached, so each process compiles its own: %s", error)
    _cache_error = error


class _ForgivingCache(FunctionCache):
    """numba's cache of one function, in which a damaged file or a full disk only costs the time to compile."""

    def load_overload(self, signature: Any, context: Any) -> Any:
        """Return the cached code for a signature, or None if it has to be compiled."""
        # numba's `load_overload` first imports its whole compiler, which is slow. Cached code needs only its runtime.
        rtsys.initialize(context)
        try:
            return self._load_overload(signature, context)
        except Exception as error:  # Unpickling a damaged file can raise nearly anything.
            _logger.warning("A cached kernel cannot be read, and is compiled again: %r", error)
        with suppress(OSError):  # Saving will then fail too, and report it.
            self.flush()
        return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        """Write newly compiled code to the cache, if that is possible."""
        try:
            super().save_overload(signature, compiled)
        except Exception as error:
            _report(error)


def _dispatcher(function: Any, cache_name: str | None, **more: bool) -> Any:
    """Return numba's dispatcher for a function, cached in the subfolder `cache_name` unless that is None.

    numba only watches a kernel's own file, and would serve stale code after a helper changed. So the cache's folder is
    named after the source of the whole package.
    """
    dispatcher = numba.njit(**_OURS, **more, no_cfunc_wrapper=True, pipeline_class=KernelCompiler)(function)
    if cache_name is None:
        return dispatcher
    with _cache_dir_lock:
        configured = numba.config.CACHE_DIR
        folder = cache_folder() / cache_name
        numba.config.CACHE_DIR = str(folder)
        try:
            # numba would fall back on a folder beside the source, which is not named after the whole package.
            folder.mkdir(parents=True, exist_ok=True)
            (folder / "writable").touch()
            dispatcher._cache = _ForgivingCache(function)
        except (OSError, RuntimeError) as error:  # numba raises the latter if it finds no folder that it can write to.
            _report(error)
        finally:
            numba.config.CACHE_DIR = configured
    return dispatcher
