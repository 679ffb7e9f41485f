"""A missing-message detector: each message that is sent must come out of a slow path as well."""

from datetime import timedelta

import faust
from pydantic import BaseModel

from ingather import Flow, Topic
from ingather.faust import attach


class Sent(BaseModel):
    id: str


class Processed(BaseModel):
    id: str
    result: str


class Lost(BaseModel):
    id: str
    missing: list[str]


SENT = Topic("sent", Sent, key=lambda message: message.id)
PROCESSED = Topic("processed", Processed, key=lambda message: message.id)
CHECKED = Topic("checked", Processed, key=lambda message: message.id)
LOST = Topic("lost", Lost, key=lambda message: message.id)

flow = Flow("both-paths")
pairs = (
    flow.read(SENT | PROCESSED)
    .gather("pairs", distinct=type, remember=timedelta(hours=1))  # two Sent make no pair
    .until(expect=[Sent, Processed], give_up_after=timedelta(seconds=30))
    .collect()
)
pairs.values.split(lambda pair: pair).only(Processed).to(CHECKED)
pairs.incomplete.map(lambda pair: Lost(id=pair.key, missing=pair.missing)).to(LOST)

app = faust.App("audit")
attach(app, flow)
