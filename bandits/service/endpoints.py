"""Handles the HTTP requests for decisions, rewards and items directly through ASGI, the interface that uvicorn calls.

FastAPI still generates these routes' OpenAPI description. Its own handler and middleware are bypassed, because they
would accept a body of any size, parse it loosely, and add to the time of every request.
"""

from collections.abc import Callable, Coroutine, Iterable
from typing import Any, get_type_hints

from fastapi import HTTPException
from fastapi.routing import APIRoute
from pydantic_core import to_json
from starlette.types import ASGIApp, Receive, Scope, Send

from tlbandit.errors import InputError

from .bodies import MOST_BODY_BYTES, parse_body

_JSON = b"application/json"
_TOO_LARGE = f"a body may have at most {MOST_BODY_BYTES:,} bytes"


class Endpoint:
    """An ASGI application that calls a route's function with the path's parameters and the strictly parsed body."""

    def __init__(self, function: Callable[..., Coroutine[Any, Any, Any]]) -> None:
        self._function = function
        self._body_model = get_type_hints(function).get("body")

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        arguments = dict(scope["path_params"])
        try:
            if self._body_model:
                arguments["body"] = parse_body(self._body_model, await _read_body(scope, receive))
            reply = await self._function(**arguments)
            status = 204 if reply is None else 200
        except (InputError, KeyError) as error:
            status = 422
            reply = {"detail": str(error.args[0])}
        except HTTPException as error:
            status = error.status_code
            reply = {"detail": error.detail}
        await _send_json(send, status, reply)


class StrictRoute(APIRoute):
    """A route that FastAPI describes and matches, and that an `Endpoint` handles."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.app = Endpoint(self.endpoint)


class DirectDispatch:
    """ASGI middleware that finds a bandit's fixed paths in a dict, and passes all other requests on to FastAPI."""

    def __init__(self, app: ASGIApp, routes: Iterable[Any], bandit_names: Iterable[str]) -> None:
        self._app = app
        fixed_routes = [route for route in routes if list(route.param_convertors) == ["name"]]
        self._targets = {
            (method, route.path.format(name=name)): (route.app, {"name": name})
            for name in bandit_names
            for route in fixed_routes
            for method in route.methods
        }

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app = self._app
        if scope["type"] == "http" and (target := self._targets.get((scope["method"], scope["path"]))):
            app, scope["path_params"] = target
        await app(scope, receive, send)


async def _read_body(scope: Scope, receive: Receive) -> bytes:
    """Return a request's body. Raise `HTTPException` if it is too large, is cut short, or is not marked as JSON."""
    headers = dict(scope["headers"])
    if int(headers.get(b"content-length", 0)) > MOST_BODY_BYTES:
        raise HTTPException(413, _TOO_LARGE)
    body = b""
    has_more = True
    while has_more:
        message = await receive()
        if message["type"] == "http.disconnect":
            raise HTTPException(400, "the body was cut short")
        body += message.get("body", b"")
        if len(body) > MOST_BODY_BYTES:
            raise HTTPException(413, _TOO_LARGE)
        has_more = message.get("more_body", False)
    media_type = headers.get(b"content-type", b"").partition(b";")[0]
    if body and media_type.strip().lower() != _JSON:
        raise HTTPException(415, f"a body needs the header 'Content-Type: {_JSON.decode()}'")
    return body


async def _send_json(send: Send, status: int, reply: Any) -> None:
    """Send a response whose body is the `reply` in JSON, or that has no body if the `reply` is None."""
    body = b""
    headers = []
    if reply is not None:
        body = to_json(reply, fallback=int)  # The fallback is for NumPy's integers.
        headers = [(b"content-length", b"%d" % len(body)), (b"content-type", _JSON)]
    await send({"type": "http.response.start", "status": status, "headers": headers})
    await send({"type": "http.response.body", "body": body})
