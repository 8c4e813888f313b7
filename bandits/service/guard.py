"""Decides who may call the service, before any route sees the request."""

import base64
import binascii
import hmac
import re
from functools import lru_cache

from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from .settings import TOKEN_VARIABLE, is_loopback

_OPEN_PATH = "/health"
_PAGE_PATH = "/"


class Guard:
    """ASGI middleware that refuses requests without the token. If no token is set, it refuses those from web pages.

    A browser adds an `Origin` to every request by which another site could change or read anything. A site that makes
    its own name resolve to this machine (DNS rebinding) shows in the `Host` instead.
    """

    def __init__(self, app: ASGIApp, token: str) -> None:
        self._app = app
        self._token = token.encode()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        refusal = self._refusal(scope) if scope["type"] == "http" and scope["path"] != _OPEN_PATH else None
        await (refusal or self._app)(scope, receive, send)

    def _refusal(self, scope: Scope) -> JSONResponse | None:
        headers = dict(scope["headers"])
        if self._token:
            # A browser cannot send a bearer token, so the status page accepts the token as a Basic password. A browser
            # also attaches a remembered password to cross-site requests, so no other route may accept one.
            is_page = scope["path"] == _PAGE_PATH
            if hmac.compare_digest(_given_token(headers.get(b"authorization", b""), is_page), self._token):
                return None
            challenge = {"WWW-Authenticate": 'Basic realm="tlbandit"' if is_page else "Bearer"}
            return JSONResponse({"detail": "this needs the header 'Authorization: Bearer TOKEN'"}, 401, challenge)
        if b"origin" in headers or not _names_this_machine(headers.get(b"host", b"localhost")):
            detail = (
                "without a token, the service answers no web page, and only at 127.0.0.1 or localhost. Call it from "
                f"your back end, or set {TOKEN_VARIABLE}"
            )
            return JSONResponse({"detail": detail}, 403)
        return None


@lru_cache(16)
def _names_this_machine(host_header: bytes) -> bool:
    """Return whether a Host header, which may end in a port, has a loopback name or address."""
    return is_loopback(re.sub(r":\d*$", "", host_header.decode("latin-1")))


def _given_token(authorization: bytes, may_be_a_password: bool) -> bytes:
    """Return the token in an Authorization header, or no bytes if it has none in a form that is allowed."""
    scheme, _, credentials = authorization.strip().partition(b" ")
    if scheme.lower() == b"bearer":
        return credentials.strip()
    if scheme.lower() != b"basic" or not may_be_a_password:
        return b""
    try:
        return base64.b64decode(credentials).partition(b":")[2]
    except binascii.Error:
        return b""
