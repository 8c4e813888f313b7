"""A run's results folder: which run it belongs to, the outcomes that it stores for resuming, and its lock."""

import json
import os
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import filelock
import pydantic
import tomli_w

from bandits.storage.files import write_text
from tlbandit.errors import InputError

from ..report.findings import versions
from ..report.spreadsheets import protect_inputs
from ..simulate.outcome import Outcome

FORMAT = 3  # This is the version of the folder's layout. A folder with a higher version is refused.
RECORD = "run.json"
RESULTS = "results.csv"
SETTINGS = "settings.toml"
SCHEMA = "schema.toml"
CATALOGUE = "catalogue.json"
_LOCK = ".lock"

# These are the output files that have fixed names. The record lists the figures, whose names vary.
_OUTPUTS = (
    RESULTS,
    SETTINGS,
    SCHEMA,
    CATALOGUE,
    "results.md",
    "results.tex",
    "report.html",
    "curves.csv",
    "replicates.csv",
    "picks.csv",
    "clusters.csv",
)


def read_record(path: Path) -> dict[str, Any]:
    """Return the contents of `run.json` in the results folder `path`.

    Raises:
        InputError: If the file is missing, damaged, or from a newer version of tlbandit.
    """
    record = _parse_record(path)
    if record is None:
        raise InputError(f"{path} is not a results folder of tlbandit: it has no readable {RECORD}")
    return record


def inputs_of(path: Path) -> list[Path]:
    """Return the paths of the input files that the run in the results folder `path` read.

    The list is empty for a folder of format 1, which did not record them.
    """
    return [path / name for name in read_record(path).get("inputs", ())]


def _path_from(folder: Path, file: Path) -> str:
    """Return a file's path relative to a folder, or its absolute path if it is on another Windows drive."""
    try:
        return os.path.relpath(file.resolve(), folder.resolve())
    except ValueError:
        return str(file.resolve())


class _Record(pydantic.BaseModel, extra="allow"):
    """The fields of `run.json` that are validated on reading. Other fields pass through unchecked."""

    tlbandit_results_format: int
    identity: dict[str, Any]
    figures: list[str] = []


def _parse_record(path: Path) -> dict[str, Any] | None:
    """Return the contents of `run.json` in the folder `path`, or None if the file is missing or damaged.

    A file in a newer format raises `InputError`.
    """
    try:
        record = json.loads((path / RECORD).read_bytes())
        is_newer = record["tlbandit_results_format"] > FORMAT
        if not is_newer:
            return _Record(**record).model_dump()
    except (OSError, ValueError, KeyError, TypeError):
        return None
    raise InputError(f"{path} was written by a newer tlbandit; upgrade to open it")


