"""A flow inside a Faust app."""

import base64
import itertools
import json

import pytest

from tests.kafka.rig import each, events, eventually


def test_faust_lists_the_flow_and_a_plain_agent_runs_beside_it(rig):
    rig.create("in", "end", partitions=8)
    rig.create("questions", "answers", partitions=8)
    worker = rig.worker("count", plain_agent=1)
    assert {row["name"] for row in json.loads(worker.command("--json", "tables"))} == {
        "total",
        "last",
        "asked",
    }
    agents = {row["name"]: row["topic"] for row in json.loads(worker.command("--json", "agents"))}
    assert agents["@flow"] == f"{rig.name('in')}, {rig.name('end')}"
    rig.worker("count", "heavy", plain_agent=1, ingather_weight=3).running(6)
    rig.send("in", events(60, keys=20))
    rig.handled()
    rig.send("questions", events(40, keys=20))
    answers = [(a["last"], a["asked"], a["count"]) for a in rig.expect("answers", 40)]
    assert sorted(answers) == [(last, asked, 3) for last in range(40, 60) for asked in (1, 2)]


def test_any_worker_serves_any_key_but_only_on_loopback(rig):
    rig.create("in", "end")
    workers = [rig.worker("count", name) for name in "ab"]
    for worker in workers:
        worker.running(2)
    rig.send("in", events(40, keys=20))
    rig.handled()
    for worker in workers:
        assert {key: worker.get("total", key)[1]["count"] for key in each(20, 0)} == each(20, 2)
        assert worker.get("total", "nobody")[0] == 404
        assert worker.get("total", "k0", host="example.org")[0] == 403


def test_odd_keys_are_served_or_not_ready_but_never_missing_through_rebalances(rig):
    rig.create("in", "end", partitions=6)
    keys = ["a/b", "/", "a b", " ", "é", "漢字/🙂", "a%2Fb", "a+b?c#d", "{a}", '["a","b"]']
    rig.send("in", [{"key": key} for index, key in enumerate(keys, 1) for _ in range(index)])
    workers = [rig.worker("count", name) for name in "ab"]
    rig.handled()

    def all_served():
        statuses = set()
        for worker, (count, key) in itertools.product(workers, enumerate(keys, 1)):
            status, group = worker.get("total", key)
            assert status == 503 or (status, group and group["count"]) == (200, count), key
            statuses.add(status)
        return statuses == {200}

    for worker in workers:
        worker.running()
    third = rig.worker("count", "c")
    eventually(lambda: all_served() and " is running" in third.log, "the third worker")
    workers.append(third)
    eventually(all_served, "every key from every worker")
    workers.pop(0).process.terminate()
    eventually(lambda: all_served() and rig.workers[0].process.poll() == 0, "the rest to serve")


def test_an_input_is_picked_up_when_it_appears(rig):
    worker = rig.worker("count").running(8)
    assert f"waits for the topic {rig.name('in')}" in worker.log
    assert not rig.size("in")
    rig.create("in", "end", partitions=8)
    rig.send("in", events(100, keys=10))
    assert rig.totals(10) == each(10, 10)


def test_a_worker_that_may_not_create_topics_lists_them(rig):
    rig.create("in")
    worker = rig.worker("copy", settings='{"topic_allow_declare": false}')
    log = worker.halted()
    assert (
        f"--topic {rig.name('flow-changelog-4')} --partitions 4 --replication-factor 1 "
        "--config cleanup.policy=compact" in log
    )
    assert "missing" in worker.cli("topics").stdout
    assert "missing" not in worker.cli("topics", "--create").stdout
    worker.start()
    rig.send("in", events(5, keys=5))
    rig.expect("out", 5)


def test_start_latest_skips_history_only_once(rig):
    rig.create("in", "end")
    rig.send("in", events(100, keys=10))
    worker = rig.worker("count", start="latest")
    rig.handled()
    worker.stop()
    rig.send("in", events(20, keys=10))
    worker.start()
    assert rig.totals(10) == each(10, 2)


@pytest.mark.parametrize("compression", ["gzip", "snappy", "lz4", "zstd"])
def test_bad_records_among_good_ones_in_compressed_batches(rig, compression):
    rig.create("in", partitions=1)
    bad = [b"\xff", b'{"key":', b"[]", b'{"key": 1}', None, b"", b"x" * 900_000]
    mixed = [record for n, value in enumerate(bad) for record in ({"key": "k", "n": n}, value)]
    rig.send("in", mixed, **{"compression.type": compression})
    rig.worker("copy")
    assert [event["n"] for event in rig.expect("out", 7)] == list(range(7))
    letters = rig.expect("flow-dead-letters", 7)
    assert [letter["origin"]["offset"] for letter in letters] == list(range(1, 14, 2))
    values = [letter["value"] and base64.urlsafe_b64decode(letter["value"]) for letter in letters]
    assert [value or None for value in values[:-1]] == [value or None for value in bad[:-1]]
    assert letters[-1]["truncated"]


def test_an_output_too_large_for_its_topic_fails_only_its_record(rig):
    rig.create("in", partitions=1)
    rig.create("out", config={"max.message.bytes": "2000"})
    sizes = range(1700, 2100)
    rig.send("in", [{"key": "k", "n": size, "padding": "x" * size} for size in sizes])
    rig.worker("copy")
    rig.handled()
    fitted = eventually(lambda: len(rig.records("out")), "the outputs")
    assert 100 < fitted < 300
    assert "max.message.bytes" in rig.expect("flow-dead-letters", len(sizes) - fitted)[0]["error"]


def test_a_large_group_survives_a_lost_disk_and_its_oversize_result_loses_nothing(rig):
    rig.create("in", partitions=1)
    rig.send("in", [{"key": "k", "n": n, "padding": "x" * 1000} for n in range(3000)])
    worker = rig.worker("collect", timeout_s=15)
    rig.handled()
    worker.stop().wipe().start()
    letters = rig.expect("flow-dead-letters", 3000)
    members = [json.loads(base64.urlsafe_b64decode(letter["value"])) for letter in letters]
    assert [member["n"] for member in members] == list(range(3000))
