#!/usr/bin/env python3
"""Commands, a sink and the PostgreSQL inbox, each beside its yardstick. Workers get one core."""

import argparse
import asyncio
import contextlib
import itertools
import json
import os
import re
import statistics
import sys
import tempfile
import time
from datetime import timedelta
from pathlib import Path

import psycopg
from aiokafka import AIOKafkaConsumer, AIOKafkaProducer
from compare import INGATHER, referee
from confluent_kafka.admin import AdminClient, NewTopic
from effects_job import EVENTS, ORDER, SINK_EVENTS, Items
from referee import Worker

from ingather import Client
from ingather.broker import Broker
from ingather.postgres import Inbox

sys.path.append(str(Path(__file__).parents[1]))
from tests.postgres import Postgres

SECONDS, KEYS, IN_FLIGHT = 10, 1000, 500


async def closed_loop(call, callers, seconds=SECONDS):
    """Calls a second, and their median wait in ms."""
    waits, numbers, end = [], itertools.count(), time.perf_counter() + seconds

    async def caller():
        while (started := time.perf_counter()) < end:
            await call(next(numbers))
            waits.append(time.perf_counter() - started)

    await asyncio.gather(*(caller() for _ in range(callers)))
    return round(len(waits) / seconds), round(statistics.median(waits) * 1000, 1)


async def commands(address):
    async with Client(address) as client:

        def call(n):
            return client.call(ORDER, Items(sku=str(n % KEYS)))

        await closed_loop(call, 50, 5)
        (_, median_ms), (rate, _) = await closed_loop(call, 1), await closed_loop(call, IN_FLIGHT)
    return {"call_p50_ms": median_ms, "calls_per_s": rate}


async def echoes(address):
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
        await closed_loop(call, 50, 5)
        rate, _ = await closed_loop(call, IN_FLIGHT)
        listening.cancel()
    return {"echoes_per_s": rate}


async def sink(address, worker):
    async with AIOKafkaProducer(bootstrap_servers=address, linger_ms=20) as producer:
        for n in range(SINK_EVENTS):
            record = EVENTS.encode(Items(sku=str(n % KEYS)))
            await producer.send(record.topic, record.value, record.key)
    async with asyncio.timeout(300):
        while not (found := re.search(r"sink rate (\d+)", worker.log.read_text())):
            await asyncio.sleep(0.5)
    return {"sink_events_per_s": int(found[1])}


async def inboxes(url):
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

        singly, _ = await closed_loop(one, 1)
    async with Inbox(url, remember=timedelta(days=1)) as inbox:
        batches = []

        async def batch(n):
            batches.append(
                await inbox.handle("bench", range(1000 * n, 1000 * n + 1000), apply, id=str)
            )

        await closed_loop(batch, 1)
    return {
        "inbox_per_s": round(sum(map(len, batches)) / SECONDS),
        "one_transaction_each_per_s": singly,
    }


def main():
    os.chdir(Path(__file__).parent)
    with Postgres() as postgres:
        print(json.dumps(asyncio.run(inboxes(postgres.url))), flush=True)
    core, *others = sorted(os.sched_getaffinity(0))
    os.sched_setaffinity(0, others or [core])
    with tempfile.TemporaryDirectory() as folder, Broker(Path(folder, "kafka")) as broker:
        address = broker.address
        admin = AdminClient({"bootstrap.servers": address, "log_level": 0})
        for created in admin.create_topics(
            [NewTopic(name, 8, 1) for name in ("ping", "pong", "events")]
        ).values():
            created.result()

        @contextlib.contextmanager
        def running(arguments):
            options = argparse.Namespace(
                cpu=str(core), command=f"exec {sys.executable} {arguments}"
            )
            worker = Worker(options, os.environ | {"BOOTSTRAP": address}, Path(folder), 0)
            try:
                yield worker
            finally:
                worker.kill()

        referee(address, core, INGATHER, "--bids", 120_000, "--rate", 2000)  # warms the broker up
        auction = referee(address, core, INGATHER, "--bids", 40_000, "--rate", 2000)
        print(
            json.dumps({"auction_p50_ms": auction["p50_ms"], "auction_p99_ms": auction["p99_ms"]})
        )
        with running("-m faust -A effects_job worker --without-web") as worker:
            print(json.dumps(asyncio.run(commands(address))), flush=True)
            print(json.dumps(asyncio.run(sink(address, worker))), flush=True)
        with running("effects_job.py"):
            print(json.dumps(asyncio.run(echoes(address))))


if __name__ == "__main__":
    main()
