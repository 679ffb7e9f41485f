#!/usr/bin/env python3
"""`make bench`: ingather and its rivals on the referee's job, side by side, each on one core."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from ingather.broker import Broker

HERE = Path(__file__).parent
WORKER = f"exec {sys.executable} -m faust -A {{}}_job worker --without-web"
INGATHER = WORKER.format("auction")

# A command, its share of the bids, and options. The slower systems get fewer, to take as long.
SYSTEMS = {
    "ingather": (INGATHER, 1, []),
    "forwarded": (INGATHER, 1, ["--partitioner", "consistent_random"]),
    "projection": (WORKER.format("projection"), 1, ["--job", "projection"]),
    "streams": ("COMMIT_MS=1000 exec rivals/rival streams", 1, []),
    "quix": ("COMMIT_MS=1000 exec rivals/rival quix", 0.3, []),
    "faust": ("exec rivals/rival faust", 0.04, []),
}


def referee(address, core, command, *options):
    arguments = ["--bootstrap", address, "--cpu", str(core), *map(str, options), command]
    done = subprocess.run(
        [sys.executable, "referee.py", *arguments], cwd=HERE, stdout=subprocess.PIPE
    )
    if done.returncode:
        sys.exit(f"`{command}` was not exact: {done.stdout.decode()}")
    return json.loads(done.stdout)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bids", type=int, default=5_000_000)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument(
        "--against", nargs="*", default=list(SYSTEMS)[1:], choices=list(SYSTEMS)[1:]
    )
    args = parser.parse_args()
    core, *others = sorted(os.sched_getaffinity(0))
    os.sched_setaffinity(0, others or [core])  # the broker and the referee inherit this
    for name in args.against:
        if "rivals/" in SYSTEMS[name][0]:
            subprocess.run([HERE / "rivals" / "rival", name, "--install"], check=True)

    reports = {name: [] for name in ["ingather", *args.against]}
    with tempfile.TemporaryDirectory() as folder, Broker(Path(folder)) as broker:
        referee(broker.address, core, INGATHER, "--bids", 500_000)  # warms the broker up
        for _ in range(args.runs):
            for name in reports:
                command, share, options = SYSTEMS[name]
                report = referee(
                    broker.address, core, command, "--bids", int(args.bids * share), *options
                )
                print(name, json.dumps(report), flush=True)
                if "bids_per_s" not in report:
                    sys.exit("That was too short to time. Raise --bids.")
                reports[name].append(report)

    rates = {
        name: statistics.median(r["bids_per_s"] for r in runs) for name, runs in reports.items()
    }
    print(f"\n{'system':10}{'bids/s':>10}{'peak MB':>10}{'ingather is':>14}")
    for name, rate in rates.items():
        peak = max(report["peak_mb"] for report in reports[name])
        print(f"{name:10}{rate:10,.0f}{peak:10}{rates['ingather'] / rate:13.2f}x")


if __name__ == "__main__":
    main()
