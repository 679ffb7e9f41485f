"""One small job for each feature, on the public API and default settings. JOB names the one."""

import hashlib
import os
from datetime import UTC, datetime, timedelta
from pathlib import Path

import faust
from loads import GROUP_SIZE, SCHEMA, VENDORS
from pydantic import BaseModel

from ingather import Command, Flow, Topic, sink
from ingather.faust import attach

DAY, HOUR, WINDOW = timedelta(days=1), timedelta(hours=1), timedelta(minutes=5)
LAST, PARTS = VENDORS[-1], 3


class Bid(BaseModel):
    id: str
    auction: str
    item: str
    vendor: str
    price: float


class Event(BaseModel):
    line: str
    number: int
    status: str
    quantity: int


class Answer(BaseModel):
    auction: str
    id: str


class Tally(BaseModel):
    count: int = 0


class Dossier(Tally):
    text: str = ""


class Refused(BaseModel): ...


def topic(name, model=Bid, **options):
    return Topic(name, model, key=lambda value: value.auction, **options)


IN, _, CONTROLS = os.environ["IN_TOPIC"].partition(",")
OUT = os.environ["OUT_TOPIC"]
flow, sinks = Flow("wide"), []


def read(name=IN):
    return flow.read(topic(name))


def unseen(bids, remember=DAY):
    return bids.dedup("seen", id=lambda bid: bid.id, remember=remember)


def until(bids=None, **conditions):
    return (bids or read()).gather("group", remember=DAY).until(**conditions)


def full(bids=None, count=GROUP_SIZE):
    return until(bids, count=count, give_up_after=HOUR)


def cheapest(group):
    group.lowest(lambda bid: bid.price).values.to(topic(OUT))


def answer(gathered, text):
    answers = gathered.results.map(lambda result: Answer(auction=result.key, id=text(result.value)))
    answers.to(topic(OUT, Answer))


# Completions. Each answers with the lowest bid, but for `count`, as `lowest` is that job.


def count():
    full().highest(lambda bid: bid.price).values.to(topic(OUT))


def expect():
    group = read().gather("group", distinct=lambda bid: bid.vendor, remember=DAY)
    cheapest(group.until(expect=VENDORS, give_up_after=HOUR))


def match():
    cheapest(until(match=lambda bid: bid.vendor == LAST, give_up_after=HOUR))


def timeout():
    cheapest(until(timeout=WINDOW))


def idle():
    cheapest(until(idle=WINDOW))


def at():
    cheapest(until(at=datetime.now(UTC) - WINDOW))


def signal():
    cheapest(until(signal=read(CONTROLS), give_up_after=HOUR))


def signal_all():
    cheapest(until(signal_all=read(CONTROLS), give_up_after=HOUR))


def opened_by():
    group = read().gather("group", opened_by=read(CONTROLS), remember=DAY)
    cheapest(group.until(count=GROUP_SIZE, give_up_after=HOUR))


# Algorithms


def lowest():
    cheapest(full())


def first():
    full().first().values.to(topic(OUT))


def fold():
    answer(full().fold(0.0, lambda total, bid: total + bid.price), str)


def collect():
    answer(full().collect(), lambda bids: " ".join(bid.id for bid in bids))


class RunnerUp:
    def __init__(self):
        self.bids = []

    def add(self, bid):
        self.bids.append(bid)

    def is_complete(self):
        return len(self.bids) == GROUP_SIZE

    def result(self):
        return sorted(self.bids, key=lambda bid: bid.price)[1]


def using():
    read().gather("group", remember=DAY).using(RunnerUp).values.to(topic(OUT))


# Order, tables and routing


def resequence():
    events = flow.read(Topic(IN, Event, key=lambda event: event.line)).resequence(
        "order", number=lambda event: event.number, gap_timeout=HOUR, remember=DAY
    )
    last = events.filter(lambda event: event.number == GROUP_SIZE)
    last.map(lambda event: Answer(auction=event.line, id=event.line)).to(topic(OUT, Answer))


def table(bids=None):
    """It answers one bid in five with its key's count, whatever the keys are."""
    tallies = flow.table("tallies", Tally, emits=Answer)

    @tallies.on(bids or read())
    def add(tally, bid):
        tally.count += 1
        if bid.vendor != LAST:
            return tally
        return tally, [Answer(auction=bid.auction, id=f"{bid.id} {tally.count}")]

    tallies.events.to(topic(OUT, Answer))


