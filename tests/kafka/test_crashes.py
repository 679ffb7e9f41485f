import contextlib
import signal
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from ingather.broker import Broker, free_port
from tests.kafka.rig import Rig, each, events, eventually


def test_counts_are_exact_through_kills_and_a_rebuild(rig):
    rig.create("in", "end")
    worker = rig.worker("count")
    for round in range(5):
        worker.running()
        rig.send("in", events(20_000, keys=100))
        time.sleep(0.03 * round)
        worker.kill().start()
    rig.handled()
    worker.running(4)
    assert sum(worker.get("total", key)[1]["count"] for key in each(100, 0)) == 100_000
    worker.stop().wipe().start()
    assert rig.totals(100) == each(100, 1000)


def test_a_kill_with_outputs_written_and_the_transaction_open(rig):
    rig.create("in", "end")
    rig.create("copy", partitions=7)
    rig.send("in", events(5000, keys=50))
    for _ in range(2):  # the second finds a changelog that ends in an open transaction
        assert rig.worker("count", copy=1, die_before_commit=1).process.wait(120) == -signal.SIGKILL
    rig.worker("count", copy=1)
    assert sorted(event["n"] for event in rig.expect("copy", 5000)) == list(range(5000))
    assert rig.totals(50) == each(50, 100)


def test_a_frozen_worker_writes_nothing_stale_and_rejoins(rig):
    rig.create("in", "end")
    frozen, other = (rig.worker("count", name, copy=1) for name in "ab")
    frozen.running(2), other.running(2)
    rig.send("in", events(20_000, keys=100))
    frozen.process.send_signal(signal.SIGSTOP)
    rig.send("in", events(20_000, keys=100, start=20_000))
    rig.expect("copy", 40_000)
    frozen.process.send_signal(signal.SIGCONT)
    other.stop()
    assert rig.totals(100) == each(100, 400)
    rig.expect("copy", 40_000)


def test_scaling_up_and_down_under_load(rig):
    rig.create("in", "end", partitions=6)
    workers, rounds = [], 0

    def load_until(condition):
        def send():
            nonlocal rounds
            rig.send("in", events(300, keys=100))
            rounds += 1
            return condition()

        eventually(send, "the workers to change")

    for name in "abc":
        workers.append(rig.worker("count", name))
        load_until(lambda: " is running" in workers[-1].log)
    for worker in workers[1:]:
        worker.process.terminate()
    load_until(lambda: [worker.process.poll() for worker in workers] == [None, 0, 0])
    assert rig.totals(100) == each(100, 3 * rounds)


@pytest.mark.parametrize(("fault", "seconds"), [("kill", 20), ("freeze", 30)])
def test_it_resumes_unaided_after_the_only_broker_was_away(own_broker, own_rig, fault, seconds):
    rig = own_rig
    rig.create("in", "end")
    worker = rig.worker("count", copy=1).running(4)
    rig.send("in", events(100_000, keys=100))
    own_broker.process.send_signal(signal.SIGKILL if fault == "kill" else signal.SIGSTOP)
    try:
        time.sleep(seconds)
    finally:
        own_broker.start() if fault == "kill" else own_broker.process.send_signal(signal.SIGCONT)
    rig.send("in", events(1000, keys=100, start=100_000))
    assert rig.totals(100) == each(100, 1010)
    assert len({event["n"] for event in rig.expect("copy", 101_000)}) == 101_000
    worker.stop()


def test_code_slower_than_every_timeout_still_takes_effect_once(rig):
    rig.create("in")
    slow = [{"key": key, "n": -1, "amount": 11} for key in ("k0", "k1")]
    rig.send("in", [*events(200, keys=20), *slow, *events(200, keys=20, start=200)])
    rig.worker("copy")
    assert sorted(event["n"] for event in rig.expect("out", 402)) == [-1, -1, *range(400)]


def test_a_second_worker_on_the_same_folder_is_refused(rig):
    rig.create("in", "end")
    rig.worker("count").running(4)
    assert "Give each worker its own folder" in rig.worker("count").halted()
    rig.send("in", events(10, keys=1))
    assert rig.totals(1) == each(1, 10)


