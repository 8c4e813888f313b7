"""A results folder: whose it is, what it keeps for resuming, and its lock."""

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

from ..decide.findings import versions
from ..report.spreadsheets import protect_inputs
from ..simulate.outcome import Outcome

FORMAT = 2
RECORD, RESULTS, SETTINGS, CATALOGUE = "run.json", "results.csv", "settings.toml", "catalogue.json"
_OUTPUTS = (
    *(RESULTS, SETTINGS, CATALOGUE, "results.md", "results.tex", "report.html"),
    *("curves.csv", "replicates.csv", "picks.csv", "clusters.csv"),
)


def read_record(path: Path) -> dict[str, Any]:
    if (record := _parse_record(path)) is None:
        raise InputError(f"{path} is not a results folder of tlbandit: it has no readable {RECORD}")
    return record


def inputs_of(path: Path) -> list[Path]:
    """The files that its run read. A folder of format 1 does not say."""
    return [path / name for name in read_record(path).get("inputs", ())]


class _Record(pydantic.BaseModel, extra="allow"):
    tlbandit_results_format: int
    identity: dict[str, Any]
    figures: list[str] = []


def _parse_record(path: Path) -> dict[str, Any] | None:
    """None if it is absent or damaged."""
    try:
        record = json.loads((path / RECORD).read_bytes())
        newer = record["tlbandit_results_format"] > FORMAT
        if not newer:
            return _Record(**record).model_dump()
    except (OSError, ValueError, KeyError, TypeError):
        return None
    raise InputError(f"{path} was written by a newer tlbandit; upgrade to open it")


class Folder:
    """Claims `path` for the run with this `identity`, until `close`."""

    def __init__(
        self, path: Path, identity: dict[str, Any], settings: dict[str, Any], overwrite: bool, inputs: Sequence[Path]
    ) -> None:
        self.path = path
        self._record = {"tlbandit_results_format": FORMAT, "identity": identity, "versions": versions()}
        self._record["inputs"] = [os.path.relpath(file.resolve(), path.resolve()) for file in inputs]
        self._used: set[Path] = set()
        if path.exists() and not path.is_dir():
            raise InputError(f"--out {path} is a file, not a folder")
        ours = [
            *(path / name for name in (*_OUTPUTS, RECORD, ".lock")),
            *path.glob("figures/*.svg"),
            *path.glob("cells/*"),
        ]
        # A run may be resumed from the folder's own settings, which are then written as they were.
        text = tomli_w.dumps(settings)
        if (path / SETTINGS).is_file() and (path / SETTINGS).read_bytes() == text.encode():
            ours.remove(path / SETTINGS)
        for output in ours:
            protect_inputs(output, inputs)
        path.mkdir(parents=True, exist_ok=True)
        self._lock = filelock.FileLock(path / ".lock")
        try:
            self._lock.acquire(blocking=False)
        except filelock.Timeout:
            raise InputError(f"another run is writing to {path}; wait for it, or choose another --out") from None
        try:
            self._claim(identity, overwrite)
            write_text(path / SETTINGS, text)
        except BaseException:
            self.close()
            raise

    def _claim(self, identity: dict[str, Any], overwrite: bool) -> None:
        advice = "choose another --out, or add --overwrite"
        earlier = _parse_record(self.path)
        if not earlier and (self.path / RECORD).exists() and not overwrite:
            raise InputError(f"{self.path / RECORD} is damaged, or is not from tlbandit; {advice}")
        if earlier and earlier["identity"] == identity:
            return
        if earlier and not overwrite:
            changed = [
                key for key in identity | earlier["identity"] if identity.get(key) != earlier["identity"].get(key)
            ]
            # Mending a policy that failed midway loses nothing: the finished cells are still this run's.
            if (self.path / RESULTS).exists() or (changed != ["policy code"] and any(self.path.glob("cells/cell-*"))):
                raise InputError(f"{self.path} holds the results of a run with other {', '.join(changed)}; {advice}")
        taken = [name for name in (*_OUTPUTS, "figures", "cells") if (self.path / name).exists()]
        if taken and not earlier and not overwrite:
            raise InputError(f"{self.path} already has a {taken[0]} that is not from tlbandit; {advice}")
        for name in (*_OUTPUTS, *(earlier or {}).get("figures", ())):
            if (self.path / name).resolve().is_relative_to(self.path.resolve()):
                (self.path / name).unlink(missing_ok=True)
        write_text(self.path / RECORD, json.dumps(self._record, indent=1))

    def _outcome_path(self, key: str) -> Path:
        self._used.add(path := self.path / "cells" / f"cell-{key}.npz")
        return path

    def load_outcome(self, key: str) -> Outcome | None:
        try:
            return Outcome.load(self._outcome_path(key))
        except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile):
            return None  # absent or damaged: play it again

    def save_outcome(self, key: str, outcome: Outcome) -> None:
        (self.path / "cells").mkdir(exist_ok=True)
        outcome.save(self._outcome_path(key))

    def finish(self, files: dict[str, str], details: dict[str, Any]) -> None:
        """`results.csv` goes last: a folder that has it is complete."""
        figures = [name for name in files if name not in _OUTPUTS]
        write_text(self.path / RECORD, json.dumps(self._record | details | {"figures": figures}, indent=1))
        for name in sorted(files, key=lambda name: name == RESULTS):
            (self.path / name).parent.mkdir(exist_ok=True)
            write_text(self.path / name, files[name])
        for path in {
            *self.path.glob("cells/cell-*.npz"),
            *self.path.glob("cells/.cell-*.partial"),
        } - self._used:
            path.unlink()

    def close(self) -> None:
        self._lock.release()
