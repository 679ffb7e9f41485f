import json
import os
import random
import shutil
import subprocess
import sys
import time

import pytest
from click.testing import CliRunner
from confluent_kafka import Consumer, TopicPartition
from confluent_kafka.admin import NewPartitions

from ingather.cli import main
from tests.kafka.rig import ROOT, each, events, eventually

CRC32 = {"partitioner": "consistent_random"}


def runs(outputs):
    found = {}
    for event in outputs:
        found.setdefault(event["key"], []).append(event["n"])
    return found


def numbered(keys, count):
    return [{"key": f"k{key}", "n": n} for n in range(1, count + 1) for key in range(keys)]


def route_size(rig, partitions):
    """How many offsets the route topic has used, and how many it still holds."""
    reader = Consumer(rig.config | {"group.id": "unused"})
    name = rig.name(f"flow-route-{partitions}")
    spans = [reader.get_watermark_offsets(TopicPartition(name, p), 10) for p in range(partitions)]
    reader.close()
    return sum(end for _, end in spans), sum(end - first for first, end in spans)


def test_two_partitioners_give_one_ordered_run_for_each_key(rig):
    rig.create("in", "in2", "in3", partitions=12)
    for name in "ab":
        rig.worker("ordered", name).running()
    history = numbered(100, 40)
    rig.send("in", [event for event in history if event["n"] % 2])
    rig.send("in", [event for event in history if not event["n"] % 2], **CRC32)
    assert runs(rig.expect("out", 4000)) == each(100, list(range(1, 41)))
    assert route_size(rig, 12)[0] > 0
    eventually(lambda: route_size(rig, 12)[1] == 0, "handled route records to be deleted")


def test_inputs_of_different_sizes_never_make_two_half_groups(rig):
    rig.create("open", partitions=5)
    rig.create("in", partitions=8)
    rig.worker("requests")
    rig.send("open", [{"key": f"k{n}", "n": 4} for n in range(100)])
    rig.send("in", events(200, keys=100))
    rig.send("in", [json.dumps(event) for event in events(200, keys=100)], keyless=True)
    assert {result["key"]: result["value"] for result in rig.expect("out", 100)} == each(100, 4)


@pytest.mark.parametrize("live", [True, False])
def test_an_input_that_grows(rig, live):
    rig.create("in", "end")
    rig.send("in", events(500, keys=100))
    worker = rig.worker("count")
    rig.handled()
    if not live:
        worker.stop()
    rig.admin.create_partitions([NewPartitions(rig.name("in"), 6)])[rig.name("in")].result()
    eventually(lambda: rig.size("in") == 6, "the topic to grow")
    rig.send("in", events(500, keys=100), **{"client.id": "sees six partitions"})
    if not live:
        worker.start()
    assert {record.partition() for record in rig.expect_records("in", 1000)} == set(range(6))
    assert rig.totals(100) == each(100, 10)


def test_long_histories_over_three_topics_through_a_rebalance(rig):
    topics = ["in", "in2", "in3"]
    rig.create(*topics)
    history = numbered(10, 2000)
    random.Random(1).shuffle(history)
    rig.worker("ordered", "a").running(4)
    for index in (0, 2):
        rig.send(topics[index], [event for event in history if event["n"] % 3 == index])
    second = rig.worker("ordered", "b")
    eventually(lambda: "newly assigned" in second.log, "the rebalance")
    rig.send(topics[1], [event for event in history if event["n"] % 3 == 1], **CRC32)
    assert runs(rig.expect("out", 20_000)) == each(10, list(range(1, 2001)))


def test_a_deadline_after_key_by_waits_for_a_dead_workers_earlier_deadlines(rig):
    rig.create("in")
    workers = [rig.worker("two_stages", name, timeout_s=8) for name in "ab"]
    for worker in workers:
        worker.running(2)
    rig.send("in", events(200, keys=200))
    time.sleep(5)
    workers[1].kill()  # its groups time out long after the other's, and after the total would
    totals = rig.expect("out", 2)
    assert sum(total["value"] for total in totals) == 200
    assert rig.records("late") == []


