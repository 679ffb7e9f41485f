"""What effects.py measures: a command handler, a sink, and a bare echo to compare with."""

import asyncio
import os
import time
from datetime import timedelta

import faust
from aiokafka import AIOKafkaConsumer, AIOKafkaProducer
from pydantic import BaseModel

from ingather import Command, Flow, Topic, sink
from ingather.faust import attach

SINK_EVENTS = int(os.environ.get("RECORDS", 0))


class Items(BaseModel):
    sku: str
    quantity: int = 1


class Stock(BaseModel):
    left: int = 1000


class Short(BaseModel):
    left: int


ORDER = Command("order", Items, ok=Stock, rejected=Short, key=lambda items: items.sku)
EVENTS = Topic("events", Items, key=lambda items: items.sku)

flow = Flow("stock")
times = []


@flow.table("stock", Stock).handles(ORDER, remember=timedelta(days=1))
def order(stock, items):
    if items.quantity > stock.left:
        return Short(left=stock.left)
    after = Stock(left=stock.left - items.quantity)
    return after, after


@sink("api", EVENTS, concurrency=200)
async def call_api(items):
    await asyncio.sleep(0.01)
    times.append(time.perf_counter())
    if len(times) == SINK_EVENTS:
        skipped = SINK_EVENTS // 5
        print(f"sink rate {(SINK_EVENTS - skipped) / (times[-1] - times[skipped])}", flush=True)


async def echo():
    """It keeps no state, and sends one message at a time."""
    address = os.environ["BOOTSTRAP"]
    consumer = AIOKafkaConsumer("ping", bootstrap_servers=address, auto_offset_reset="earliest")
    async with consumer, AIOKafkaProducer(bootstrap_servers=address) as producer:
        async for record in consumer:
            await producer.send_and_wait("pong", record.value, record.key)


if __name__ == "__main__":
    asyncio.run(echo())
elif "STATE_DIR" in os.environ:
    app = faust.App(
        "effects", broker=f"kafka://{os.environ['BOOTSTRAP']}", datadir=os.environ["STATE_DIR"]
    )
    attach(app, flow, sinks=[call_api])
