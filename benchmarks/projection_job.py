"""The referee's second job on ingather: resequence four topics into a table."""

import os
from datetime import timedelta
from functools import reduce
from operator import or_

import faust
from pydantic import BaseModel

from ingather import Flow, Topic
from ingather.faust import attach


class Event(BaseModel):
    line: str
    number: int
    status: str
    quantity: int


class Line(BaseModel):
    trail: str = ""
    quantity: int = 0


class Finished(BaseModel):
    line: str
    id: str


EVENTS = [
    Topic(name, Event, key=lambda event: event.line) for name in os.environ["IN_TOPIC"].split(",")
]
FINISHED = Topic(os.environ["OUT_TOPIC"], Finished, key=lambda finished: finished.line)

flow = Flow("lines")
ordered = flow.read(reduce(or_, EVENTS)).resequence(
    "order",
    number=lambda event: event.number,
    gap_timeout=timedelta(hours=1),
    remember=timedelta(days=1),
)
lines = flow.table("lines", Line, emits=Finished)


@lines.on(ordered)
def apply(line, event):
    line.trail += event.status[0]
    line.quantity += event.quantity
    if event.number < 5:
        return line
    return line, [Finished(line=event.line, id=f"{line.trail}{line.quantity}")]


lines.events.to(FINISHED)

app = faust.App(
    os.environ["APP_ID"],
    broker=f"kafka://{os.environ['BOOTSTRAP']}",
    datadir=os.environ["STATE_DIR"],
)
attach(app, flow)
