"""The settings of a run, merged from flags, keyword arguments and an experiment file, and then validated."""

import tomllib
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal

import pandas as pd
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from tlbandit.errors import InputError, suggest

from .datasets.download import RELEASES
from .datasets.loading import Loader
from .io.files import read_text
from .schema.events import Needs
from .schema.streams import Events
from .worlds.world import World

# The settings that name input files.
FILE_KEYS = ("data", "items", "text", "vectors", "users")
# The settings that say how those files are read.
READING_KEYS = (
    "columns",
    "ignore",
    "encoding",
    "impression_event",
    "reward_event",
    "join_window",
    "anonymous",
    "reward",
)
# The settings that say where a run executes and what it writes. They never change a result.
HOW_KEYS = ("trace", "jobs", "dask", "out", "overwrite", "experiment")
# The settings that can change which data is loaded, and so its fingerprint.
_DATA_SELECTION_KEYS = (*FILE_KEYS, *READING_KEYS, "protocol", "windows", "segments", "attributes")


def _reject_bool(value: Any) -> Any:
    """Return `value` unchanged, but raise `InputError` for True and False, which pydantic would read as 1 and 0."""
    if isinstance(value, bool):
        raise InputError("should be a number")
    return value


def _as_list(value: Any) -> list[Any]:
    """Return a list or tuple as a list, and any other value as a list of one."""
    return list(value) if isinstance(value, list | tuple) else [value]


def _as_source(value: Any) -> Any:
    """Return `value` as a data source: a path, a list of two or more paths, a DataFrame or a `World`.

    A list of one path becomes that path. Any other kind of value raises `InputError`.
    """
    if isinstance(value, list | tuple) and value and all(isinstance(entry, str | Path) for entry in value):
        return list(value) if len(value) > 1 else value[0]
    if not isinstance(value, str | Path | pd.DataFrame | World):
        raise InputError("should be a path, a list of paths or a DataFrame")
    return value


def _int_as_text(value: Any) -> Any:
    """Return an integer, such as a column's number or a user ID, as text. Return any other value unchanged."""
    return str(value) if type(value) is int else value


Whole = Annotated[int, BeforeValidator(_reject_bool)]
Number = Annotated[float, BeforeValidator(_reject_bool), Field(allow_inf_nan=False)]
Name = Annotated[str, BeforeValidator(_int_as_text)]
Names = Annotated[list[Name], BeforeValidator(_as_list)]
Input = Annotated[Any, BeforeValidator(_as_source)]


class Settings(BaseModel):
    """The validated, immutable settings of one run. The docstring of `replay.run` describes each field.

    A field is None if it was not given and either does not apply or has a default that is decided later.
    """

    model_config = ConfigDict(extra="forbid", frozen=True)

    data: Input = None
    items: Input = None
    text: Input = None
    vectors: Input = None
    users: Input = None
    fingerprint: str | None = None
    columns: dict[str, Name] = {}
    ignore: Names | None = None
    encoding: str | None = None
    impression_event: Names | None = None
    reward_event: Names | None = None
    join_window: str | Number | None = None
    anonymous: Names | None = None
    reward: Name | None = Field(None, min_length=1)
    protocol: str | None = None
    policies: Annotated[list[Any], BeforeValidator(_as_list), Field(min_length=1)] | None = None
    clusters: Annotated[list[Any], BeforeValidator(_as_list), Field(min_length=1)] | None = None
    min_rating: Number | None = None
    half_life: Number | None = Field(None, ge=1)
    windows: Whole = Field(1, ge=1, le=1_000)
    segments: str | None = Field(None, min_length=1)
    attributes: Names | None = None
    features: Names | None = None
    slate: Whole | None = Field(None, ge=1, le=1_000)
    batch: Whole = Field(1, ge=1, le=10**7)
    delay: Whole | None = Field(None, ge=0, le=10**7)
    start: Literal["warm", "cold"] | None = None
    assume_unconfounded: bool = False
    trace: Annotated[list[Annotated[Whole, Field(ge=0)]], BeforeValidator(_as_list)] | None = None
    known: Whole = Field(0, ge=0)
    rounds: Whole | None = Field(None, ge=1, le=10**9)
    replicates: Whole = Field(100, ge=1, le=100_000)
    seed: Whole = Field(0, ge=0, lt=2**32)
    jobs: Whole | None = Field(None, ge=-1, le=1_024)
    dask: str | None = None
    out: Path | None = None
    overwrite: bool = False
    experiment: Path | None = None  # The TOML file that other settings were read from, if any.

    def loader(self, needs: Needs, **loader_options: Any) -> Loader:
        """Return a `Loader` that reads tables as these settings say.

        `needs` is what the command requires of the data. The loader gets a copy, with the settings' own requirements
        added. `loader_options` are passed on to `Loader`.
        """
        events = Events(self.impression_event or (), self.reward_event or (), self.join_window)
        needs = replace(needs, events=events, anonymous=self.anonymous, ratings=self.min_rating is not None)
        columns = {role.strip().lower(): name for role, name in self.columns.items()}
        if "candidates" in columns:
            needs.attributes = [*needs.attributes, columns["candidates"]]
        if self.reward is not None:
            if columns.keys() & {"click", "reward"}:
                raise InputError("--reward names the column of rewards, so leave out --column click= or reward=")
            columns["reward"] = self.reward
            needs.reward = self.reward
        return Loader(columns, self.encoding, self.ignore or (), needs, **loader_options)