class Folder:
    """A results folder that one run holds locked, from construction until `close`.

    It stores the outcome of each finished cell (one policy with one clustering), so that an interrupted run can resume.

    Args:
        path: The folder, which is created if necessary.
        identity: The settings and fingerprints that define the run. A folder with an equal identity is resumed.
        settings: The run's settings, which are written to `settings.toml`.
        overwrite: Whether to replace another run's results, or files that tlbandit did not write.
        inputs: The files that the run reads. No output may replace one of them.

    Raises:
        InputError: If another run holds the lock, or using the folder would destroy inputs or protected files.
    """

    def __init__(
        self, path: Path, identity: dict[str, Any], settings: dict[str, Any], overwrite: bool, inputs: Sequence[Path]
    ) -> None:
        self.path = path
        self._record = {
            "tlbandit_results_format": FORMAT,
            "identity": identity,
            "versions": versions(),
            "inputs": [_path_from(path, file) for file in inputs],
        }
        self._used_outcome_paths: set[Path] = set()
        if path.exists() and not path.is_dir():
            raise InputError(f"--out {path} is a file, not a folder")
        outputs = [
            *(path / name for name in (*_OUTPUTS, RECORD, _LOCK)),
            *path.glob("figures/*.svg"),
            *path.glob("cells/*"),
        ]
        # A run may be resumed from this folder's settings file. That input is safe if it would be rewritten unchanged.
        settings_text = tomli_w.dumps(settings)
        if (path / SETTINGS).is_file() and (path / SETTINGS).read_bytes() == settings_text.encode():
            outputs.remove(path / SETTINGS)
        # A run may also take this folder's schema, which the user has corrected. That file is then left as it is.
        self._keeps_schema = (path / SCHEMA).resolve() in {file.resolve() for file in inputs}
        if self._keeps_schema:
            outputs.remove(path / SCHEMA)
        for output in outputs:
            protect_inputs(output, inputs)
        path.mkdir(parents=True, exist_ok=True)
        self._lock = filelock.FileLock(path / _LOCK)
        try:
            self._lock.acquire(blocking=False)
        except filelock.Timeout:
            raise InputError(f"another run is writing to {path}; wait for it, or choose another --out") from None
        try:
            self._claim(identity, overwrite)
            write_text(path / SETTINGS, settings_text)
        except BaseException:
            self.close()
            raise

    def _claim(self, identity: dict[str, Any], overwrite: bool) -> None:
        """Delete any earlier outputs and write this run's `run.json`, unless the folder already has this `identity`.

        Without `overwrite`, raise `InputError` rather than lose another run's results or files from elsewhere.
        """
        advice = "choose another --out, or add --overwrite"
        earlier = _parse_record(self.path)
        if not earlier and (self.path / RECORD).exists() and not overwrite:
            raise InputError(f"{self.path / RECORD} is damaged, or is not from tlbandit; {advice}")
        if earlier and earlier["identity"] == identity:
            return
        if earlier and not overwrite:
            earlier_identity = earlier["identity"]
            changed = [key for key in identity | earlier_identity if identity.get(key) != earlier_identity.get(key)]
            is_finished = (self.path / RESULTS).exists()
            # Fixing a policy that failed midway loses nothing, because the finished cells still belong to this run.
            would_lose_cells = changed != ["policy code"] and any(self.path.glob("cells/cell-*"))
            if is_finished or would_lose_cells:
                raise InputError(f"{self.path} holds the results of a run with other {', '.join(changed)}; {advice}")
        outputs = [name for name in _OUTPUTS if name != SCHEMA or not self._keeps_schema]
        taken = [name for name in (*outputs, "figures", "cells") if (self.path / name).exists()]
        if taken and not earlier and not overwrite:
            raise InputError(f"{self.path} already has a {taken[0]} that is not from tlbandit; {advice}")
        earlier_figures = earlier["figures"] if earlier else []
        for name in (*outputs, *earlier_figures):
            # A name from the record, or a symbolic link, may point outside the folder.
            if (self.path / name).resolve().is_relative_to(self.path.resolve()):
                (self.path / name).unlink(missing_ok=True)
        write_text(self.path / RECORD, json.dumps(self._record, indent=1))

    def _outcome_path(self, key: str) -> Path:
        """Return the path of the outcome with this cache key, and mark it as in use so that `finish` keeps it."""
        path = self.path / "cells" / f"cell-{key}.npz"
        self._used_outcome_paths.add(path)
        return path

    def load_outcome(self, key: str) -> Outcome | None:
        """Return the outcome stored under `key`, or None if it is missing or damaged and must be simulated again."""
        try:
            return Outcome.load(self._outcome_path(key))
        except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile):
            return None

    def save_outcome(self, key: str, outcome: Outcome) -> None:
        """Store a finished cell's outcome under `key`, so that a resumed run need not simulate it again."""
        (self.path / "cells").mkdir(exist_ok=True)
        outcome.save(self._outcome_path(key))

    def finish(self, files: dict[str, str], details: dict[str, Any]) -> None:
        """Write the run's output files, add `details` to `run.json`, and delete stored outcomes that it did not use.

        `files` maps paths within the folder to their text. `results.csv` is written last, so a folder that has it is
        complete.
        """
        files = {name: text for name, text in files.items() if name != SCHEMA or not self._keeps_schema}
        figures = [name for name in files if name not in _OUTPUTS]
        write_text(self.path / RECORD, json.dumps(self._record | details | {"figures": figures}, indent=1))
        for name in sorted(files, key=lambda name: name == RESULTS):
            (self.path / name).parent.mkdir(exist_ok=True)
            write_text(self.path / name, files[name])
        stored = {*self.path.glob("cells/cell-*.npz"), *self.path.glob("cells/.cell-*.partial")}
        for path in stored - self._used_outcome_paths:
            path.unlink()

    def close(self) -> None:
        """Release the lock, so that another run may use the folder."""
        self._lock.release()
