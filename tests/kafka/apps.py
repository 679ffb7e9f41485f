"""The flows that these tests run: `FLOW=count APP=name faust -A tests.kafka.apps worker`."""

import json
import os
import signal
import time
from datetime import timedelta

import faust
from pydantic import BaseModel

from ingather import Flow, Topic
from ingather.faust import attach

HOUR = timedelta(hours=1)
APP = os.environ["APP"]
TIMEOUT = timedelta(seconds=float(os.environ.get("TIMEOUT_S", 3600)))


class Event(BaseModel):
    key: str
    n: int = 0
    amount: float = 0
    padding: str = ""


def topic(name, model=Event, key=lambda event: event.key):
    return Topic(f"{APP}-{name}", model, key=key)


def report(gathered):
    for stream, name in [
        (gathered.results, "out"),
        (gathered.incomplete, "incomplete"),
        (gathered.late, "late"),
    ]:
        stream.map(lambda outcome: outcome.model_dump()).to(topic(name, dict, lambda o: o["key"]))


def count(flow):
    """Counts the events of each key. There is no dedup, so nothing hides a repeat."""
    events = flow.read(topic("in"), start=os.environ.get("START", "earliest"))
    if os.environ.get("COPY"):
        events.to(topic("copy", key=lambda event: event.n))
    until = events.gather("total", remember=HOUR).until(
        count=int(os.environ.get("COUNT", 10**9)),
        timeout=TIMEOUT,
        signal_all=flow.read(topic("end")),
    )
    report(until.fold(0, lambda total, _: total + 1))


def requests(flow):
    replies = flow.read(topic("in"), where=lambda event: event.n >= 0)
    group = replies.gather("replies", opened_by=flow.read(topic("open")), remember=HOUR)
    report(
        group.until(count=lambda request: request.n, give_up_after=TIMEOUT).fold(
            0, lambda total, _: total + 1
        )
    )


def ebay(flow):
    bids = flow.read(topic("in")).dedup("seen", id=lambda bid: bid.n, remember=HOUR)
    until = bids.gather("auction", remember=HOUR).until(
        signal=flow.read(topic("end")), give_up_after=HOUR
    )
    report(until.highest(lambda bid: bid.amount))


def collect(flow):
    members = flow.read(topic("in")).gather("all", remember=HOUR).until(timeout=TIMEOUT).collect()
    members.values.map(lambda all: {"members": all}).to(topic("out", dict, lambda _: "all"))


def copy(flow):
    def dawdle(event):
        time.sleep(event.amount)
        return event

    flow.read(topic("in")).map(dawdle).to(topic("out"))


app = faust.App(APP, broker_session_timeout=6, **json.loads(os.environ.get("SETTINGS", "{}")))
flow = Flow("flow")
globals()[os.environ["FLOW"]](flow)
attach(app, flow)

if os.environ.get("DIE_BEFORE_COMMIT"):
    from aiokafka import AIOKafkaProducer

    commit = AIOKafkaProducer.commit_transaction

    async def die_once_outputs_are_written(producer):
        if any(tp.topic.endswith("-copy") for tp in producer._txn_manager.txn_partitions):
            os.kill(os.getpid(), signal.SIGKILL)
        await commit(producer)

    AIOKafkaProducer.commit_transaction = die_once_outputs_are_written

if os.environ.get("PLAIN_AGENT"):
    asked = app.Table("asked", default=int)
    answers = app.topic(f"{APP}-answers")

    @app.agent(app.topic(f"{APP}-questions"))
    async def answer(questions):
        async for question in questions:
            key = question["key"]
            asked[key] += 1
            await answers.send(value={"asked": asked[key], "state": app.tables["total"].get(key)})