def resolve(given: dict[str, Any]) -> Settings:
    """Return validated `Settings` from the `given` values and the TOML file, if any, that `given["experiment"]` names.

    Given values override the file's, and a value of None counts as not given. An unknown or invalid setting raises
    `InputError`.
    """
    given = {key: value for key, value in given.items() if value is not None}
    from_file = _read_experiment(Path(given["experiment"])) if "experiment" in given else {}
    if any(key in given for key in _DATA_SELECTION_KEYS):
        # The user asked for other data, or other columns of it, so the file's fingerprint no longer applies.
        from_file.pop("fingerprint", None)
    return _validate(from_file | given, error_prefix="")


def _read_experiment(path: Path) -> dict[str, Any]:
    """Return the settings in a TOML experiment file, checked, and with relative paths taken from the file's folder."""
    if not path.is_file():
        raise InputError(f"{path}: no such file")
    try:
        values = tomllib.loads(read_text(path))
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path} is not valid TOML: {error}") from error
    settings = _validate(values, error_prefix=f"{path}: ")
    for policy in settings.policies or ():
        names = policy.values() if isinstance(policy, dict) else [policy]
        if not all(isinstance(name, str) for name in names):
            raise InputError(f"{path}: policies must be names in quotes, not {policy!r}")

    for key in values.keys() & {*FILE_KEYS, "out"}:
        if isinstance(values[key], str):
            values[key] = _path_from(path.parent, key, values[key])
        else:
            values[key] = [_path_from(path.parent, key, name) for name in values[key]]
    return values


def _path_from(folder: Path, key: str, name: str) -> str:
    """Return the path that `name`, a value of the setting `key`, refers to in an experiment file in `folder`.

    For `data`, the name of a known data set or a synthetic world is returned unchanged, unless such a path exists.
    """
    path = folder / Path(name).expanduser()
    is_built_in = name.partition(":")[0] in (*RELEASES, "world")
    if key == "data" and not path.exists() and is_built_in:
        return name
    return str(path)


def _validate(values: dict[str, Any], error_prefix: str) -> Settings:
    """Return `values` as `Settings`, or raise an `InputError` that gives `error_prefix` and then the first fault."""
    try:
        settings = Settings(**values)
    except ValidationError as error:
        fault = error.errors()[0]
        key = str(fault["loc"][0])
        if fault["type"] == "extra_forbidden":
            hint = suggest(key, Settings.model_fields, "settings")
            raise InputError(f"{error_prefix}unknown setting {key!r}; {hint}") from None
        problem = fault["msg"].removeprefix("Value error, ").removeprefix("Input ")
        raise InputError(f"{error_prefix}{key} = {fault['input']!r}: {problem}") from None
    if settings.jobs == 0:
        raise InputError(f"{error_prefix}jobs = 0: should be 1 or more, or -1 for all cores")
    return settings
