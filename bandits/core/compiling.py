"""How Python functions become machine code, and where that code is cached."""

import hashlib
import threading
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import numba
import platformdirs
from numba.extending import register_jitable

Function = TypeVar("Function", bound=Callable[..., Any])

# Kernels allocate nothing, so reference counting is off; "numpy" drops the zero-division checks.
_OPTIONS = {"error_model": "numpy", "_nrt": False}
_cache_dir_lock = threading.Lock()


def inlined(function: Function) -> Function:
    """A helper that is compiled into each kernel that calls it."""
    return register_jitable(forceinline=True, **_OPTIONS)(function)


def outlined(function: Function) -> Function:
    """A helper that is large or seldom reached, and so stays a call."""
    return register_jitable(**_OPTIONS)(function)


def entry_point(*, releases_gil: bool = False) -> Callable[[Function], Function]:
    """A kernel that Python calls. Giving up the GIL only pays for long calls."""
    return lambda function: _cached(numba.njit, function, nogil=releases_gil)


@cache
def c_function(function: Callable[..., Any], signature: Any) -> Any:
    """Compile a policy's kernel so that the engine can call it by address."""
    return _cached(numba.cfunc, function, signature)


@cache
def source_digest(package: Path = Path(__file__).parents[1]) -> str:
    """A fingerprint of a package's code; by default, of all that can end up in a kernel."""
    digest = hashlib.sha256()
    for path in sorted(package.rglob("*.py")):
        digest.update(path.read_bytes())
    return digest.hexdigest()[:16]


def _cached(compiler: Any, function: Any, *signature: Any, **options: bool) -> Any:
    # numba only watches a kernel's own file, and would serve stale code after a helper changed.
    with _cache_dir_lock:
        configured = numba.config.CACHE_DIR
        base = Path(configured) if configured else platformdirs.user_cache_path("tlbandit") / "kernels"
        numba.config.CACHE_DIR = folder = str(base / source_digest())
        try:
            return compiler(*signature, cache=_writable(folder), **_OPTIONS, **options)(function)
        finally:
            numba.config.CACHE_DIR = configured


@cache
def _writable(folder: str) -> bool:
    try:
        Path(folder).mkdir(parents=True, exist_ok=True)
        (Path(folder) / "writable").touch()
    except OSError:
        return False
    return True
