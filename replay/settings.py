"""The settings of a run, merged from flags, keyword arguments and an experiment file, and then validated."""

import tomllib
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal

import pandas as pd
import pyarrow as pa
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from tlbandit.errors import InputError, suggest

from .datasets.download import RELEASES
from .datasets.loading import Loader
from .io.files import read_text
from .io.typed import ArrowStream
from .schema.needs import Needs
from .schema.schema import AMOUNT, REWARD_ROLES, Role, settings_of
from .schema.streams import Events
from .worlds.world import World

# The settings that name input files.
FILE_KEYS = ("data", "items", "text", "vectors", "users", "history")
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
    "variant",
    "label",
)
# The settings that say where a run executes and what it writes. They never change a result.
HOW_KEYS = ("trace", "jobs", "dask", "out", "overwrite", "experiment", "schema_file")
# The settings that can change which data is loaded, and so its fingerprint.
_DATA_SELECTION_KEYS = (*FILE_KEYS, *READING_KEYS, "protocol", "windows", "segments", "attributes")
_MAX_VALUE_SHOWN = 200


def _reject_bool(value: Any) -> Any:
    """Return `value` unchanged, but raise `InputError` for True and False, which pydantic would read as 1 and 0."""
    if isinstance(value, bool):
        raise InputError("should be a number")
    return value


def _as_list(value: Any) -> list[Any]:
    """Return a list or tuple as a list, and any other value as a list of one."""
    return list(value) if isinstance(value, list | tuple) else [value]


def _as_source(value: Any) -> Any:
    """Return `value` as a data source: a path, a list of two or more paths, a table in memory or a `World`.

    A list of one path becomes that path. Any other kind of value raises `InputError`.
    """
    if isinstance(value, list | tuple) and value and all(isinstance(entry, str | Path) for entry in value):
        return list(value) if len(value) > 1 else value[0]
    if isinstance(value, str | Path | pd.DataFrame | World):
        return value
    if not isinstance(value, ArrowStream):
        hint = "".join(f"; call its {name}() first" for name in ("collect", "to_table") if hasattr(value, name))
        raise InputError(f"should be a path, a list of paths, a DataFrame or a table that speaks Arrow{hint}")
    return pa.table(value)  # A stream can be read only once.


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
    history: Input = None
    fingerprint: str | None = None
    columns: dict[str, Name | list[Name]] = {}
    ignore: Names | None = None
    encoding: str | None = None
    impression_event: Names | None = None
    reward_event: Names | None = None
    join_window: str | Number | None = None
    anonymous: Names | None = None
    reward: Name | None = Field(None, min_length=1)
    label: Name | None = Field(None, min_length=1)
    variant: Name | None = Field(None, min_length=1)
    control: Annotated[str, BeforeValidator(str)] | None = Field(None, min_length=1)
    split: str | list[Number] | dict[Name, Number] | None = None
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
    stop_early: bool | None = None
    seed: Whole = Field(0, ge=0, lt=2**32)
    jobs: Whole | None = Field(None, ge=-1, le=1_024)
    dask: str | None = None
    out: Path | None = None
    overwrite: bool = False
    experiment: Path | None = None  # The TOML file that other settings were read from, if any.
    schema_file: Path | None = Field(None, alias="schema")  # The file that `columns` were completed from, if any.

    def loader(self, needs: Needs, **loader_options: Any) -> Loader:
        """Return a `Loader` that reads tables as these settings say.

        `needs` is what the command requires of the data. The loader gets a copy, with the settings' own requirements
        added. `loader_options` are passed on to `Loader`.
        """
        events = Events(self.impression_event or (), self.reward_event or (), self.join_window)
        has_ratings = self.min_rating is not None and self.history is None
        test = replace(needs.test, control=self.control, split=self.split)
        needs = replace(needs, events=events, anonymous=self.anonymous, ratings=has_ratings, test=test)
        columns = {role.strip().lower(): name for role, name in self.columns.items()}
        if self.variant is not None:
            columns[Role.VARIANT.value] = self.variant
        needs.label = self.label or next(iter(_as_list(columns.pop("label", []))), None)
        if self.reward is not None:
            if columns.keys() & set(REWARD_ROLES):
                raise InputError("--reward names the column of rewards, so leave out --column click= or reward=")
            columns[AMOUNT] = self.reward
        if columns.get(AMOUNT):
            needs.reward = _as_list(columns[AMOUNT])[0]
        return Loader(columns, self.encoding, self.ignore or (), needs, **loader_options)


def resolve(given: dict[str, Any]) -> Settings:
    """Return validated `Settings` from the `given` values and the TOML file, if any, that `given["experiment"]` names.

    A `schema` completes the columns and events that they name.

    Given values override the files', and a value of None counts as not given. An unknown or invalid setting raises
    `InputError`.
    """
    given = {key: value for key, value in given.items() if value is not None}
    from_file = _read_experiment(Path(given["experiment"])) if "experiment" in given else {}
    if "schema" in given:  # It replaces the columns of an experiment file, which an earlier schema may have given.
        from_file.pop("columns", None)
    if any(key in given for key in (*_DATA_SELECTION_KEYS, "schema")):
        # The user asked for other data, or other columns of it, so the file's fingerprint no longer applies.
        from_file.pop("fingerprint", None)
    return _validate(_with_schema(from_file | given), error_prefix="")


def _with_schema(values: dict[str, Any]) -> dict[str, Any]:
    """Return the settings `values` with what their `schema`, a file or a mapping, says about columns and events."""
    schema = values.pop("schema", None)
    if schema is None:
        return values
    _validate(values, error_prefix="")
    if isinstance(schema, Mapping):
        return settings_of(schema, "the schema", values)
    if not isinstance(schema, str | Path):
        raise InputError(f"schema = {schema!r:.60}: should be the path of a schema.toml, or a dict of roles by column")
    return settings_of(_read_toml(Path(schema)), str(schema), values) | {"schema": schema}


def _read_toml(path: Path) -> dict[str, Any]:
    """Return the content of a TOML file."""
    if not path.is_file():
        raise InputError(f"{path}: no such file")
    try:
        return tomllib.loads(read_text(path))
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path} is not valid TOML: {error}") from error


def _read_experiment(path: Path) -> dict[str, Any]:
    """Return the settings in a TOML experiment file, checked, and with relative paths taken from the file's folder."""
    values = _read_toml(path)
    settings = _validate(values, error_prefix=f"{path}: ")
    for policy in settings.policies or ():
        names = policy.values() if isinstance(policy, dict) else [policy]
        if not all(isinstance(name, str) for name in names):
            raise InputError(f"{path}: policies must be names in quotes, not {policy!r}")

    for key in values.keys() & {*FILE_KEYS, "out", "schema"}:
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
            hint = suggest(key, [field.alias or name for name, field in Settings.model_fields.items()], "settings")
            raise InputError(f"{error_prefix}unknown setting {key!r}; {hint}") from None
        problem = fault["msg"].removeprefix("Value error, ").removeprefix("Input ")
        shown = repr(fault["input"]).partition("\n")[0][:_MAX_VALUE_SHOWN]
        raise InputError(f"{error_prefix}{key} = {shown}: {problem}") from None
    if settings.jobs == 0:
        raise InputError(f"{error_prefix}jobs = 0: should be 1 or more, or -1 for all cores")
    return settings
