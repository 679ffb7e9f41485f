#!/usr/bin/env python3
"""ingather and its rivals on the referee's jobs, in turns, each on one core."""

import re
import statistics
import subprocess
from functools import partial
from pathlib import Path

import referee
import report
from sitting import Sitting, options
from worker import HERE, Failed, faust_worker

INGATHER, STREAMS = faust_worker("auction_job"), "exec rivals/rival streams"
PROJECTION, LIVE = ["--job", "projection"], ["--rate", 2000]

# Rivals commit as often as ingather does in a backlog.
# A command, its records, and the referee's options. The slow systems get fewer, to take as long.
SYSTEMS = {
    "ingather": (INGATHER, 5_000_000, []),
    "streams": (f"COMMIT_MS=2000 {STREAMS}", 5_000_000, []),
    "structs": (f"STRUCTS=1 {INGATHER}", 5_000_000, []),
    "folded": (f"FOLDED=1 COMMIT_MS=2000 {STREAMS}", 5_000_000, []),
    "loop": ("exec rivals/rival loop", 5_000_000, []),
    "quix": ("COMMIT_MS=2000 exec rivals/rival quix", 750_000, []),
    "faust": ("exec rivals/rival faust", 150_000, []),
    "projection-ingather": (faust_worker("projection_job"), 3_000_000, PROJECTION),
    "projection-streams": (f"JOB=Projection COMMIT_MS=2000 {STREAMS}", 3_000_000, PROJECTION),
    "projection-loop": ("JOB=Projection exec rivals/rival loop", 3_000_000, PROJECTION),
    "latency-ingather": (INGATHER, 80_000, LIVE),
    "latency-streams": (f"COMMIT_MS=10 {STREAMS}", 80_000, LIVE),
}
FIGURES = ["bids", "bids_per_s", "cpu_us_per_bid", "cpu_s", "peak_mb", "p50_ms", "p99_ms"]


def race(sitting: Sitting, feeds: dict, command: str, records: int, more: list) -> dict:
    args = referee.parse("--cpu", sitting.core, "--bids", sitting.sized(records), *more, command)
    feed = feeds.get((args.job, args.bids, args.rate)) or referee.Feed(sitting.kafka, args)
    if not args.rate:  # every system, in every run, reads the very same backlog
        feeds[args.job, args.bids, args.rate] = feed
    with sitting.scratch() as folder:
        found = referee.race(sitting.kafka, args, feed, Path(folder))
        if not referee.is_exact(found):
            raise Failed(f"not exact: {found}\n{Path(folder, 'worker0.log').read_text()[-2000:]}")
    if "note" in found:
        raise Failed("exact, but too short to time: raise --scale")
    return {name: found[name] for name in FIGURES if name in found}


def warm_up(sitting: Sitting) -> None:
    """A fresh broker is slow at small transactions until its JIT has seen many."""
    live = ["--rate", 5000, "--warm-up", 2]
    sitting.attempt("warm-up", partial(race, sitting, {}, INGATHER, 100_000, live))


def medians(runs: list[dict]) -> dict:
    if failed := [run for run in runs if "failed" in run]:
        return failed[0] | {"runs": runs}
    return {name: statistics.median(run[name] for run in runs) for name in runs[0]} | {"runs": runs}


def main() -> None:
    parser = options(__doc__, SYSTEMS)
    parser.add_argument("--runs", type=int, default=3)
    with Sitting("compare", parser.parse_args()) as sitting:
        runs = {name: [] for name in sitting.chosen(SYSTEMS)}
        for rival in set(re.findall(r"rivals/rival (\w+)", str([SYSTEMS[n][0] for n in runs]))):
            subprocess.run([HERE / "rivals" / "rival", rival, "--install"], check=True)
        warm_up(sitting)
        feeds = {}
        for _ in range(sitting.args.runs):
            for name, done in runs.items():
                done.append(sitting.attempt(name, partial(race, sitting, feeds, *SYSTEMS[name])))
                sitting.record(name, medians(done))
        print(report.compared(sitting.results()))


if __name__ == "__main__":
    main()
