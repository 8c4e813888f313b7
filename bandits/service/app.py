"""The ASGI application of one worker."""

import asyncio
import gc
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from typing import Any

from fastapi import FastAPI, Response
from fastapi.responses import HTMLResponse, PlainTextResponse
from prometheus_client import CONTENT_TYPE_LATEST
from starlette.types import ASGIApp

from .bodies import HealthReply
from .endpoints import DirectDispatch
from .guard import Guard
from .heartbeats import Heartbeats
from .placement import Placement
from .reporter import Reporter
from .routes import bandit_routes, operation_id
from .settings import ServiceSettings
from .status import BanditStatus, render_metrics, render_page

_HEARTBEAT_SECONDS = 0.5
_PAGE_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; img-src data:; style-src 'unsafe-inline'; frame-ancestors 'none'",
    "Cache-Control": "no-store",
}


def create_app(settings: ServiceSettings) -> ASGIApp:
    """Return a worker's application. It takes requests once its bandits are loaded and their kernels compiled."""
    # Imported libraries hold many objects that are never freed. Hide those from the garbage collector, whose full scans
    # would otherwise pause requests.
    gc.freeze()
    placements: dict[str, Placement] = {}
    heartbeats = Heartbeats(settings.heartbeat_dir)
    reporter = Reporter(settings.policies)

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        placements.update((name, Placement(name, settings)) for name in settings.files)
        is_stopping = asyncio.Event()

        async def write_heartbeat() -> None:
            heartbeats.write(placements.values())

        async def follow_files() -> None:
            for placement in placements.values():
                await placement.follow_file()

        async def repeat(step: Callable[[], Awaitable[None]]) -> None:
            while not is_stopping.is_set():
                await step()
                with suppress(TimeoutError):
                    await asyncio.wait_for(is_stopping.wait(), _HEARTBEAT_SECONDS)

        tasks = asyncio.gather(repeat(write_heartbeat), repeat(follow_files), return_exceptions=True)
        yield
        is_stopping.set()
        await tasks
        for placement in placements.values():
            placement.close()
        heartbeats.close()
        reporter.close()

    app = FastAPI(
        title="tlbandit",
        version="1",
        summary="Picks items for a page, and learns from their rewards.",
        lifespan=lifespan,
        docs_url=None,  # FastAPI's pages load scripts from other sites.
        redoc_url=None,
        redirect_slashes=False,
        generate_unique_id_function=operation_id,
    )
    routes = bandit_routes(placements).routes
    app.router.routes += routes

    async def statuses(in_full: bool) -> list[BanditStatus]:
        summaries = [await reporter.summary_of(placement, in_full) for placement in placements.values()]
        states = heartbeats.states(placements.values())
        return [BanditStatus.of(*pair, states) for pair in zip(placements.values(), summaries, strict=True)]

    failure_responses: dict[int | str, dict[str, Any]] = {
        503: {"model": HealthReply, "description": "The store refuses it."}
    }

    @app.get("/health", tags=["status"], responses=failure_responses, openapi_extra={"security": []})
    async def health(response: Response) -> HealthReply:
        """Say whether the service is well. It serves through any fault, so only one that will not pass gives a 503."""
        states = heartbeats.states(placements.values())
        faults = sorted({kind for state in states for kind in state.faults})
        workers = len({state.worker for state in states})
        if any(state.is_failing for state in states):
            response.status_code = 503
            return HealthReply(state="failing", faults=faults, workers=workers)
        return HealthReply(state="degraded" if faults else "ok", faults=faults, workers=workers)

    @app.get("/metrics", tags=["status"], response_class=PlainTextResponse)
    async def metrics() -> Response:
        """Return the status page's counts for Prometheus."""
        return Response(render_metrics(await statuses(in_full=False)), media_type=CONTENT_TYPE_LATEST)

    @app.get("/", tags=["status"], response_class=HTMLResponse)
    async def status_page() -> Response:
        """Return the status page. A browser gives the token as the password."""
        return HTMLResponse(render_page(await statuses(in_full=True)), headers=_PAGE_HEADERS)

    description = app.openapi()  # FastAPI keeps this dict, and serves it.
    description["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
    description["security"] = [{"token": []}] if settings.token else []
    return Guard(DirectDispatch(app, routes, settings.files), settings.token)
