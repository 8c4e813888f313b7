"""What a run is asked to do, from flags, keyword arguments and experiment files."""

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

FILE_KEYS = ("data", "items", "text", "vectors", "users")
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
HOW_KEYS = ("trace", "jobs", "dask", "out", "overwrite", "experiment")  # these never change a result


def _not_a_flag(value: Any) -> Any:
    if isinstance(value, bool):
        raise InputError("should be a number")
    return value


def _listed(value: Any) -> Any:
    return list(value) if isinstance(value, list | tuple) else [value]


def _source(value: Any) -> Any:
    if isinstance(value, list | tuple) and value and all(isinstance(own, str | Path) for own in value):
        return list(value) if len(value) > 1 else value[0]
    if not isinstance(value, str | Path | pd.DataFrame | World):
        raise InputError("should be a path, a list of paths or a DataFrame")
    return value


def _spelt(value: Any) -> Any:
    return str(value) if type(value) is int else value


Whole = Annotated[int, BeforeValidator(_not_a_flag)]
Number = Annotated[float, BeforeValidator(_not_a_flag), Field(allow_inf_nan=False)]
Name = Annotated[str, BeforeValidator(_spelt)]
Names = Annotated[list[Name], BeforeValidator(_listed)]
Input = Annotated[Any, BeforeValidator(_source)]


class Settings(BaseModel):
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
    policies: Annotated[list[Any], BeforeValidator(_listed), Field(min_length=1)] | None = None
    clusters: Annotated[list[Any], BeforeValidator(_listed), Field(min_length=1)] | None = None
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
    trace: Annotated[list[Annotated[Whole, Field(ge=0)]], BeforeValidator(_listed)] | None = None
    known: Whole = Field(0, ge=0)
    rounds: Whole | None = Field(None, ge=1, le=10**9)
    replicates: Whole = Field(100, ge=1, le=100_000)
    seed: Whole = Field(0, ge=0, lt=2**32)
    jobs: Whole | None = Field(None, ge=-1, le=1_024)
    dask: str | None = None
    out: Path | None = None
    overwrite: bool = False
    experiment: Path | None = None  # the file that the others came from

    def loader(self, needs: Needs, **how: Any) -> Loader:
        """For a command that has these `needs` of the data."""
        events = Events(self.impression_event or (), self.reward_event or (), self.join_window)
        needs = replace(needs, events=events, anonymous=self.anonymous, ratings=self.min_rating is not None)
        columns = {role.strip().lower(): name for role, name in self.columns.items()}
        if "candidates" in columns:
            needs.attributes = [*needs.attributes, columns["candidates"]]
        if self.reward is not None:
            if columns.keys() & {"click", "reward"}:
                raise InputError("--reward names the column of rewards, so leave out --column click= or reward=")
            columns["reward"], needs.reward = self.reward, self.reward
        return Loader(columns, self.encoding, self.ignore or (), needs, **how)


def resolve(given: dict[str, Any]) -> Settings:
    """Settings that are given override those of the file under `experiment`. None is not given."""
    given = {key: value for key, value in given.items() if value is not None}
    stored = _read_experiment(Path(given["experiment"])) if "experiment" in given else {}
    if not given.keys().isdisjoint((*FILE_KEYS, *READING_KEYS, "protocol", "windows", "segments", "attributes")):
        stored.pop("fingerprint", None)  # other data, or other columns of it, were asked for on purpose
    return _validate(stored | given, "")


def _read_experiment(path: Path) -> dict[str, Any]:
    if not path.is_file():
        raise InputError(f"{path}: no such file")
    try:
        stored = tomllib.loads(read_text(path))
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path} is not valid TOML: {error}") from error
    for policy in _validate(stored, f"{path}: ").policies or ():
        if not all(isinstance(own, str) for own in (policy.values() if isinstance(policy, dict) else [policy])):
            raise InputError(f"{path}: policies must be names in quotes, not {policy!r}")

    def beside(key: str, name: str) -> str:
        full = path.parent / Path(name).expanduser()
        return (
            name
            if key == "data" and not full.exists() and name.partition(":")[0] in (*RELEASES, "world")
            else str(full)
        )

    for key in stored.keys() & {*FILE_KEYS, "out"}:
        stored[key] = (
            beside(key, stored[key]) if isinstance(stored[key], str) else [beside(key, own) for own in stored[key]]
        )
    return stored


def _validate(values: dict[str, Any], where: str) -> Settings:
    try:
        settings = Settings(**values)
    except ValidationError as error:
        fault = error.errors()[0]
        key = str(fault["loc"][0])
        if fault["type"] == "extra_forbidden":
            hint = suggest(key, Settings.model_fields, "settings")
            raise InputError(f"{where}unknown setting {key!r}; {hint}") from None
        problem = fault["msg"].removeprefix("Value error, ").removeprefix("Input ")
        raise InputError(f"{where}{key} = {fault['input']!r}: {problem}") from None
    if settings.jobs == 0:
        raise InputError(f"{where}jobs = 0: should be 1 or more, or -1 for all cores")
    return settings
