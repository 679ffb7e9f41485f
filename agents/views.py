"""What this worker knows of a flow, as plain data, and how several workers' answers are joined."""

import asyncio
import time
from collections import Counter
from collections.abc import Sequence
from typing import Any

from ingather.agents.host import Host, NotHeld
from ingather.streams.graph import Graph, Node
from ingather.streams.reader import Reader

Data = dict[str, Any]

_SEARCH_S = 1.0


def diagram(graph: Graph) -> Data:
    def feeders(node: Node) -> list[str]:
        return (
            [f"step:{node.maker.name}"]
            if node.maker
            else [f"in:{s.topic.name}" for s in node.sources]
        )

    named = [*graph.steps.values(), *graph.hops.values()]
    edges = [
        (source, f"step:{step.name}")
        for step in named
        for n in step.inputs
        for source in feeders(n)
    ]
    edges += [(source, f"out:{topic}") for node, topic in graph.writes for source in feeders(node)]
    edges += [
        (f"in:{name}", f"step:{step}") for name, s in graph.sources.items() for step, _ in s.signals
    ]
    nodes = [{"id": f"in:{name}", "name": name, "kind": "topic"} for name in graph.sources]
    nodes += [{"id": f"step:{step.name}", "name": step.name, "kind": step.kind} for step in named]
    nodes += [{"id": f"out:{name}", "name": name, "kind": "topic"} for name in graph.outputs]
    return {"nodes": nodes, "edges": list(dict.fromkeys(edges))}


async def own_status(host: Host) -> Data:
    owner = str(host.app.conf.canonical_url)
    return {
        "partitions": [
            {"partition": n, "owner": owner, **report} for n, report in host.reports().items()
        ]
    }


def whole_status(host: Host, parts: Sequence[Data]) -> Data:
    found = {report["partition"]: report for part in parts for report in part["partitions"]}
    unheard = {"status": "unknown", "problem": "its worker did not answer", "history": []}
    partitions = [found.get(n, {"partition": n, **unheard}) for n in range(host.site.partitions)]
    totals = {
        name: sum((Counter(report.pop(name, {})) for report in partitions), Counter[str]())
        for name in ("counts", "traffic")
    }
    graph = host.flow.graph
    tables = [{"name": name, "kind": step.kind} for name, step in graph.steps.items()]
    return {
        "name": host.flow.name,
        "diagram": diagram(graph),
        "tables": tables,
        "partitions": partitions,
        **totals,
    }


async def own_page(host: Host, table: str, prefix: str, after: str | None, limit: int) -> Data:
    pages = []
    for number in host.actives:
        pages.append(_reader(host, number).page(table, prefix, after, limit))
        await asyncio.sleep(0)
    parts = [{"items": page.items, "reached": page.reached, "covers": 1} for page in pages]
    return whole_page(parts, limit)


def whole_page(parts: Sequence[Data], limit: int) -> Data:
    """Only as far as every part has looked. UTF-8 sorts as Python's strings do."""
    reached = min((part["reached"] for part in parts if part["reached"] is not None), default=None)
    items = [
        item
        for part in parts
        for item in part["items"]
        if reached is None or item["key"] <= reached
    ]
    items.sort(key=lambda item: item["key"])
    if len(items) > limit:
        reached = items[limit - 1]["key"]
    return {
        "items": items[:limit],
        "reached": reached,
        "covers": sum(part["covers"] for part in parts),
    }


async def own_deadlines(host: Host, table: str, limit: int) -> Data:
    """Walks each partition's timers until the nearest deadlines are certain, or time is up."""
    stage, end = host.flow.graph.steps[table].stage, time.monotonic() + _SEARCH_S
    cursors = dict.fromkeys(host.actives, (0, b""))
    covers, nearest = len(cursors), dict[str, Data]()
    while cursors:
        number = min(cursors, key=cursors.__getitem__)
        page, start = _reader(host, number).open_groups(table, stage, cursors.pop(number)[1])
        if page.reached is not None:
            cursors[number] = page.reached, start
        nearest |= {item["key"]: item for item in page.items}
        nearest = {item["key"]: item for item in _by_deadline(nearest.values())[:limit]}
        searched_ms = min(cursors.values(), default=(None,))[0]
        is_full = len(nearest) == limit and searched_ms is not None
        if is_full and list(nearest.values())[-1]["state"]["deadline_ms"] <= searched_ms:
            break
        if searched_ms and time.monotonic() > end:
            return {"items": list(nearest.values()), "searched_ms": searched_ms, "covers": covers}
        await asyncio.sleep(0)
    return {"items": list(nearest.values()), "searched_ms": None, "covers": covers}


def whole_deadlines(parts: Sequence[Data], limit: int) -> Data:
    """`searched_ms`, if set, is the time after which groups may be missing from the list."""
    return {
        "items": _by_deadline([item for part in parts for item in part["items"]])[:limit],
        "searched_ms": min(filter(None, (part["searched_ms"] for part in parts)), default=None),
        "covers": sum(part["covers"] for part in parts),
    }


async def own_story(host: Host, key: str) -> Data:
    number = host.owner(key)
    if number not in host.actives:
        return {}
    return {"key": key, "partition": number, "steps": _reader(host, number).story(key)}


def whole_story(story: Data, status: Data, slowest: int) -> Data:
    def brief(number: int) -> Data:
        return {
            name: value for name, value in status["partitions"][number].items() if name != "history"
        }

    kinds = {table["name"]: table["kind"] for table in status["tables"]}
    steps = [
        {"name": name, "kind": kinds[name], "state": state}
        for name, state in story["steps"].items()
    ]
    return {**story, "steps": steps, "owner": brief(story["partition"]), "slowest": brief(slowest)}


def _by_deadline(items: Any) -> list[Data]:
    return sorted(items, key=lambda item: (item["state"]["deadline_ms"], item["key"]))


def _reader(host: Host, number: int) -> Reader:
    if reader := host.reader_of(number):
        return reader
    raise NotHeld(f"partition {number} is not ready")
