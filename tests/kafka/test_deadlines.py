import time

import pytest

from tests.kafka.rig import each, events, eventually


def written_s(record):
    return record.timestamp()[1] / 1000


def test_quiet_partitions_close_their_groups_while_one_is_busy(rig):
    rig.create("in", "end")
    rig.worker("count", timeout_s=3).running(4)
    sent = time.time()
    rig.send("in", events(20, keys=20))

    def busy_until_all_close():
        rig.send("in", [{"key": "k0"}])
        return len(rig.records("out")) == 20

    eventually(busy_until_all_close, "all groups to close")
    assert {record.partition() for record in rig.records("out")} == {0, 1, 2, 3}
    assert min(map(written_s, rig.records("out"))) >= sent + 2.99
    assert {result["reason"] for result in rig.expect("out", 20)} == {"timeout"}


def test_the_groups_of_a_killed_worker_time_out_on_the_other(rig):
    rig.create("in", "end")
    workers = [rig.worker("count", name, timeout_s=10) for name in "ab"]
    for worker in workers:
        worker.running(2)
    rig.send("in", events(200, keys=200))
    rig.handled()
    workers[0].kill()
    assert {result["key"]: result["value"] for result in rig.expect("out", 200)} == each(200, 1)


def test_a_restart_does_not_move_a_deadline(rig):
    rig.create("in", "end")
    worker = rig.worker("count", timeout_s=10).running(4)
    rig.send("in", [{"key": "k"}])
    sent = written_s(eventually(lambda: rig.records("in"), "the input")[0])
    before = eventually(lambda: worker.get("total", "k")[1], "the group")
    assert before["deadline_ms"] >= round(sent * 1000) + 10_000
    worker.stop().start()
    rig.expect("out", 1)
    assert written_s(rig.records("out")[0]) * 1000 >= before["deadline_ms"]
    assert worker.get("total", "k")[1]["expires_ms"] == before["deadline_ms"] + 3_600_000


@pytest.mark.parametrize("partitioner", ["murmur2_random", "consistent_random"])
def test_a_deadline_waits_for_replies_in_a_backlog(rig, partitioner):
    rig.create("in", "open")
    worker = rig.worker("requests", timeout_s=20).running(4)
    requests = [{"key": f"k{n}", "n": 1} for n in range(600)]
    rig.send("open", requests)
    rig.handled("open")
    opened = time.time()
    worker.kill()
    rig.send(
        "in",
        [{"key": f"noise{n}", "n": -1} for n in range(50_000)] + requests[:500],
        partitioner=partitioner,
    )
    time.sleep(opened + 20 - time.time())
    rig.send("in", requests[500:], partitioner=partitioner)
    worker.start()
    assert {result["key"] for result in rig.expect("out", 500)} == set(each(500, 1))
    assert {outcome["key"] for outcome in rig.expect("incomplete", 100)} == {
        r["key"] for r in requests[500:]
    }
    rig.expect("late", 100)


def test_a_last_member_that_races_its_deadline_in_a_rebalance_gives_one_outcome(rig):
    rig.create("in", "end")
    settings = {"count": 2, "timeout_s": 4}
    rig.worker("count", "a", **settings).running(4)
    opened = time.time()
    rig.send("in", events(500, keys=500))
    time.sleep(1.5)
    second = rig.worker("count", "b", **settings)
    for tenth in range(10):
        time.sleep(max(0, opened + 3.96 + tenth / 100 - time.time()))
        rig.send("in", events(50, keys=500, start=50 * tenth))
    second.running(2)
    results = rig.expect("out", 500)
    assert {result["key"] for result in results} == set(each(500, 1))
    late = rig.expect("late", sum(result["value"] == 1 for result in results))
    assert {item["key"] for item in late} == {r["key"] for r in results if r["value"] == 1}
