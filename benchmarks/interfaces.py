"""The rest of the wide suite: the command line, Simulation, a cold restore, and an idle worker."""

import csv
import json
import re
import statistics
import sys
import time
from collections import Counter
from collections.abc import Callable
from functools import partial
from operator import itemgetter
from pathlib import Path

from loads import bids, rounds, winners
from sitting import Sitting
from topics import unique
from trial import RUNNING, Trial, size_mb
from worker import Failed, Worker

INGATHER = Path(sys.executable).with_name("ingather")
SMALL, LARGE, PROBES, IDLE_S = 100, 150_000, 50, 5


def execute(sitting: Sitting, command: str, **env: str) -> tuple[dict, str]:
    """What a pinned command cost, and what it printed."""
    env = {"BOOTSTRAP": "127.0.0.1:1", "APP_ID": "a", "IN_TOPIC": "bids", "OUT_TOPIC": "won"} | env
    with sitting.scratch() as folder:
        started = time.monotonic()
        with Worker(f"exec {command}", env, Path(folder), cpu=sitting.core) as process:
            cpu_s, peak = process.run_out()
            cost = {"seconds": time.monotonic() - started, "cpu_s": cpu_s, "peak_mb": peak >> 20}
            return cost, process.said().decode()


def write(path: Path, records: list[dict]) -> None:
    with path.open("w", newline="") as file:
        if path.suffix == ".csv":
            csv.writer(file).writerows([records[0].keys(), *(bid.values() for bid in records)])
        else:
            file.writelines(f"{json.dumps(bid)}\n" for bid in records)


def on_files(what: str, suffix: str, use: Callable, sitting: Sitting) -> dict:
    """The small file is nearly all start-up, so the difference is what the records cost."""
    counts, costs, path = [], [], sitting.folder / f"bids.{suffix}"
    for size in (SMALL, SMALL + sitting.sized(LARGE)):
        records = list(bids(size))
        write(path, records)
        counts.append(len(records))
        costs.append(use(sitting, path, records))
    small, large = costs
    return {
        "what": what,
        "records": counts[1],
        "cpu_us": round((large["cpu_s"] - small["cpu_s"]) / (counts[1] - counts[0]) * 1e6, 2),
        "peak_mb": large["peak_mb"],
        "small_file_s": round(small["seconds"], 2),
        "large_file_s": round(large["seconds"], 2),
    }


def printing(command: str, sitting: Sitting, path: Path, records: list[dict]) -> dict:
    cost, output = execute(sitting, f"{command} {path}")
    if Counter(re.findall(r'"id":"(\w+)"', output)) != Counter(winners(records)):
        raise Failed(f"the winners are not the right ones\n{output[-1000:]}")
    return cost


def in_time(sitting: Sitting, path: Path, records: list[dict]) -> dict:
    """The price stands in for a time, so each auction's timers fire at moments of their own."""
    times = {bid["id"]: 1.7e9 + 1500 * n / len(records) for n, bid in enumerate(records)}
    timed = sorted((bid | {"price": times[bid["id"]]} for bid in records), key=itemgetter("price"))
    write(path, timed)
    return printing(f"{INGATHER} run -A auction_job --time price", sitting, path, timed)


def sending(sitting: Sitting, path: Path, records: list[dict]) -> dict:
    kafka, topic = sitting.kafka, unique("sent")
    kafka.create([topic], 8)
    command = f"{INGATHER} send -A auction_job {topic} {path}"
    cost, _ = execute(sitting, command, BOOTSTRAP=kafka.address, IN_TOPIC=topic)
    found = Counter(tuple(json.loads(value).items()) for value in kafka.contents(topic))
    if found != Counter(tuple(bid.items()) for bid in records):
        raise Failed("the topic does not hold what the file does")
    return cost


def start_up(sitting: Sitting) -> dict:
    runs = [execute(sitting, f"{INGATHER} --help") for _ in range(3)]
    if any("redrive" not in output for _, output in runs):
        raise Failed("the help does not list the commands")
    return {"help_s": round(statistics.median(cost["seconds"] for cost, _ in runs), 2)}


def restore(sitting: Sitting) -> dict:
    """The last bids are held back. They close their auctions only if the state has come back."""
    records, topic = list(rounds(sitting.sized(1_000_000))), unique("load")
    early, probes = records[:-PROBES], records[-PROBES:]
    sitting.kafka.create([topic], 8)
    sitting.kafka.fill([topic], early)
    with Trial(sitting, "auction_job", [topic]) as trial:
        trial.start()
        processing_s = trial.finish(len(early), winners(early))["seconds"]
        trial.worker.stop()
        trial.worker.restart(wipe=True)
        trial.worker.wait_for("Setting newly assigned")
        assigned = time.monotonic()
        trial.worker.wait_for(RUNNING, trial.partitions)
        restore_s = time.monotonic() - assigned
        sitting.kafka.fill([topic], probes)
        trial.finish(len(records), winners(records))
        changelog_mb = size_mb(sitting.segments(f"{trial.name}-*-changelog"))
    return {
        "records": len(early),
        "changelog_mb": changelog_mb,
        "processing_s": processing_s,
        "restore_s": round(restore_s, 2),
        "times_as_fast": round(processing_s / restore_s, 1),
    }


def at_rest(partitions: int, sitting: Sitting) -> dict:
    records, topic = list(rounds(5000))[:-500], unique("load")  # some auctions stay open
    sitting.kafka.create([topic], partitions)
    sitting.kafka.fill([topic], records)
    with Trial(sitting, "auction_job", [topic], partitions) as trial:
        trial.start()
        trial.worker.wait_for(RUNNING, partitions)
        trial.finish(len(records), winners(records))
        before_s, _ = trial.worker.usage()
        time.sleep(IDLE_S)  # a whole period of the worker's housekeeping
        after_s, rss = trial.worker.usage()
        if trial.worker.process.poll() is not None:
            raise trial.worker.failure("the worker ended")
    return {"percent_of_a_core": round((after_s - before_s) / IDLE_S * 100, 1), "mb": rss >> 20}


running = partial(printing, f"{INGATHER} run -A auction_job")
simulating = partial(printing, f"{sys.executable} simulation_job.py")

CASES = {
    "run-csv": partial(on_files, "`ingather run` on CSV", "csv", running),
    "run-jsonl": partial(on_files, "`ingather run` on JSON Lines", "jsonl", running),
    "run-timed": partial(on_files, "`ingather run --time` on JSON Lines", "jsonl", in_time),
    "send-csv": partial(on_files, "`ingather send` of CSV", "csv", sending),
    "send-jsonl": partial(on_files, "`ingather send` of JSON Lines", "jsonl", sending),
    "simulation": partial(on_files, "`Simulation`, 1,000 records a send", "jsonl", simulating),
    "start-up": start_up,
    "restore": restore,
    "rest-8": partial(at_rest, 8),
    "rest-64": partial(at_rest, 64),
}
