"""Three brokers and three workers under faults. `make chaos` runs it at full size."""

import contextlib
import itertools
import json
import os
import random
import signal
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from ingather.broker import Broker, free_port
from tests.kafka.rig import Rig, eventually

FAULTS = int(os.environ.get("CHAOS_FAULTS", 8))
KEYS = int(os.environ.get("CHAOS_RECORDS", 40_000)) // 10
PLAN = ["broker", "kill", "broker", "freeze", "wipe", "broker", "scale", "kill"]


@pytest.fixture
def brokers(tmp_path):
    ports = {node: (free_port(), free_port()) for node in (1, 2, 3)}
    shared = {
        "controller.quorum.voters": ",".join(
            f"{node}@127.0.0.1:{own[1]}" for node, own in ports.items()
        ),
        "default.replication.factor": 3,
        "min.insync.replicas": 2,
        "offsets.topic.replication.factor": 3,
        "transaction.state.log.replication.factor": 3,
        "transaction.state.log.min.isr": 2,
        "broker.session.timeout.ms": 4000,
        "broker.heartbeat.interval.ms": 500,
    }
    nodes = [
        Broker(
            tmp_path / f"kafka{node}",
            port,
            shared
            | {
                "node.id": node,
                "listeners": f"PLAINTEXT://127.0.0.1:{port},CONTROLLER://127.0.0.1:{controller}",
            },
        )
        for node, (port, controller) in ports.items()
    ]
    with ThreadPoolExecutor(3) as threads:
        try:
            list(threads.map(Broker.start, nodes))
            yield nodes
        finally:
            for node in nodes:
                node.process.kill()
                node.process.wait()


def test_nothing_is_lost_doubled_or_reordered(brokers, tmp_path):
    rng, rig = random.Random(1), Rig(",".join(broker.address for broker in brokers), tmp_path)
    events = [{"key": f"k{key}", "n": n} for key in range(KEYS) for n in range(1, 11)]
    events += rng.sample(events, len(events) // 20)
    events.sort(key=lambda event: int(event["key"][1:]) + rng.uniform(0, 2000))
    with (
        contextlib.closing(rig),
        contextlib.closing(sqlite3.connect(tmp_path / "db", timeout=60)) as db,
    ):
        db.execute("CREATE TABLE effects (key)")
        rig.create("in", partitions=8, replicas=3)
        urls = ";".join(f"kafka://{broker.address}" for broker in brokers)
        workers = [
            rig.worker(
                "", name, module="tests.kafka.chaos_app", database=tmp_path / "db", broker_url=urls
            )
            for name in "abc"
        ]
        workers[0].running()  # topics get a replica on each broker that is up
        victims = itertools.cycle(brokers)

        def is_whole():
            topics = rig.admin.list_topics(timeout=30).topics.values()
            partitions = [p for topic in topics for p in topic.partitions.values()]
            return all(len(p.isrs) == len(p.replicas) for p in partitions)

        for number, fault in enumerate(itertools.islice(itertools.cycle(PLAN), FAULTS)):
            worker = rng.choice(workers).running()
            rig.send(
                "in",
                events[number * len(events) // FAULTS : (number + 1) * len(events) // FAULTS],
                partitioner="consistent_random",
            )
            time.sleep(rng.uniform(0, 0.3))
            if fault == "broker":
                eventually(is_whole, "every replica to catch up")
                victim = next(victims)
                victim.process.kill()
                victim.start()
            elif fault == "freeze":
                worker.process.send_signal(signal.SIGSTOP)
                time.sleep(rng.choice([2, 8]))
                worker.process.send_signal(signal.SIGCONT)
            elif fault == "scale":
                worker.stop().start()
            else:
                worker.kill()
                (worker.wipe() if fault == "wipe" else worker).start()

        done = rig.expect("done", KEYS)
        runs, tickets = {}, {}
        for record in rig.expect_records("ordered", 10 * KEYS):
            runs.setdefault(record.key(), []).append(json.loads(record.value())["n"])
        for whole in done:
            tickets.setdefault(whole["key"][-1], []).append(whole["ticket"])
        assert all(
            run == list(range(1, 11)) for run in [*runs.values(), *(w["numbers"] for w in done)]
        )
        assert len({whole["key"] for whole in done}) == KEYS
        assert all(sorted(issued) == list(range(1, KEYS // 10 + 1)) for issued in tickets.values())
        rig.handled("done", "sink")
        assert db.execute("SELECT count(*), count(DISTINCT key) FROM effects").fetchone() == (
            KEYS,
            KEYS,
        )
        assert rig.records("flow-dead-letters") == rig.records("sink-dead-letters") == []
        changelog = rig.admin.list_topics(timeout=30).topics[rig.name("flow-changelog-6")]
        assert {len(partition.replicas) for partition in changelog.partitions.values()} == {3}
        assert [worker.process.poll() for worker in workers] == [None] * 3
