"""Dedup, forwarding, resequencing, gathering, commands and the inbox in one flow."""

import os
from datetime import timedelta

import faust
from pydantic import BaseModel

from ingather import Command, Flow, Topic
from ingather.faust import attach
from ingather.sqlite import Inbox

APP, HOUR = os.environ["APP"], timedelta(hours=1)


class Event(BaseModel):
    key: str
    n: int


class Whole(BaseModel):
    key: str
    numbers: list[int]
    ticket: int = 0


class Counter(BaseModel):
    count: int = 0


class Refused(BaseModel): ...


def topic(name, model):
    return Topic(f"{APP}-{name}", model, key=lambda value: value.key)


TICKET = Command(
    f"{APP}-ticket", Whole, ok=Counter, rejected=Refused, key=lambda whole: whole.key[-1]
)
DONE = topic("done", Whole)

flow = Flow("flow", partitions=6)
ordered = (
    flow.read(topic("in", Event))
    .dedup("seen", id=lambda event: event.n, remember=24 * HOUR)
    .resequence("order", number=lambda event: event.n, gap_timeout=12 * HOUR, remember=24 * HOUR)
)
ordered.to(topic("ordered", Event))
group = ordered.gather("all", remember=24 * HOUR).until(count=10, give_up_after=12 * HOUR).collect()
wholes = group.results.map(
    lambda result: Whole(key=result.key, numbers=[e.n for e in result.value])
)
answers = wholes.call(TICKET, id=lambda whole: whole.key, timeout=HOUR)
answers.map(lambda answer: answer.asked.model_copy(update={"ticket": answer.reply.count})).to(DONE)
inbox = Inbox(os.environ["DATABASE"], remember=HOUR)


@flow.table("tickets", Counter).handles(TICKET, remember=HOUR)
def issue(counter, _):
    return (Counter(count=counter.count + 1),) * 2


@inbox.consumer("sink", DONE, id=lambda whole: whole.key)
async def record(db, fresh):
    await db.executemany("INSERT INTO effects VALUES (?)", [(whole.key,) for whole in fresh])


app = faust.App(APP, broker_session_timeout=6)
attach(app, flow, sinks=[inbox])