def test_a_topic_declared_as_crc32_is_read_with_no_hop(rig):
    rig.create("in", "end")
    workers = [rig.worker("count", name, partitioner="crc32") for name in "ab"]
    for worker in workers:
        worker.running(2)
    rig.send("in", events(100, keys=20), **CRC32)
    rig.handled()
    assert {key: workers[0].get("total", key)[1]["count"] for key in each(20, 0)} == each(20, 5)
    assert route_size(rig, 4) == (0, 0)


@pytest.mark.skipif(not shutil.which("kcat") and not os.environ.get("CI"), reason="needs kcat")
def test_ebay_bids_from_kcat_with_its_defaults(rig, public_data):
    rows = public_data("ebay_auction_bids.csv")
    bids = [
        {"key": row["auctionid"], "n": n, "amount": float(row["bid"])} for n, row in enumerate(rows)
    ]
    best = {}
    for bid in bids:
        best[bid["key"]] = max(best.get(bid["key"], bid), bid, key=lambda bid: bid["amount"])
    rig.create("in", "end", partitions=12)
    rig.worker("ebay")
    for topic, values in [("in", bids), ("end", [{"key": key} for key in best])]:
        lines = "".join(f"{value['key']}\t{json.dumps(value)}\n" for value in values)
        kcat = ["kcat", "-P", "-b", rig.address, "-t", rig.name(topic), "-K", "\t"]
        subprocess.run(kcat, input=lines, text=True, check=True)
    winners = {result["key"]: result["value"]["n"] for result in rig.expect("out", 628)}
    assert winners == {key: bid["n"] for key, bid in best.items()}


def test_real_loan_cases_come_out_whole_and_in_order_through_kills(rig, public_data):
    rows = public_data("bpic2012_loans_first1000.csv")
    topics, rng = {"A": "in", "O": "in2", "W": "in3"}, random.Random(1)
    history = [
        {"key": r["case_id"], "n": int(r["event_no"]), "padding": r["activity"]} for r in rows
    ]
    sent = history + rng.sample(history, len(history) // 10)
    rng.shuffle(sent)
    rig.create(*topics.values(), partitions=8)
    workers = [rig.worker("loans", name) for name in "ab"]
    for round, start in enumerate(range(0, len(sent), 8100)):
        worker = workers[round % 2].running()
        for prefix, topic in topics.items():
            part = [event for event in sent[start : start + 8100] if event["padding"][0] == prefix]
            rig.send(topic, part, **(CRC32 if prefix == "W" else {}))
        worker.kill().start()
    assert runs(rig.expect("ordered", len(history))) == runs(history)
    assert {result["reason"] for result in rig.expect("out", 204)} == {"expect"}
    assert {outcome["reason"] for outcome in rig.expect("incomplete", 796)} == {"give_up_if"}


def test_the_package_example_is_wrong_only_without_the_resequencer():
    command = [sys.executable, "-m", "examples.out_of_order"]
    *_, without, with_ = subprocess.check_output(command, cwd=ROOT, text=True).splitlines()
    assert int(without.split()[0].replace(",", "")) > 1000
    assert with_.split() == ["0", "end", "wrong", "with", "the", "resequencer"]


def test_skew_of_a_live_topic(rig):
    rig.create("in")
    rig.send("in", events(100, keys=100) + 900 * [{"key": "hot"}])

    def skew(topic):
        command = ["skew", "--json", "--broker", rig.address, "--topic", rig.name(topic)]
        return CliRunner().invoke(main, command)

    report = json.loads(skew("in").output)
    placed = [record.partition() for record in rig.expect_records("in", 1000)]
    assert [load["records"] for load in report["partitions"]] == [placed.count(p) for p in range(4)]
    assert (report["hottest"][0]["key"], report["hottest"][0]["records"]) == ("hot", 900)
    assert "There is no topic" in skew("nothing").output
