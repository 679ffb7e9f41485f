#!/usr/bin/env python3
"""Commands, a sink and the PostgreSQL inbox, each beside its yardstick. Workers get one core."""

import asyncio
import itertools
import os
import re
import statistics
import sys
import time
from datetime import timedelta
from functools import partial
from pathlib import Path

import psycopg
from aiokafka import AIOKafkaConsumer, AIOKafkaProducer
from compare import warm_up
from effects_job import EVENTS, ORDER, Items
from sitting import Sitting, options
from worker import Worker, faust_worker

from ingather import Client
from ingather.postgres import Inbox

SECONDS, KEYS, IN_FLIGHT, SINK_EVENTS = 10, 1000, 500, 200_000


async def closed_loop(call, callers, seconds):
    """Calls a second, and their median wait in ms."""
    waits, numbers, end = [], itertools.count(), time.perf_counter() + seconds

    async def caller():
        while (started := time.perf_counter()) < end:
            await call(next(numbers))
            waits.append(time.perf_counter() - started)

    await asyncio.gather(*(caller() for _ in range(callers)))
    return round(len(waits) / seconds), round(statistics.median(waits) * 1000, 1)


async def commands(sitting, _):
    address, seconds = sitting.kafka.address, SECONDS * sitting.args.scale
    async with Client(address) as client:

        def call(n):
            return client.call(ORDER, Items(sku=str(n % KEYS)))

        await call(0)  # the worker has started
        await closed_loop(call, 50, seconds / 2)
        _, median_ms = await closed_loop(call, 1, seconds)
        rate, _ = await closed_loop(call, IN_FLIGHT, seconds)
    return {"call_p50_ms": median_ms, "calls_per_s": rate}


async def echoes(sitting, _):
    address, seconds = sitting.kafka.address, SECONDS * sitting.args.scale
    waiters = {}
    consumer = AIOKafkaConsumer("pong", bootstrap_servers=address, auto_offset_reset="earliest")
    async with consumer, AIOKafkaProducer(bootstrap_servers=address) as producer:

        async def listen():
            async for record in consumer:
                waiters.pop(record.key).set_result(None)

        async def call(n):
            waiter = waiters[b"%d" % n] = asyncio.get_running_loop().create_future()
            await producer.send("ping", b'{"sku":"1","quantity":1}', b"%d" % n)
            await waiter

        listening = asyncio.create_task(listen())
        await call(0)  # the worker has started
        await closed_loop(call, 50, seconds / 2)
        rate, _ = await closed_loop(call, IN_FLIGHT, seconds)
        listening.cancel()
    return {"echoes_per_s": rate}


async def sink(sitting, worker):
    address = sitting.kafka.address
    async with AIOKafkaProducer(bootstrap_servers=address, linger_ms=20) as producer:
        for n in range(sitting.sized(SINK_EVENTS)):
            record = EVENTS.encode(Items(sku=str(n % KEYS)))
            await producer.send(record.topic, record.value, record.key)
    async with asyncio.timeout(300):
        while not (found := re.search(r"sink rate (\d+)", worker.log.read_text())):
            await asyncio.sleep(0.5)
    return {"sink_events_per_s": int(found[1])}


async def inboxes(url, seconds):
    credit = "UPDATE vendors SET total = total + 1 WHERE name = %s"

    async def apply(db, fresh):
        await db.cursor().executemany(credit, [(n % 500,) for n in fresh])

    async with await psycopg.AsyncConnection.connect(url, autocommit=True) as db:
        await db.execute(
            "CREATE TABLE vendors AS SELECT generate_series(0, 499) AS name, 0 AS total"
        )
        await db.execute(
            "ALTER TABLE vendors ADD PRIMARY KEY (name); CREATE TABLE seen (id text PRIMARY KEY)"
        )

        async def one(n):
            async with db.transaction():
                claim = await db.execute(
                    "INSERT INTO seen VALUES (%s) ON CONFLICT DO NOTHING", (str(n),)
                )
                if claim.rowcount:
                    await db.execute(credit, (n % 500,))

        singly, _ = await closed_loop(one, 1, seconds)
    async with Inbox(url, remember=timedelta(days=1)) as inbox:
        batches = []

        async def batch(n):
            batches.append(
                await inbox.handle("bench", range(1000 * n, 1000 * n + 1000), apply, id=str)
            )

        await closed_loop(batch, 1, seconds)
    return {
        "inbox_per_s": round(sum(map(len, batches)) / seconds),
        "one_transaction_each_per_s": singly,
    }


def on_kafka(command, measure, sitting):
    env = {"BOOTSTRAP": sitting.kafka.address, "RECORDS": sitting.sized(SINK_EVENTS)}
    if not sitting.kafka.named("ping"):
        sitting.kafka.create(["ping", "pong", "events"], 8)
    with (
        sitting.scratch() as folder,
        Worker(command, env, Path(folder), cpu=sitting.core) as worker,
    ):
        figures = asyncio.run(measure(sitting, worker))
        worker.stop()
    return figures


def on_postgres(sitting):
    from tests.postgres import Postgres

    os.sched_setaffinity(0, sitting.cores)  # the server and its client share them all
    with Postgres() as postgres:
        return asyncio.run(inboxes(postgres.url, SECONDS * sitting.args.scale))


CASES = {
    "commands": partial(on_kafka, faust_worker("effects_job"), commands),
    "echo": partial(on_kafka, f"exec {sys.executable} effects_job.py", echoes),
    "sink": partial(on_kafka, faust_worker("effects_job"), sink),
    "inbox": on_postgres,
}


def main():
    with Sitting("effects", options(__doc__, CASES).parse_args()) as sitting:
        chosen = sitting.chosen(CASES)
        if "commands" in chosen:
            warm_up(sitting)
        for name in chosen:
            sitting.measure(name, partial(CASES[name], sitting))


if __name__ == "__main__":
    main()
