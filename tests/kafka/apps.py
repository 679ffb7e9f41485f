"""The flows that these tests run: `FLOW=count APP=name faust -A tests.kafka.apps worker`."""

import json
import os
import signal
import ssl
import time
from datetime import timedelta

import faust
from pydantic import BaseModel

from ingather import Flow, Topic, sink
from ingather.avro import Avro
from ingather.faust import attach

HOUR = timedelta(hours=1)
TABLES = {}
APP = os.environ["APP"]
TIMEOUT = timedelta(seconds=float(os.environ.get("TIMEOUT_S", 3600)))


class Event(BaseModel):
    key: str
    n: int = 0
    amount: float = 0
    padding: str = ""


def topic(name, model=Event, key=lambda event: event.key):
    return Topic(
        f"{APP}-{name}", model, key=key, partitioner=os.environ.get("PARTITIONER", "murmur2")
    )


def publish(stream, name):
    stream.map(lambda outcome: outcome.model_dump()).to(topic(name, dict, lambda o: o["key"]))


def tally(until):
    return until.fold(0, lambda total, _: total + 1)


def resequence(events):
    return events.resequence(
        "order", number=lambda event: event.n, gap_timeout=HOUR, remember=2 * HOUR
    )


def report(gathered):
    publish(gathered.results, "out")
    publish(gathered.incomplete, "incomplete")
    publish(gathered.late, "late")


def count(flow):
    """Counts the events of each key. There is no dedup, so nothing hides a repeat."""
    events = flow.read(topic("in"), start=os.environ.get("START", "earliest"))
    if os.environ.get("COPY"):
        events.to(topic("copy", key=lambda event: event.n))
    if os.environ.get("PLAIN_AGENT"):
        TABLES["last"] = flow.table("last", Event, initial=lambda: Event(key=""))
        TABLES["last"].on(events)(lambda _, event: event)
    if os.environ.get("ADD") == "hop":
        events = events.key_by("hop", lambda event: event.key)
    if os.environ.get("ADD"):
        events = events.dedup("added", id=lambda event: event.n, remember=HOUR)
    until = events.gather("total", remember=HOUR).until(
        count=int(os.environ.get("COUNT", 10**9)),
        timeout=TIMEOUT,
        signal_all=flow.read(topic("end")),
    )
    report(tally(until))


def requests(flow):
    replies = flow.read(topic("in"), where=lambda event: event.n >= 0)
    group = replies.gather("replies", opened_by=flow.read(topic("open")), remember=HOUR)
    report(tally(group.until(count=lambda request: request.n, give_up_after=TIMEOUT)))


def ebay(flow):
    bids = flow.read(topic("in")).dedup("seen", id=lambda bid: bid.n, remember=HOUR)
    until = bids.gather("auction", remember=HOUR).until(
        signal=flow.read(topic("end")), give_up_after=HOUR
    )
    report(until.highest(lambda bid: bid.amount))


def ordered(flow):
    resequence(flow.read(topic("in") | topic("in2") | topic("in3"))).to(topic("out"))


def loans(flow):
    events = resequence(flow.read(topic("in") | topic("in2") | topic("in3")))
    events.to(topic("ordered"))
    steps, ends = {"A_APPROVED", "A_REGISTERED", "A_ACTIVATED"}, {"A_DECLINED", "A_CANCELLED"}
    decisions = events.filter(lambda event: event.padding in steps | ends)
    case = decisions.gather("case", distinct=lambda event: event.padding, remember=HOUR)
    report(
        case.until(
            expect=steps, give_up_if=lambda event: event.padding in ends, give_up_after=HOUR
        ).collect()
    )


def two_stages(flow):
    firsts = flow.read(topic("in")).gather("first", remember=HOUR).until(timeout=TIMEOUT).first()
    halves = firsts.values.key_by("halves", lambda event: "ad"[event.n % 2])
    report(tally(halves.gather("total", remember=HOUR).until(timeout=timedelta(seconds=1))))


def everything(flow):
    events = flow.read(topic("in"))
    fresh = events.dedup("seen", id=lambda event: event.n, remember=HOUR)
    until = fresh.gather("total", remember=HOUR).until(
        timeout=HOUR, signal_all=flow.read(topic("end"))
    )
    publish(tally(until).results, "totals")
    numbers = resequence(events).key_by("hop", lambda event: event.key).map(lambda event: event.n)
    report(numbers.gather("all", remember=HOUR).until(count=300, give_up_after=HOUR).collect())


def fussy(flow):
    def refusing(*, later):
        def check(event):
            is_refused = event.padding.startswith(os.environ["REFUSE"])
            assert not (is_refused and ("later" in event.padding) == later)
            return event.model_copy(update={"padding": event.padding[:9]})

        return check

    events = resequence(flow.read(topic("in"))).map(refusing(later=False))
    events.key_by("hop", lambda event: event.key).map(refusing(later=True)).to(topic("out"))


def avro(flow):
    events = Topic(
        f"{APP}-in", Event, key=lambda event: event.key, codec=Avro(os.environ["REGISTRY"])
    )
    flow.read(events).to(topic("out"))


def credentials():
    if password := os.environ.get("PASSWORD"):
        context = ssl.create_default_context(cafile=os.environ["CERTIFICATE"])
        return faust.SASLCredentials(username="worker", password=password, ssl_context=context)
    return None


def collect(flow):
    members = flow.read(topic("in")).gather("all", remember=HOUR).until(timeout=TIMEOUT).collect()
    members.values.map(lambda all: {"members": all}).to(topic("out", dict, lambda _: "all"))


def copy(flow):
    def dawdle(event):
        assert not os.environ.get("REFUSE")
        time.sleep(event.amount)
        return event

    flow.read(topic("in")).map(dawdle).to(topic("out"))


app = faust.App(
    APP,
    broker_session_timeout=6,
    broker_credentials=credentials(),
    **json.loads(os.environ.get("SETTINGS", "{}")),
)
flow = Flow("flow", partitions=int(os.environ.get("PARTITIONS", 0)) or None)
globals()[os.environ["FLOW"]](flow)
runtime = attach(app, flow)

if os.environ.get("WITH_SINK"):

    @sink("sink", topic("copy"))
    async def note(event):
        print("the sink got", event.n, flush=True)

    attach(app, sinks=[note])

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
            last = await runtime.get(TABLES["last"], key)
            count = app.tables["total"][key]["count"]
            await answers.send(value={"asked": asked[key], "last": last.n, "count": count})
