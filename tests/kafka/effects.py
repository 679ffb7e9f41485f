"""The app for tests of commands, sinks and inboxes. Tests import its models too."""

import asyncio
import json
import os
import signal
import time
from datetime import timedelta
from pathlib import Path

import faust
from pydantic import BaseModel

from ingather import Command, Flow, Retry, Topic, postgres, sink, sqlite
from ingather.faust import attach

HOUR = timedelta(hours=1)
QUICK = {"first_pause": timedelta(milliseconds=50), "longest_pause": timedelta(milliseconds=200)}


class Event(BaseModel):
    key: str
    n: int = 0
    does: str = ""


class Stock(BaseModel):
    left: int = 100


class Short(BaseModel):
    at: int


def order_command(app):
    return Command(f"{app}-order", Event, ok=Stock, rejected=Short, key=lambda event: event.key)


def once(name):
    """True the first time, across restarts."""
    mark = Path(os.environ["FOLDER"], name)
    return not mark.exists() and (mark.touch() or True)


def shop(app, events):
    flow, command = Flow("flow", partitions=4), order_command(app.conf.id)

    @flow.table("stock", Stock).handles(command, remember=HOUR)
    def order(stock, request):
        assert request.does != "raise"
        after = Stock(left=stock.left - 1)
        return (after, after) if stock.left else Short(at=request.n)

    runtime = attach(app, flow)

    @app.page("/order/")
    async def page(web, request):
        return web.json((await runtime.call(command, Event(key="web"))).model_dump())


def slow_caller(app, events):
    """Its backlog takes three times as long as a call may."""
    flow, command = Flow("flow"), order_command(app.conf.id)
    flow.table("stock", Stock).handles(command, remember=HOUR)(lambda stock, _: (stock, stock))
    slowly = flow.read(events).map(lambda event: time.sleep(0.006) or event)
    answers = slowly.call(command, id=lambda event: event.n, timeout=timedelta(seconds=8))
    answers.map(lambda answer: answer.asked).to(Topic(f"{app.conf.id}-out", Event, key=events.key))
    attach(app, flow)


def deliver(app, events):
    retry = Retry(
        attempts=int(os.environ.get("ATTEMPTS", 1000)), timeout=timedelta(seconds=2), **QUICK
    )

    @sink("sink", events, concurrency=20, retry=retry)
    async def call(event, delivery):
        folder = Path(os.environ["FOLDER"])
        if event.does == "fail" and not (folder / "mended").exists():
            raise ConnectionError("down")
        if event.does == "cancel":
            raise asyncio.CancelledError
        await asyncio.sleep(3600 if event.does == "hang" else 0.002)
        with (folder / "delivered").open("a") as file:
            file.write(json.dumps([event.key, event.n, delivery.idempotency_key]) + "\n")

    attach(app, sinks=[call])


def inbox(app, events):
    where = os.environ["DATABASE"]
    inbox = (postgres if where.startswith("postgresql:") else sqlite).Inbox(where, remember=HOUR)
    handle = inbox.handle

    async def handle_then_die(*arguments, **options):
        fresh = await handle(*arguments, **options)
        if any(event.does == "die after" for event in fresh):
            os.kill(os.getpid(), signal.SIGKILL)

    inbox.handle = handle_then_die

    @inbox.consumer("sink", events, id=lambda event: event.n, retry=Retry(attempts=3, **QUICK))
    async def write(db, fresh):
        await db.execute(
            f"INSERT INTO effects VALUES {','.join(f'({event.n})' for event in fresh)}"
        )
        for event in fresh:
            if event.does == "die inside" and once("died"):
                os.kill(os.getpid(), signal.SIGKILL)
            if event.does == "fail" or (
                event.does == "fail once" and len(fresh) == 1 and once("failed")
            ):
                raise ValueError("no")
            assert event.does != "fail once" or len(fresh) == 1

    attach(app, sinks=[inbox])


if "APP" in os.environ:
    app = faust.App(os.environ["APP"], broker_session_timeout=6)
    globals()[os.environ["FLOW"]](
        app, Topic(f"{app.conf.id}-in", Event, key=lambda event: event.key)
    )
