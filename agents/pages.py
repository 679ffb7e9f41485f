"""The web routes: pages and their JSON under /ingather/, /metrics and /health. All only read."""

import asyncio
import contextlib
import functools
import json
from collections.abc import Awaitable, Callable
from importlib.resources import files
from typing import Any

import aiohttp
import faust
from aiohttp import web

from ingather.agents import access, views
from ingather.agents.assignor import Assignor
from ingather.agents.errors import PASSING
from ingather.agents.host import Host, NotHeld
from ingather.agents.metrics import exposition
from ingather.agents.sample import latest_records
from ingather.agents.table import StepTable
from ingather.agents.views import Data
from ingather.streams.freezer import to_lenient_json
from ingather.streams.outcomes import DeadLetter
from ingather.tables.errors import Halt

_API = "/ingather/api"
_ASSETS = {
    "": ("index.html", "text/html"),
    "app.js": ("app.js", "text/javascript"),
    "style.css": ("style.css", "text/css"),
}
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}
_MAX_LIMIT, _PEER_TIMEOUT_S, _SHOWN_BYTES = 500, 5, 4096

View = Callable[[Host, web.Request], Awaitable[Any]]


class Pages:
    def __init__(self, app: faust.App, assignor: Assignor) -> None:
        self._app, self._assignor = app, assignor

    def mount(self, site: web.Application) -> None:
        site.middlewares.append(access.guard(self._is_private))
        site.middlewares.append(self._owner_away)
        for route in list(site.router.routes()):  # Faust's pattern matches no key with braces
            if route.resource and route.resource.canonical == "/table/{name}/{key}/":
                site.router.add_get("/table/{name}/{key:[^/]+}/", route.handler)
                break
        taken = {resource.canonical.rstrip("/") for resource in site.router.resources()}
        for name, handler in {"metrics": self._metrics, "health": self._health}.items():
            for path in {f"/{name}", f"/ingather/{name}"} - taken:
                site.router.add_get(path, handler)
        for path, (file, kind) in _ASSETS.items():
            site.router.add_get(f"/ingather/{path}", functools.partial(_asset, file, kind))
        site.router.add_get("/ingather", _add_slash)
        site.router.add_get(f"{_API}/flows", self._flows)
        routes: dict[str, View] = {
            "status": self._status,
            "table": self._table,
            "deadlines": self._deadlines,
            "key": self._key,
            "dead-letters": self._dead_letters,
        }
        for name, view in routes.items():
            site.router.add_get(
                f"{_API}/flows/{{flow}}/{name}", functools.partial(self._serve, view)
            )

    @web.middleware
    async def _owner_away(
        self, request: web.Request, handler: access.Handler
    ) -> web.StreamResponse:
        """Faust's table route asks the key's owner, which may be starting or gone."""
        try:
            return await handler(request)
        except (aiohttp.ClientError, TimeoutError):
            if not self._is_private(request):
                raise
            raise _refusal(web.HTTPServiceUnavailable, "not ready: its worker is away") from None

    def _is_private(self, request: web.Request) -> bool:
        route = request.match_info
        if "key" in route:
            return isinstance(self._app.tables.get(route.get("name", "")), StepTable)
        resource = route.route.resource
        path = resource.canonical if resource else ""
        return path.startswith("/ingather/") and path not in (
            "/ingather/metrics",
            "/ingather/health",
        )

    @property
    def _hosts(self) -> dict[str, Host]:
        return {host.flow.name: host for host in self._assignor.hosts.values()}

    async def _flows(self, _: web.Request) -> web.Response:
        return _json(list(self._hosts))

    async def _serve(self, view: View, request: web.Request) -> web.Response:
        host = self._hosts.get(request.match_info["flow"])
        if host is None:
            raise _refusal(web.HTTPNotFound, "there is no such flow")
        try:
            host.owner("")  # raises until the flow has started
            return _json(await view(host, request))
        except NotHeld as error:
            raise _refusal(web.HTTPServiceUnavailable, f"not ready: {error.detail}") from None
        except (Halt, *PASSING) as error:
            raise _refusal(web.HTTPServiceUnavailable, str(error) or repr(error)) from None

    async def _status(self, host: Host, request: web.Request) -> Data:
        own = await views.own_status(host)
        if "own" in request.query:
            return own
        return views.whole_status(host, [own, *await self._ask_peers(host, "status", {})])

    async def _table(self, host: Host, request: web.Request) -> Data:
        query, limit = request.query, _limit(request)
        own = await views.own_page(
            host, _table(host, request), query.get("prefix", ""), query.get("after"), limit
        )
        if "own" in query:
            return own
        return _whole(
            host, views.whole_page([own, *await self._ask_peers(host, "table", query)], limit)
        )

    async def _deadlines(self, host: Host, request: web.Request) -> Data:
        query, limit = request.query, _limit(request)
        own = await views.own_deadlines(host, _table(host, request), limit)
        if "own" in query:
            return own
        return _whole(
            host,
            views.whole_deadlines([own, *await self._ask_peers(host, "deadlines", query)], limit),
        )

    async def _key(self, host: Host, request: web.Request) -> Data:
        if "key" not in request.query:
            raise _refusal(web.HTTPBadRequest, "give ?key=")
        key = request.query["key"]
        story = await views.own_story(host, key)
        if "own" in request.query:
            return story
        story = story or next(filter(None, await self._ask_peers(host, "key", {"key": key})), {})
        if not story:
            raise NotHeld(f"the worker of partition {host.owner(key)} did not answer")
        letters = []
        with contextlib.suppress(*PASSING):  # the story matters most when Kafka is in trouble
            letters = await self._letters(host, _MAX_LIMIT)
        story["dead_letters"] = [letter for letter in letters if letter["routing_key"] == key]
        return views.whole_story(story, await self._status(host, request), host.slowest)

    async def _dead_letters(self, host: Host, request: web.Request) -> Data:
        return {"items": await self._letters(host, _limit(request))}

    async def _letters(self, host: Host, limit: int) -> list[Data]:
        site, letters = host.site, []
        async with asyncio.timeout(_PEER_TIMEOUT_S):
            latest = await latest_records(
                site.cluster, site.fetcher, site.names.dead_letters, limit
            )
        for partition, record in reversed(latest):
            try:
                letter = DeadLetter.model_validate_json(record.value or b"")
            except ValueError:
                continue  # someone else wrote it
            shown = letter.model_dump(include={"step", "reason", "error", "routing_key", "origin"})
            value = letter.value and letter.value[:_SHOWN_BYTES].decode(errors="backslashreplace")
            letters.append(
                {
                    "id": f"{partition}:{record.offset}",
                    "time_ms": record.timestamp,
                    **shown,
                    "value": value,
                }
            )
        return letters

    async def _metrics(self, _: web.Request) -> web.Response:
        reports = {name: host.reports() for name, host in self._hosts.items()}
        return web.Response(
            body=exposition(reports),
            headers={"Content-Type": "text/plain; version=0.0.4; charset=utf-8"},
        )

    async def _health(self, _: web.Request) -> web.Response:
        stalled = [
            {"flow": name, "partition": number, "problem": report["problem"]}
            for name, host in self._hosts.items()
            for number, report in host.reports().items()
            if report["status"] == "stalled"
        ]
        return _json(
            {"status": "stalled" if stalled else "ok", "stalled": stalled}, 503 if stalled else 200
        )

    async def _ask_peers(self, host: Host, view: str, query: Any) -> list[Data]:
        """The answers of those that give one."""
        secret = access.token()

        async def ask(peer: Any) -> Data | None:
            url = access.reachable(self._app, peer).with_path(
                f"{_API}/flows/{host.flow.name}/{view}"
            )
            try:
                async with self._app.http_client.get(
                    url.with_query({**query, "own": "1"}),
                    headers={"Authorization": f"Bearer {secret}"} if secret else {},
                    timeout=aiohttp.ClientTimeout(total=_PEER_TIMEOUT_S),
                    allow_redirects=False,
                    raise_for_status=True,
                ) as response:
                    answer: Data = await response.json()
                    return answer
            except (aiohttp.ClientError, TimeoutError):
                return None

        peers = self._assignor.owners(host.names.assignment) - {self._app.conf.canonical_url}
        return [answer for answer in await asyncio.gather(*map(ask, peers)) if answer is not None]


