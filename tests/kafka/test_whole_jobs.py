import json
import os
import random
import subprocess
import sys

import pytest

from tests.kafka.rig import ROOT


def test_ebay_auctions_have_one_right_winner_each_through_kills(rig, public_data):
    rows = public_data("ebay_auction_bids.csv")
    bids = [
        {"key": row["auctionid"], "n": n, "amount": float(row["bid"])} for n, row in enumerate(rows)
    ]
    bids.sort(key=lambda bid: float(rows[bid["n"]]["bidtime"]))
    last = {bid["key"]: bid for bid in bids}
    rig.create("in", "end", partitions=8)
    worker, rng = rig.worker("ebay"), random.Random(1)
    for round, start in enumerate(range(0, len(bids), 3000)):
        part = bids[start : start + 3000]
        worker.running()
        rig.send("in", part + rng.sample(part, 150))
        rig.send("end", [{"key": bid["key"]} for bid in part if last[bid["key"]] is bid])
        worker.kill()
        (worker.wipe() if round % 2 else worker).start()

    winners = {result["key"]: result["value"] for result in rig.expect("out", 628)}
    best = {
        key: max((bid for bid in bids if bid["key"] == key), key=lambda bid: bid["amount"])
        for key in last
    }
    assert {key: bid["n"] for key, bid in winners.items()} == {
        key: bid["n"] for key, bid in best.items()
    }
    differing = {
        row["auctionid"]
        for row in rows
        if winners[row["auctionid"]]["amount"] != float(row["price"])
    }
    assert differing == {"3016587753", "3017736272"}  # as in the data itself
    assert rig.records("late") == rig.records("incomplete") == []


@pytest.mark.parametrize(
    "faults",
    [
        "--bids 300000 --kills 2",
        "--bids 300000 --kills 2 --wipe",
        "--bids 60000 --rate 5000 --workers 3 --freezes 1",
    ],
)
def test_the_referee_finds_nothing_missing_doubled_or_wrong(kafka, faults):
    worker = f"exec {sys.executable} -m faust -A auction_job worker --without-web"
    referee = [sys.executable, "referee.py", "--bootstrap", kafka, *faults.split(), worker]
    done = subprocess.run(referee, cwd=ROOT / "benchmarks", capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    report = json.loads(done.stdout)
    assert report.get("kill") or report.get("freeze")
    assert "worker_exits" not in report


def test_the_demo_gives_the_same_outcomes_with_and_without_a_broker():
    def demo(**env):
        command = [sys.executable, "-m", "examples.demo"]
        output = subprocess.check_output(command, cwd=ROOT, env=os.environ | env, text=True)
        return output.rsplit("\n\n", 1)

    (on_kafka, outcomes), (in_process, same) = demo(), demo(PATH="")
    assert "faust -A" in on_kafka
    assert "runs in-process" in in_process
    assert outcomes == same
    assert [line.split()[0] for line in outcomes.splitlines()] == 5 * ["won"] + ["unsold"] + 3 * [
        "late"
    ]


@pytest.mark.parametrize("example", ["loans", "audit", "market"])
def test_an_example_runs_as_a_worker(own_rig, example):
    own_rig.worker("", module=f"examples.{example}").running(8).stop()
