import asyncio
import contextlib
import json
import signal
import sqlite3
import time
from decimal import Decimal

import faust
import psycopg
import pytest
from confluent_kafka import Producer

from ingather import Topic, sink
from ingather.agents import pump
from tests.kafka.effects import Event
from tests.kafka.rig import ROOT, events, eventually


def start(rig, kind, name="worker", **env):
    return rig.worker(kind, name, module="tests.kafka.effects", folder=rig.folder, **env)


def delivered(rig, at_least):
    def read():
        file = rig.folder / "delivered"
        lines = file.read_text().split("\n")[:-1] if file.exists() else []
        return len({json.loads(line)[1] for line in lines}) >= at_least and lines

    return [json.loads(line) for line in eventually(read, f"{at_least} deliveries")]


def test_a_failing_event_holds_its_own_key_and_the_position_but_no_other_key(rig):
    rig.create("in", partitions=1)
    rig.send(
        "in", [{"key": "A", "n": 1, "does": "fail"}, {"key": "A", "n": 2}, {"key": "B", "n": 3}]
    )
    worker = start(rig, "deliver")
    time.sleep(5)
    assert [n for _, n, _ in delivered(rig, 1)] == [3]
    worker.stop()
    (rig.folder / "mended").touch()
    worker.start()
    rig.handled(group="sink")
    deliveries = delivered(rig, 3)
    assert [n for key, n, _ in deliveries if key == "A"] == [1, 2]
    again = [idempotency_key for key, _, idempotency_key in deliveries if key == "B"]
    assert (len(again), len(set(again)), len({d[2] for d in deliveries})) == (2, 1, 3)


def test_what_keeps_failing_hangs_or_does_not_decode_becomes_a_dead_letter(rig):
    rig.create("in", partitions=1)
    bad = [
        {"key": "A", "does": "fail"},
        {"key": "A", "does": "hang"},
        b"{",
        None,
        {"key": "A", "does": "cancel"},
    ]
    rig.send("in", [*bad, {"key": "A", "n": 9}])
    start(rig, "deliver", attempts=2)
    letters = {
        letter["origin"]["offset"]: letter["error"] for letter in rig.expect("sink-dead-letters", 5)
    }
    for offset, cause in enumerate(
        ["ConnectionError: down", "TimeoutError", "Invalid JSON", "no value", "cancelled"]
    ):
        assert cause in letters[offset]
    assert [n for _, n, _ in delivered(rig, 1)] == [9]


def test_each_key_is_delivered_in_order_through_a_rebalance_and_a_kill(rig):
    first = start(rig, "deliver", "a")
    eventually(lambda: "waits for the topic" in first.log, "the worker")
    rig.create("in")
    rig.send("in", events(10_000, keys=50))
    start(rig, "deliver", "b").running()
    rig.send("in", events(10_000, keys=50, start=10_000))
    first.kill()
    firsts = {}
    for key, n, _ in delivered(rig, 20_000):
        firsts.setdefault(key, {})[n] = None
    assert {key: list(ns) for key, ns in firsts.items()} == {
        f"k{k}": list(range(k, 20_000, 50)) for k in range(50)
    }