async def _asset(file: str, kind: str, _: web.Request) -> web.Response:
    text = files("ingather.agents").joinpath("static", file).read_text(encoding="utf-8")
    return web.Response(text=text, content_type=kind, headers=_HEADERS)


async def _add_slash(_: web.Request) -> web.Response:
    raise web.HTTPFound("ingather/")


def _json(data: object, status: int = 200) -> web.Response:
    return web.Response(
        body=to_lenient_json(data), status=status, content_type="application/json", headers=_HEADERS
    )


def _refusal(kind: Callable[..., web.HTTPException], error: str) -> web.HTTPException:
    return kind(
        text=json.dumps({"error": error}), content_type="application/json", headers=_HEADERS
    )


def _whole(host: Host, joined: Data) -> Data:
    """A list that lacks a partition would pass for the truth."""
    covers = joined.pop("covers")
    if covers != host.site.partitions:
        raise NotHeld(
            f"{covers} of {host.site.partitions} partitions answered. Workers on different "
            "machines need the same INGATHER_TOKEN"
        )
    return joined


def _table(host: Host, request: web.Request) -> str:
    if request.query.get("name") not in host.flow.graph.steps:
        raise _refusal(web.HTTPNotFound, "there is no such table")
    return request.query["name"]


def _limit(request: web.Request) -> int:
    text = request.query.get("limit", "50")
    if not (text.isdecimal() and len(text) < 9 and 1 <= int(text) <= _MAX_LIMIT):
        raise _refusal(web.HTTPBadRequest, f"limit is from 1 to {_MAX_LIMIT}")
    return int(text)
