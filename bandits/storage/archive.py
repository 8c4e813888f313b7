"""The one file format for saved policies: a NumPy archive with a JSON header, and no pickle."""

import json
import os
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from tlbandit.errors import InputError

from ..migrations.archives import upgrade_archive
from .files import replacing

FORMAT = 3
FilePath = str | os.PathLike[str]
Header = dict[str, Any]
Arrays = dict[str, np.ndarray]
Loaded = TypeVar("Loaded")


def write(path: FilePath, header: Header, arrays: Arrays) -> None:
    """Replace the file at `path`, in one step, with an archive of this header and these arrays."""
    text = json.dumps({"tlbandit_format": FORMAT, **header}).encode()
    with replacing(Path(path)) as file:
        np.savez(file, allow_pickle=False, header=np.frombuffer(text, np.uint8), **arrays)


def read(path: FilePath, kind: str, build: Callable[[Header, Arrays], Loaded]) -> Loaded:
    """Read a saved "bandit" or "recommender", as `kind` says, and return what `build` makes of its header and arrays.

    A file of an earlier format is converted first. One that is missing, damaged or newer raises an `InputError`.
    """
    if not Path(path).is_file():
        raise InputError(
            f"{path} is a folder; for a run's results, see `tlbandit export`"
            if Path(path).is_dir()
            else f"{path}: no such file"
        )
    try:
        with Path(path).open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as stored:
            if any(member.compress_type for member in zipfile.ZipFile(file).infolist()):
                raise ValueError("it is compressed")  # A compressed file could unpack to any size.
            header = json.loads(stored["header"].tobytes())
            version = int(header["tlbandit_format"])
            arrays = {name: stored[name] for name in stored if name != "header"}
    except (
        zipfile.BadZipFile,
        ValueError,
        KeyError,
        TypeError,
        AttributeError,
        EOFError,
        RuntimeError,
        MemoryError,
        OSError,
    ) as error:
        if isinstance(error, PermissionError):
            raise
        raise InputError(f"{path} is not a file saved by tlbandit, or is cut short or damaged ({error})") from error
    if version > FORMAT:
        raise InputError(f"{path} has format {version}, from a newer tlbandit; this one reads up to {FORMAT}")
    try:
        header, arrays = upgrade_archive(version, header, arrays)
        if header["kind"] != kind:
            raise InputError(f"it holds a {header['kind']}, not a {kind}")
        return build(header, arrays)
    except InputError as error:
        raise InputError(f"{path} cannot be loaded: {error}") from error
    except (ValueError, KeyError, TypeError, IndexError, AttributeError) as error:
        raise InputError(f"{path} is damaged: {error}") from error
