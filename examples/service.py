"""A recommendation service. Its workers share one policy and one decision log.

uvicorn service:app --app-dir examples --host 127.0.0.1 --workers 4
"""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Annotated

from fastapi import FastAPI, HTTPException, Query, Request
from pydantic import BaseModel, Field

from bandits import Bandit


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[dict]:
    bandit = Bandit.load(os.environ.get("BANDIT_FILE", "policy.bandit"))
    bandit.log_to(os.environ.get("BANDIT_LOG", "decisions.jsonl"))
    with bandit.share(os.environ.get("BANDIT_STORE", "counts.sqlite")):  # leaving sends the last feedback
        yield {"bandit": bandit}


app = FastAPI(lifespan=lifespan)


class Click(BaseModel):
    id: str = Field(min_length=1, max_length=200)
    item: str


@app.post("/recommend")
def recommend(
    request: Request, k: Annotated[int, Query(ge=1, le=50)] = 1, seen: Annotated[list[str] | None, Query()] = None
) -> list[dict]:
    bandit = request.state.bandit
    try:
        decisions = bandit.decide_many(k, exclude=[item for item in seen or () if item in bandit])
    except ValueError:  # the visitor has seen everything
        return []
    return [{"id": decision.id, "item": decision.item} for decision in decisions]


@app.post("/click", status_code=204)
def click(request: Request, clicked: Click) -> None:
    if clicked.item not in request.state.bandit:
        raise HTTPException(404, "unknown item")
    request.state.bandit.click(clicked.id, clicked.item)