async def test_a_sink_that_is_stopping_takes_no_partition_from_a_rebalance(rig, monkeypatch):
    rig.create("in")
    app = faust.App(rig.app, broker=f"kafka://{rig.address}", broker_heartbeat_interval=0.2)
    topic, handled = Topic(rig.name("in"), Event, key=lambda event: event.key), {}

    def make(name):
        async def note(event):
            handled.setdefault(name, []).append(event.n)

        return pump.Pump(app, sink("sink", topic)(note))

    async def until(condition):
        await asyncio.to_thread(eventually, condition, "the sinks")

    leaving, staying, leave_group = make("leaving"), make("staying"), pump._leave_group

    async def leave_after_a_rebalance(member):
        monkeypatch.setattr(pump, "_leave_group", leave_group)
        running.append(asyncio.create_task(staying.run()))
        await until(lambda: len(member.assignment()) == 2)
        rig.send("in", events(100, keys=100, start=100))
        await until(lambda: "staying" in handled)
        await leave_group(member)

    monkeypatch.setattr(pump, "_leave_group", leave_after_a_rebalance)
    running = [asyncio.create_task(leaving.run())]
    try:
        rig.send("in", events(100, keys=100))
        await until(lambda: len(handled.get("leaving", ())) == 100)
        await leaving.stop()
        await running[0]
        assert leaving._tenure.done()
        await until(lambda: len(handled["staying"]) >= 100)
    finally:
        await asyncio.gather(leaving.stop(), staying.stop())
        await asyncio.gather(*running)
    assert sorted(handled["leaving"]) == list(range(100))
    assert sorted(handled["staying"]) == list(range(100, 200))


@pytest.fixture(params=["sqlite", "postgres"])
def sql(request, tmp_path):
    """Where the database is, and a function that reads its effects."""
    is_sqlite = request.param == "sqlite"
    where = str(tmp_path / "db") if is_sqlite else request.getfixturevalue("database")

    def run(statement):
        with contextlib.closing((sqlite3 if is_sqlite else psycopg).connect(where)) as db:
            cursor = db.execute(statement)
            rows = cursor.fetchall() if cursor.description else []
            db.commit()
        return [value for (value,) in rows]

    run("CREATE TABLE effects (n integer)")
    return where, lambda: run("SELECT n FROM effects ORDER BY n")


def test_one_sql_effect_whether_the_handler_raises_or_the_worker_dies(rig, sql):
    where, effects = sql
    rig.create("in", partitions=1)
    sent = events(3000, keys=10)
    for n, does in [(5, "fail once"), (6, "fail"), (1500, "die inside"), (2500, "die after")]:
        sent[n]["does"] = does
    rig.send("in", sent + sent[100:200])
    worker = start(rig, "inbox", database=where)
    for _ in range(2):
        assert worker.process.wait(120) == -signal.SIGKILL
        worker.start()
    rig.handled(group="sink")
    assert effects() == [n for n in range(3000) if n != 6]
    assert {
        json.loads(r.value())["origin"]["offset"] for r in rig.records("sink-dead-letters")
    } == {6}
    worker.stop()


def test_a_database_outage_pauses_the_inbox_and_makes_no_dead_letter(rig, postgres, database):
    with psycopg.connect(database) as db:
        db.execute("CREATE TABLE effects (n integer)")
    rig.create("in")
    rig.send("in", events(100, keys=10))
    worker = start(rig, "inbox", database=database)
    rig.handled(group="sink")
    postgres.crash()
    try:
        rig.send("in", events(200, keys=10))
        eventually(lambda: worker.log.count("waits for its database") > 20, "many retries")
    finally:
        postgres.start()
    rig.handled(group="sink")
    with psycopg.connect(database) as db:
        assert db.execute("SELECT count(*), count(DISTINCT n) FROM effects").fetchone() == (
            200,
            200,
        )
    assert rig.records("sink-dead-letters") == []


def test_the_vendor_totals_example(own_rig, database):
    producer = Producer(own_rig.config)
    for n in [1, 2, 3, 1]:
        producer.produce(
            "winners",
            json.dumps({"id": str(n), "auction": "a", "vendor": "v", "price": f"{n}.10"}),
            "a",
        )
    producer.flush()
    with psycopg.connect(database, autocommit=True) as db:
        db.execute((ROOT / "examples" / "vendors.sql").read_text())
        worker = own_rig.worker("", module="examples.vendors", database_url=database)
        eventually(lambda: db.execute("SELECT * FROM vendors").fetchall(), "the totals")
        worker.stop()
        assert db.execute("SELECT * FROM vendors").fetchall() == [("v", Decimal("6.30"))]
