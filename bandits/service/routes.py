"""The routes by which a back end uses its bandits. Each makes a call of `Bandit`, in the worker's event loop."""

from collections.abc import Mapping
from typing import Annotated, Any

from fastapi import APIRouter, HTTPException, Path
from fastapi.routing import APIRoute

from tlbandit.errors import InputError

from ..bandit import OMITTED
from ..decision_ids import UnknownKey
from .bodies import (
    LONGEST_ITEM_ID,
    MOST_BODY_BYTES,
    DecideReply,
    DecideRequest,
    ErrorReply,
    ItemRequest,
    RewardReply,
    RewardRequest,
)
from .endpoints import StrictRoute
from .placement import Placement

_REFUSALS = {
    401: "The token is missing or wrong.",
    403: "The service has no token, and a web page may have made the request.",
    404: "There is no bandit of this name.",
    413: f"The body has over {MOST_BODY_BYTES:,} bytes.",
    415: "The body is not marked as JSON.",
    422: "The body does not fit, or the bandit refuses it.",
}
BanditName = Annotated[str, Path(description="The bandit's name, by default its file's stem.")]
ItemInPath = Annotated[
    str, Path(max_length=LONGEST_ITEM_ID, description="The item's ID. Digits are a number if the bandit's IDs are.")
]
_NO_OPTIONS = DecideRequest.model_construct()
_NO_CHANGE = ItemRequest.model_construct()


def operation_id(route: APIRoute) -> str:
    """Return the name that a generated client gives to a route's method, which is that of its function here."""
    return route.name


def bandit_routes(placements: Mapping[str, Placement]) -> APIRouter:
    """Return the routes for the bandits that `placements` will hold by name once the worker has started."""
    responses: dict[int | str, dict[str, Any]] = {
        status: {"model": ErrorReply, "description": meaning} for status, meaning in _REFUSALS.items()
    }
    router = APIRouter(
        prefix="/v1/bandits/{name}",
        route_class=StrictRoute,
        responses=responses,
        tags=["bandits"],
        generate_unique_id_function=operation_id,
    )

    def placement_called(name: str) -> Placement:
        if name not in placements:
            raise HTTPException(404, f"there is no bandit {name!r:.80}; the bandits are {', '.join(placements)}")
        return placements[name]

    @router.post("/decide", response_model=DecideReply)
    async def decide(name: BanditName, body: DecideRequest = _NO_OPTIONS) -> Any:
        """Pick a page of items, and count and log them as shown."""
        placement = placement_called(name)
        among: Any = body.among
        if isinstance(among, dict) and placement.has_integer_ids:
            among = {placement.item_spelt(key): features for key, features in among.items()}
        exclude = body.exclude if "exclude" in body.model_fields_set else OMITTED
        decisions = placement.bandit.decide_many(body.k, among, exclude, body.visitor, body.history)
        return {"decisions": [decision._asdict() for decision in decisions]}

    @router.post("/reward", response_model=RewardReply)
    async def reward(name: BanditName, body: RewardRequest) -> Any:
        """Credit a click or an amount to a decision, at any time and at any worker."""
        placement = placement_called(name)
        try:
            placement.bandit.verify(body.id, body.item)
        except UnknownKey:
            # If the store is down, it may hold the key. `click` then queues the reward until a sync can verify it.
            if "store" not in placement.faults:
                raise
        return {"counted": placement.bandit.click(body.id, body.item, body.reward)}

    @router.put("/items/{item:path}", status_code=204)
    async def put_item(name: BanditName, item: ItemInPath, body: ItemRequest = _NO_CHANGE) -> None:
        """Put an item on offer, or change the cluster or the features of one that is. It keeps its counts."""
        placement = placement_called(name)
        bandit = placement.bandit
        item_id = placement.item_spelt(_checked_item_id(item))
        if item_id in bandit and body.cluster is not None:
            bandit.move(item_id, body.cluster)
        # Call `add` even for an item on offer, in case another worker has just removed it.
        bandit.add(item_id, body.cluster, body.features)

    @router.delete("/items/{item:path}", status_code=204)
    async def delete_item(name: BanditName, item: ItemInPath) -> None:
        """Take an item off offer, and forget its counts. An item that is not on offer is no error."""
        placement = placement_called(name)
        placement.bandit.remove(placement.item_spelt(_checked_item_id(item)))

    return router


def _checked_item_id(item: str) -> str:
    if not 0 < len(item) <= LONGEST_ITEM_ID:
        raise InputError(f"an item's ID has from 1 to {LONGEST_ITEM_ID} characters")
    return item
