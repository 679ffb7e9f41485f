"""A flow with every kind of step. Its names, and this module's, are in the stored data."""

import enum
from dataclasses import dataclass
from datetime import date, timedelta
from decimal import Decimal
from typing import Annotated, Any

import msgspec
from pydantic import BaseModel

from ingather import Command, Flow, Header, Topic

HOUR, DAY = timedelta(hours=1), timedelta(days=1)


class Event(BaseModel):
    key: str
    n: int = 0
    note: str = ""
    source: Annotated[str, Header("source")] = "till"


class Stock(BaseModel):
    left: int = 0


class Short(BaseModel):
    left: int


class Colour(enum.Enum):
    RED = "red"


@dataclass
class Weight:
    grams: Decimal


class Label(msgspec.Struct):
    day: date


class Spread:
    def __init__(self):
        self.ns = []

    def add(self, event):
        self.ns.append(event.n)

    def is_complete(self):
        return len(self.ns) == 3

    def result(self):
        return max(self.ns) - min(self.ns)


def key_of(event):
    return event.key


def number(event):
    return event.n


def untyped(event):
    """What no topic declares, and so is pickled."""
    return event, {event.n}, Colour.RED, Weight(Decimal("1.50")), Label(date(2030, 1, 2))


IN, OPEN, END = (Topic(name, Event, key=key_of) for name in ("in", "open", "end"))
OUT = Topic("out", dict[str, Any], key=lambda outcome: outcome["step"])
TAKE = Command("take", Event, ok=Stock, rejected=Short, key=key_of)
REMOTE = Command("remote", Event, ok=Stock, rejected=Short, key=key_of)


def build():
    """An event goes to the step that its key names, up to any slash."""
    flow = Flow("stored")
    events = flow.read(IN)

    def sent_to(step):
        return events.filter(lambda event: event.key.partition("/")[0] == step)

    def show(step, stream, view=number):
        stream.map(lambda value: {"step": step, "value": view(value)}).to(OUT)

    def group(step, stream=None, **options):
        return (stream or sent_to(step)).gather(step, remember=DAY, **options)

    def three(step, stream=None):
        return group(step, stream).until(count=3, timeout=HOUR)

    def numbers(members):
        return [member.n for member in members]

    show("dedup", sent_to("dedup").dedup("dedup", id=number, remember=HOUR))
    show("lowest", three("lowest").lowest(number).values)
    show("highest", three("highest").highest(number).values)
    show("first", three("first").first().values)
    show("using", group("using").using(Spread).values, int)
    show("collect", group("collect").until(idle=HOUR).collect().values, numbers)
    folded = three("fold").fold([], lambda notes, event: [*notes, event.note])
    show("fold", folded.values, lambda notes: [note[0] for note in notes])
    pickled = three("pickled", sent_to("pickled").map(untyped)).first()
    show("pickled", pickled.values, lambda value: value == untyped(Event(key="pickled", n=7)))

    bids = group("opened", opened_by=flow.read(OPEN), distinct=lambda event: event.note)
    opened = bids.until(expect=lambda opener: opener.note.split(), give_up_after=HOUR).collect()
    show("opened", opened.results, lambda result: [result.opener.n, numbers(result.value)])
    show("incomplete", opened.incomplete, lambda gone: [len(gone.members), gone.missing])
    market = group("market").until(signal_all=flow.read(END), give_up_after=DAY).highest(number)
    show("market", market.results, lambda result: [result.value.n, result.reason])

    ordered = sent_to("order").resequence("order", number=number, gap_timeout=HOUR, remember=DAY)
    show("order", ordered)
    show("gap", ordered.gaps, lambda gap: [gap.first, gap.last])
    show("numbered", sent_to("numbered").numbered("numbered", lambda _, n: n), int)

    stock = flow.table("stock", Stock)
    stock.on(ordered)(lambda state, event: Stock(left=state.left + event.n))

    @stock.handles(TAKE, remember=DAY, wait_for=ordered)
    def take(state, request):
        after = Stock(left=state.left - request.n)
        return (after, after) if after.left >= 0 else Short(left=state.left)

    answers = sent_to("call").call(REMOTE, id=number, timeout=HOUR)
    show("call", answers, lambda answer: [answer.asked.n, answer.reply.left])
    show("unanswered", answers.unanswered, lambda call: call.asked.n)

    moved = sent_to("hop").key_by("hop", lambda event: event.note)
    show("hop", three("moved", moved).collect().values, numbers)
    parts = sent_to("split").split(lambda event: range(event.n), id=key_of)
    done = parts.filter(lambda part: part.index != 1)
    rejoined = parts.rejoin("rejoin", done, give_up_after=HOUR, remember=DAY)
    rejoined.values.drop()
    show(
        "rejoin", rejoined.incomplete, lambda gone: [[p.value for p in gone.members], gone.missing]
    )
    return flow