def dedup_table():
    table(unseen(read()))


def large_state():
    dossiers = flow.table("dossiers", Dossier, emits=Answer)

    @dossiers.on(read())
    def add(dossier, bid):
        dossier.count += 1
        # A hash, since RocksDB would compress plain padding to nothing.
        dossier.text = dossier.text or hashlib.shake_128(bid.auction.encode()).hexdigest(1000)
        if bid.vendor != LAST:
            return dossier
        return dossier, [Answer(auction=bid.auction, id=f"{bid.id} {dossier.count}")]

    dossiers.events.to(topic(OUT, Answer))


def key_by():
    cheapest(full(read().key_by("again", lambda bid: f"again-{bid.auction}")))


def split():
    cheapest(full(read().split(lambda bid: [bid] * PARTS), GROUP_SIZE * PARTS))


def mapped():
    class Noted(Answer):
        note: str | None = None

    read().map(lambda bid: Noted(auction=bid.auction, id=bid.id)).to(topic(OUT, Noted))


def rejoin():
    parts = read().split(lambda bid: [bid.id, bid.item, bid.vendor], id=lambda bid: bid.id)
    done = parts.map(lambda part: part.holding(part.value.upper()))
    answer(parts.rejoin("whole", done, give_up_after=HOUR, remember=DAY), " ".join)


# Commands and outside effects


def commands(name=None):
    """A key's first four bids are accepted, and its fifth is not."""
    name = name or IN.removesuffix("-commands")
    place = Command(name, Bid, ok=Tally, rejected=Refused, key=lambda bid: bid.auction)

    @flow.table("tallies", Tally).handles(place, remember=DAY)
    def handle(tally, bid):
        if tally.count == GROUP_SIZE - 1:
            return Refused()
        after = Tally(count=tally.count + 1)
        return after, after

    return place


def call():
    def verdict(answer):
        status = "accepted" if isinstance(answer.reply, Tally) else "rejected"
        return Answer(auction=answer.asked.auction, id=f"{answer.asked.id} {status}")

    place = commands(f"{OUT}-place")
    answers = read().call(place, request=lambda bid: bid, id=lambda bid: bid.id, timeout=HOUR)
    answers.map(verdict).to(topic(OUT, Answer))


def to_sink():
    ids, records = [], int(os.environ["RECORDS"])

    @sink("note", topic(IN))
    async def note(bid):
        ids.append(f"{bid.id}\n")
        if len(ids) >= records:  # one write, so that the figure is the sink's own cost
            Path(os.environ["ANSWERS"]).write_text("".join(ids))

    sinks.append(note)


def _inbox(inbox, mark):
    @inbox.consumer("note", topic(IN), id=lambda bid: bid.id)
    async def note(db, fresh):
        values = ", ".join([f"({mark})"] * len(fresh))
        if fresh:
            await db.execute(f"INSERT INTO answers VALUES {values}", [bid.id for bid in fresh])

    sinks.append(inbox)


def sqlite():
    from ingather.sqlite import Inbox

    _inbox(Inbox(os.environ["DATABASE"], remember=DAY), "?")


def postgres():
    from ingather.postgres import Inbox

    _inbox(Inbox(os.environ["DATABASE"], remember=DAY), "%s")


def avro():
    from ingather.avro import Avro

    codec = Avro(os.environ["REGISTRY"], SCHEMA)
    auction = full(unseen(flow.read(topic(IN, codec=codec)))).lowest(lambda bid: bid.price)
    auction.values.to(topic(OUT, codec=codec))
    auction.late.drop()


# For growth.py


def failing():
    unseen(read()).map(lambda bid: bid.price / 0).drop()


def expiring():
    brief = timedelta(seconds=3)
    group = unseen(read(), brief).gather("group", remember=brief)
    cheapest(group.until(count=GROUP_SIZE, give_up_after=brief))


globals()[os.environ["JOB"]]()
app = faust.App(
    os.environ["APP_ID"],
    broker=f"kafka://{os.environ['BOOTSTRAP']}",
    datadir=os.environ["STATE_DIR"],
)
attach(app, None if sinks else flow, sinks=sinks)
