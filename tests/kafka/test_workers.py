"""Several workers: shares, standbys, deploys and resizing."""

import re
import time

import pytest

from tests.kafka.rig import each, events, eventually

CRC32 = {"partitioner": "consistent_random"}


def taken(worker):
    return re.findall(r"partition (\d+) is running", worker.log)


def test_a_heavier_worker_takes_its_share_and_the_rest_keep_running(rig):
    rig.create("in", "end", partitions=12)
    light = rig.worker("count", "light").running(12)
    heavy = rig.worker("count", "heavy", ingather_weight=2).running(8)
    rig.send("in", events(1000, keys=100))
    assert rig.totals(100) == each(100, 10)
    assert (len(taken(light)), len(taken(heavy))) == (12, 8)


def test_a_standby_follows_the_changelog_and_takes_over_with_little_to_read(rig):
    rig.create("in", "end", partitions=1)
    owner = rig.worker("count", "owner").running()
    standby = rig.worker("count", "standby")
    eventually(lambda: "warm standby" in standby.log, "the standby")
    rig.send("in", events(20_000, keys=20_000))
    rig.handled()
    owner.stop()
    [read] = re.findall(r"is running, after (\d+) changelog", standby.running().log)
    assert int(read) < 100
    assert rig.totals(20_000) == each(20_000, 1)


@pytest.mark.parametrize("addition", ["step", "hop"])
def test_a_rolling_deploy_that_adds_a_step(rig, addition):
    rig.create("in", "end", partitions=6)
    workers = [rig.worker("count", name) for name in "abc"]
    for worker in workers:
        worker.running()
    for round, worker in enumerate(workers):
        rig.send("in", events(500, keys=100, start=1000 * round), **CRC32)
        worker.stop().env["ADD"] = addition
        rig.send("in", events(500, keys=100, start=1000 * round + 500))
        worker.start().running()
    assert rig.totals(100) == each(100, 30)
    assert [worker.process.poll() for worker in workers] == [None] * 3
    assert not any("which this flow does not have" in worker.whole_log for worker in workers)


@pytest.mark.parametrize("partitions", [3, 7])
def test_resizing_moves_open_groups_ids_buffers_and_records_on_their_way(rig, partitions):
    rig.create("in", "end")
    worker = rig.worker("everything", partitions=4).running(4)
    history = [{"key": f"k{key}", "n": n} for n in range(1, 301) for key in range(40)]
    rig.send("in", [event for event in history if event["n"] not in (100, 300)], **CRC32)
    eventually(lambda: rig.records("flow-route-4"), "records to be on their way")
    worker.kill().env["PARTITIONS"] = str(partitions)
    assert "faust -A <app> resize" in worker.start().halted()
    assert f"from 4 to {partitions}" in worker.wipe().command("resize")
    assert not rig.size("flow-changelog-4")
    worker.start().running(partitions)
    rig.send("in", history)
    assert {result["key"]: result["value"] for result in rig.expect("out", 40)} == {
        f"k{key}": list(range(1, 301)) for key in range(40)
    }
    rig.send("end", [{"key": "end"}])
    assert {result["key"]: result["value"] for result in rig.expect("totals", 40)} == each(40, 300)


def test_resizing_keeps_deadlines_and_waits_for_every_worker_to_stop(rig):
    rig.create("in", "end")
    left = rig.worker("count", "left", timeout_s=30).running(4)
    rig.send("in", events(200, keys=100))
    rig.handled()
    resized = rig.worker("count", "resized", partitions=6)
    resized.halted()
    assert "Stop them all" in resized.command("resize", status=1)
    left.stop()
    resized.command("resize")
    resized.start()
    assert {result["key"]: result["value"] for result in rig.expect("out", 100)} == each(100, 2)


def test_commits_with_nothing_to_send_are_spaced_and_the_last_is_not_forgotten(rig):
    rig.create("in", "end", partitions=1)
    worker, started = rig.worker("count").running(), time.monotonic()
    for event in events(300, keys=1):
        rig.send("in", [event], **{"linger.ms": 0})
        time.sleep(0.005)
    eventually(lambda: (worker.get("total", "k0")[1] or {}).get("count") == 300, "the last one")
    allowed = 3 + (time.monotonic() - started) / 0.05
    checkpoints = [record for record in rig.records("flow-changelog-1") if record.key() == b"C"]
    assert 2 <= len(checkpoints) <= allowed