def test_a_damaged_store_is_rebuilt(rig):
    rig.create("in", "end")
    rig.send("in", events(4000, keys=2000))
    worker = rig.worker("count")
    rig.handled()
    worker.stop()
    tables = list(worker.folder.rglob("*.sst"))
    assert tables
    for number, table in enumerate(tables):
        with table.open("r+b") as file:
            file.truncate(10) if number % 2 else file.write(b"garbage" * 100)
    worker.start()
    assert rig.totals(2000) == each(2000, 2)


def test_a_disk_that_takes_no_more_is_a_clear_stop_and_loses_nothing(rig):
    rig.create("in", "open", partitions=1)
    worker = rig.worker("requests").running()
    psutil.Process(worker.process.pid).rlimit(psutil.RLIMIT_FSIZE, (200_000, 200_000))
    rig.send("open", [{"key": f"k{n}", "n": 1, "padding": f"{n}" * 2000} for n in range(6000)])
    assert "Free space or repair the disk" in worker.halted()
    worker.start()
    rig.send("in", events(6000, keys=6000))
    assert len({result["key"] for result in rig.expect("out", 6000)}) == 6000


def test_rebalances_of_many_partitions_leak_no_descriptors(rig):
    rig.create("in", "end", partitions=64)
    limited = ["sh", "-c", 'ulimit -n 1024 && exec "$@"', "sh"]
    worker = rig.worker("count", "a", wrapper=limited).running(64)
    counts, done = [], threading.Event()

    def page_through():
        statuses, after = Counter(), ""
        while not done.wait(0.1):
            status, page = worker.http(f"/ingather/api/flows/flow/table?name=total&limit=50{after}")
            statuses[status] += 1
            if status == 200:
                after = f"&after={page['reached']}" if page["reached"] else ""
        return statuses

    with ThreadPoolExecutor(1) as client:
        paging = client.submit(page_through)
        try:
            for round in range(1, 11):  # each is two rebalances
                rig.send("in", events(1000, keys=1000))
                rig.worker("count", "b", wrapper=limited).running(32).stop()
                worker.running(64 + 32 * round)
                counts.append(psutil.Process(worker.process.pid).num_fds())
        finally:
            done.set()
    assert {200} <= paging.result().keys() <= {200, 503}
    assert rig.totals(1000) == each(1000, 10)
    assert not any("RocksDB cannot use" in other.whole_log for other in rig.workers)
    # A store gains a table file each time that it closes, and every fourth merges them.
    assert min(counts[5:]) <= max(counts[:5]), counts
    assert max(counts[5:]) <= max(counts[:5]) + 64, counts


def test_workers_start_while_a_broker_is_down_and_still_listed(tmp_path):
    port, controller, doomed_port = free_port(), free_port(), free_port()
    shared = {
        "controller.quorum.voters": f"1@127.0.0.1:{controller}",
        "broker.session.timeout.ms": 15_000,
    }
    listeners = f"PLAINTEXT://127.0.0.1:{port},CONTROLLER://127.0.0.1:{controller}"
    second = {
        "node.id": 2,
        "process.roles": "broker",
        "listeners": f"PLAINTEXT://127.0.0.1:{doomed_port}",
    }
    with (
        Broker(tmp_path / "kafka1", port, shared | {"listeners": listeners}) as broker,
        contextlib.closing(Rig(broker.address, tmp_path)) as rig,
    ):
        rig.create("in", "end")
        first = rig.worker("count", "a").running(4).stop()  # so the first broker has every topic
        with Broker(tmp_path / "kafka2", doomed_port, shared | second) as doomed:
            eventually(lambda: len(rig.admin.list_topics(timeout=30).brokers) == 2, "a second")
            doomed.process.kill()
        # Each asks a broker at random, so it takes several for one to ask the dead one.
        for worker in [first.start(), rig.worker("count", "b"), rig.worker("count", "c")]:
            worker.running()
        rig.send("in", events(100, keys=10))
        assert rig.totals(10) == each(10, 10)
