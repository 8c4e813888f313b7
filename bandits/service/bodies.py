"""The bodies of the service's requests and replies, with their limits. No type is recursive, which bounds nesting."""

from typing import Annotated, Any, Literal, TypeVar

import orjson
from pydantic import BaseModel, ConfigDict, Field, ValidationError, with_config
from typing_extensions import TypedDict

from tlbandit.errors import InputError

from ..checks import MOST_CANDIDATE_COLUMNS
from ..decision_ids import LONGEST_ID

MOST_BODY_BYTES = 1_000_000
LONGEST_PAGE = 100
LONGEST_LIST = 10_000
LONGEST_ITEM_ID = 500
LONGEST_TEXT = 5_000
MOST_ATTRIBUTES = 200
LONGEST_VECTOR = 4_096
_LONGEST_SHOWN_NAME = 80  # An error message cuts a field's name to this many characters.
_QUOTED_CHARACTERS = 20  # It quotes this many characters on each side of a syntax error.

_IN_ORDER = Field(union_mode="left_to_right")
Integer = Annotated[int, Field(ge=-(2**63), lt=2**64)]
Key = Annotated[str, Field(max_length=LONGEST_ITEM_ID)]
Id = Annotated[Annotated[Key, Field(min_length=1)] | Integer, _IN_ORDER]
Ids = Annotated[list[Id], Field(max_length=LONGEST_LIST, fail_fast=True)]
Scalar = Annotated[Integer | float | Annotated[str, Field(max_length=LONGEST_TEXT)] | bool | None, _IN_ORDER]
Flat = Annotated[Scalar | Annotated[list[Scalar], Field(max_length=LONGEST_VECTOR, fail_fast=True)], _IN_ORDER]
Value = Annotated[Flat | Annotated[dict[Key, Flat], Field(max_length=MOST_ATTRIBUTES)], _IN_ORDER]
Attributes = Annotated[dict[Key, Value], Field(max_length=MOST_ATTRIBUTES)]
# Each failed member of a union costs time, so the likeliest type of a candidate's feature comes first.
Feature = Annotated[float | Flat, _IN_ORDER]
CandidateFeatures = Annotated[dict[Key, Feature], Field(max_length=MOST_CANDIDATE_COLUMNS)]


@with_config(ConfigDict(extra="allow", strict=True, allow_inf_nan=False))
class Candidate(TypedDict, extra_items=Feature):  # type: ignore[call-arg]
    """An item with whatever is known of it for this request, such as its `score`."""

    item: Id


Among = Annotated[
    Annotated[list[Candidate], Field(max_length=LONGEST_LIST, fail_fast=True)]
    | Ids
    | Annotated[dict[Key, Annotated[CandidateFeatures | float | None, _IN_ORDER]], Field(max_length=LONGEST_LIST)],
    _IN_ORDER,
]


class Body(BaseModel):
    """A request's body, in which an unknown field or a value of another type is an error."""

    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)


class DecideRequest(Body):
    """A request for one page."""

    k: int = Field(1, ge=1, le=LONGEST_PAGE, description="How many distinct items the page should have.")
    visitor: Attributes | None = Field(None, description="The visitor's attributes. A holdout needs their `user`.")
    among: Among | None = Field(
        None,
        description="The candidates: a list of IDs, a list of records with an `item` and features such as `score`, or "
        "an object from each ID to a number, which is its score, or to an object of its features.",
    )
    exclude: Ids | None = Field(None, description="Items that must not be picked.")
    history: Ids | None = Field(None, description="The items that this visitor chose before, oldest first.")


class RewardRequest(Body):
    """A report of what one decision has earned in all. A repeat counts once."""

    id: str = Field(min_length=1, max_length=LONGEST_ID, description="The decision's ID.")
    item: Id = Field(description="The decision's item.")
    reward: float | None = Field(
        None, ge=0, description="From 0 to 1, and by default 1. If the bandit takes amounts: any, and by default 0."
    )


class ItemRequest(Body):
    """An item's place in the catalogue. What is left out stays as it is."""

    cluster: Id | None = Field(None, description="Its cluster. A new item needs one if the bandit has clusters.")
    features: Attributes | None = Field(None, description="Its features, which replace any earlier ones.")


class Decision(BaseModel):
    """One item of a page."""

    id: str = Field(description="Opaque, URL-safe text to send back with a reward.")
    time: str
    item: int | str
    position: int = Field(description="Its place on the page, from 1.")
    propensity: float = Field(description="Its probability of being picked, given the items above it.")
    exact: bool = Field(description="False if the propensity was estimated by sampling.")
    variant: Literal["control", "bandit"] | None = Field(description="The user's variant, if there is a holdout.")


class DecideReply(BaseModel):
    """A page, in the order in which to show it. It is shorter than `k` if too few items were eligible."""

    decisions: list[Decision]


class RewardReply(BaseModel):
    """What became of a reward."""

    counted: bool = Field(description="False if this worker knows that the decision has earned as much already.")


class HealthReply(BaseModel):
    """Whether the service is well."""

    state: Literal["ok", "degraded", "failing"]
    faults: list[str] = Field(description="The kinds of fault that any worker has: store, log, cache or file.")
    workers: int


class ErrorReply(BaseModel):
    """Why a request was refused."""

    detail: str


AnyBody = TypeVar("AnyBody", bound=Body)


def parse_body(model: type[AnyBody], text: bytes) -> AnyBody:
    """Return the body that this JSON holds, where no text at all counts as an empty object.

    Raises:
        InputError: If it does not fit the `model`. The message names the field and says why.
    """
    try:
        return model.model_validate(orjson.loads(text or b"{}"))
    except orjson.JSONDecodeError as error:
        nearby = error.doc[max(error.pos - _QUOTED_CHARACTERS, 0) : error.pos + _QUOTED_CHARACTERS]
        raise InputError(f"the body is not valid JSON near {nearby!r}: {error}") from None
    except ValidationError as error:
        faults = error.errors(include_url=False, include_input=False)
        raise InputError(_describe(model, max(faults, key=_specificity))) from None


def _specificity(fault: Any) -> tuple[bool, bool, int, list[str]]:
    """Return a sort key for validation errors: an unknown field ranks highest, then the closest member of a union."""
    steps = [step.zfill(len(str(LONGEST_LIST))) for step in _error_path(fault)]
    return fault["type"] == "extra_forbidden", not fault["type"].endswith("_type"), len(steps), steps


def _error_path(fault: Any) -> list[str]:
    """Return the keys and indices that lead to a validation error, without pydantic's names for a union's members."""
    first, *rest = fault["loc"] or [""]
    kinds = ("list[", "dict[", "union[", "nullable[", "constrained-")
    steps = [
        step for step in map(str, rest) if not step.startswith(kinds) and step not in ("int", "float", "str", "bool")
    ]
    return [str(first), *steps]


def _describe(model: type[Body], fault: Any) -> str:
    path = ".".join(step[:_LONGEST_SHOWN_NAME] for step in _error_path(fault))
    if fault["type"] == "extra_forbidden":
        return f"unknown field {path!r}; the fields are {', '.join(model.model_fields)}"
    if not fault["loc"]:
        return "the body must be a JSON object"
    if fault["type"].endswith("_type") and len(fault["loc"]) > 1:
        field = fault["loc"][0]
        meaning = model.model_fields[field].description
        return f"{path}: this kind of value is not allowed here, or is nested too deeply. About {field!r}: {meaning}"
    return f"{path}: {fault['msg']}"
