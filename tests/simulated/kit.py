"""Models, topics and a flow builder that the simulated tests share."""

from datetime import timedelta
from typing import Any

from pydantic import BaseModel

from ingather import Flow, Incomplete, Late, Result, Topic
from ingather.testing import Simulation

MS, SECOND, HOUR = timedelta(milliseconds=1), timedelta(seconds=1), timedelta(hours=1)


class Reply(BaseModel):
    key: str | int | None = "k"
    n: float = 0
    who: str = ""


class Request(BaseModel):
    key: str = "k"
    count: int = 0
    who: list[str] = []


def by_key(value):
    return value.key


REPLIES = Topic("replies", Reply, key=by_key)
REQUESTS = Topic("requests", Request, key=by_key)
SIGNALS = Topic("signals", Request, key=by_key)
OUT = Topic("out", Reply, key=by_key)
RESULTS = Topic("results", Result[Any], key=by_key)
INCOMPLETE = Topic("incomplete", Incomplete[Reply], key=by_key)
LATE = Topic("late", Late[Any], key=by_key)


def numbers(until):
    return until.fold((), lambda total, reply: (*total, reply.n))


def aggregator(reducer=numbers, *, opened=False, gather=None, routed=True, **until):
    """`signal=True` and `signal_all=True` stand for the SIGNALS topic."""
    flow = Flow("test")
    gather = {"remember": HOUR, **(gather or {})}
    if opened:
        gather["opened_by"] = flow.read(REQUESTS)
    until |= {name: flow.read(SIGNALS) for name in ("signal", "signal_all") if name in until}
    gathered = reducer(flow.read(REPLIES).gather("group", **gather).until(**until))
    gathered.results.to(RESULTS)
    if routed:
        gathered.incomplete.to(INCOMPLETE)
        gathered.late.to(LATE)
    return flow


def simulate(*args, **kwargs):
    return Simulation(aggregator(*args, **kwargs))


def replies(*ns, key="k"):
    return [Reply(key=key, n=n) for n in ns]


def answers(sim):
    return [(result.value, result.reason) for result in sim.take(RESULTS)]
