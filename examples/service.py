"""A recommendation service. Its workers share one policy, one catalogue and one decision log.

PROMETHEUS_MULTIPROC_DIR=$(mktemp -d) uvicorn service:app --app-dir examples --host 127.0.0.1 --workers 4

It trusts its callers, so put it behind your own authentication. Without that folder, /metrics shows one worker's.
"""

import copy
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Annotated

import prometheus_client as prometheus
from fastapi import Body, Depends, FastAPI, HTTPException, Query, Request, Response
from prometheus_client.multiprocess import MultiProcessCollector, mark_process_dead
from pydantic import BaseModel, Field

from bandits import Bandit, InputError

STALE_SECONDS = 30
IS_MULTIPROCESS = "PROMETHEUS_MULTIPROC_DIR" in os.environ

IMPRESSIONS = prometheus.Counter("bandit_impressions", "Items shown")
CLICKS = prometheus.Counter("bandit_clicks", "Clicks taken, before the store has dropped repeats across workers")
LATENCY = prometheus.Histogram("bandit_decide_seconds", "Time to pick and log a page", buckets=(1e-4, 1e-3, 1e-2, 0.1))
ITEMS = prometheus.Gauge("bandit_items", "Items on offer", multiprocess_mode="livemostrecent")
SYNC_AGE = prometheus.Gauge("bandit_sync_age_seconds", "Since the last sync", multiprocess_mode="livemostrecent")


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[dict]:
    bandit = Bandit.load(os.environ.get("BANDIT_FILE", "policy.bandit"))
    if not all(isinstance(item, str) for item in bandit.items):
        raise InputError("this service takes items from URLs, so their IDs must be text, as an export's are")
    copy.deepcopy(bandit).decide_many(2)  # so that no visitor waits for the compiler
    bandit.log_to(os.environ.get("BANDIT_LOG", "decisions.jsonl"))
    with bandit.share(os.environ.get("BANDIT_STORE", "counts.sqlite")):  # leaving sends the last feedback
        yield {"bandit": bandit}
    if IS_MULTIPROCESS:
        mark_process_dead(os.getpid())


def own_bandit(request: Request) -> Bandit:
    return request.state.bandit


app = FastAPI(lifespan=lifespan)
OwnBandit = Annotated[Bandit, Depends(own_bandit)]
Values = Annotated[dict[str, str | float | bool | list[str | float] | None] | None, Body(embed=True, max_length=100)]


class Click(BaseModel):
    id: str = Field(min_length=1, max_length=2_000)
    item: str


@app.post("/recommend")
def recommend(
    bandit: OwnBandit,
    k: Annotated[int, Query(ge=1, le=50)] = 1,
    seen: Annotated[list[str] | None, Query()] = None,
    visitor: Values = None,
) -> list[dict]:
    try:
        with LATENCY.time():
            decisions = bandit.decide_many(k, exclude=[item for item in seen or () if item in bandit], visitor=visitor)
    except InputError:  # the visitor has seen everything
        return []
    IMPRESSIONS.inc(len(decisions))
    return [{"id": decision.id, "item": decision.item} for decision in decisions]


@app.post("/click", status_code=204)
def click(bandit: OwnBandit, clicked: Click) -> None:
    try:
        CLICKS.inc(bandit.click(clicked.id, clicked.item))
    except InputError as error:
        raise HTTPException(422, str(error)) from error


@app.put("/items/{item:path}", status_code=204)
def put_item(bandit: OwnBandit, item: str, cluster: str | None = None, features: Values = None) -> None:
    try:
        if item in bandit and cluster is not None:
            bandit.move(item, cluster)
        if item not in bandit or features is not None:
            bandit.add(item, cluster, features)
    except InputError as error:
        raise HTTPException(422, str(error)) from error


@app.delete("/items/{item:path}", status_code=204)
def delete_item(bandit: OwnBandit, item: str) -> None:
    bandit.remove(item)


@app.get("/health")
def health(bandit: OwnBandit, response: Response) -> dict:
    """A worker serves well without its store for a while, so only a fault that will not pass fails the check."""
    age, error = bandit.sync_status or (0.0, None)
    if error and not isinstance(error, ConnectionError):
        response.status_code = 503
    state = "failing" if response.status_code == 503 else "stale" if age > STALE_SECONDS else "ok"
    return {"state": state, "faults": list(bandit.health.faults), "worker": os.getpid(), "items": len(bandit.items)}


@app.get("/metrics")
def metrics(bandit: OwnBandit) -> Response:
    ITEMS.set(len(bandit.items))
    SYNC_AGE.set(bandit.sync_status.age if bandit.sync_status else 0.0)
    registry = prometheus.REGISTRY
    if IS_MULTIPROCESS:
        MultiProcessCollector(registry := prometheus.CollectorRegistry())
    return Response(prometheus.generate_latest(registry), media_type=prometheus.CONTENT_TYPE_LATEST)
