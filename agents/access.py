"""Who may see a flow's state over HTTP.

Faust's web server listens on every interface, and its /table routes ask for nothing.
"""

import base64
import contextlib
import hmac
import ipaddress
import os
from collections.abc import Awaitable, Callable
from typing import Any

import faust
from aiohttp import web
from yarl import URL

from ingather.streams.errors import FlowError

Handler = Callable[[web.Request], Awaitable[web.StreamResponse]]

_MIN_TOKEN_CHARS = 16
_PROXY_HEADERS = ("Forwarded", "X-Forwarded-For", "X-Real-IP")


def token() -> str | None:
    found = os.environ.get("INGATHER_TOKEN") or None
    if found and len(found) < _MIN_TOKEN_CHARS:
        raise FlowError(f"INGATHER_TOKEN needs {_MIN_TOKEN_CHARS} characters or more.")
    return found


def guard(is_private: Callable[[web.Request], bool]) -> Any:
    secret = token()

    @web.middleware
    async def middleware(request: web.Request, handler: Handler) -> web.StreamResponse:
        if is_private(request) and not (_is_local(request) or _holds(request, secret)):
            if secret:  # a browser then asks for it, as the password
                raise web.HTTPUnauthorized(headers={"WWW-Authenticate": 'Basic realm="ingather"'})
            raise web.HTTPForbidden(text="State is shown on loopback, or with INGATHER_TOKEN set.")
        return await handler(request)

    return middleware


def reachable(app: faust.App, peer: URL) -> URL:
    """With no token, another worker answers only over loopback, so only on this machine."""
    own = app.conf.canonical_url
    is_neighbour = peer.host == own.host and peer.port != own.port
    return peer.with_host("127.0.0.1") if is_neighbour and not token() else peer


def _is_local(request: web.Request) -> bool:
    # The Host header counts too, or a web page could reach it by DNS rebinding. A proxy on this
    # machine is not the client.
    if any(name in request.headers for name in _PROXY_HEADERS):
        return False
    try:
        hosts = request.remote or "", request.url.host or ""
        return all(host == "localhost" or ipaddress.ip_address(host).is_loopback for host in hosts)
    except ValueError:
        return False


def _holds(request: web.Request, secret: str | None) -> bool:
    scheme, _, given = request.headers.get("Authorization", "").partition(" ")
    offered = given.encode(errors="replace")
    if scheme.lower() == "basic":
        with contextlib.suppress(ValueError):
            offered = base64.b64decode(given).partition(b":")[2]
    return secret is not None and hmac.compare_digest(offered, secret.encode())
