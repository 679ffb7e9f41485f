#!/usr/bin/env python3
"""Whether memory, the cost of a record and the stored state stay bounded as the input grows."""

import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import pairwise, repeat

import loads
import report
from loads import Judged, judged, keyed, repeated, rounds
from results import TopicResults, dead_letters
from sitting import Sitting, options
from topics import old_stamps, paced, unique
from trial import Trial, size_mb
from worker import Failed

STEADY_RATE, STEADY_S, LEVEL = 35_000, 100, 1.3
# A day of Kafka's own settings, in seconds. Compaction spares the open segment and new tombstones.
HASTENED = {"segment.ms": "2000", "delete.retention.ms": "2000"}


def noting(load: Judged, answers: list[str]) -> Iterator[dict]:
    for record, answer in load:
        if answer:
            answers.append(answer)
        yield record


def backlog(
    what: str,
    job: str,
    load: Callable[[Callable[[int], int]], Judged],
    sitting: Sitting,
    partitions: int = 8,
    results: Callable = TopicResults,
    is_overdue: bool = False,
) -> dict:
    kafka, topic, expected = sitting.kafka, unique("load"), []
    kafka.create([topic], partitions)
    stamps = old_stamps(round(time.time() - 600) * 1000) if is_overdue else None
    count = kafka.fill([topic], noting(load(sitting.sized), expected), extras=stamps)
    with Trial(sitting, job, [topic], partitions, results) as trial:
        trial.callback(kafka.delete, topic)
        return {"what": what} | trial.measure(count, expected)


def auctions(records: int, open_at_once: int, **more) -> Callable[[Sitting], dict]:
    what = f"The auction job, {open_at_once:,} open, on {more.get('partitions', 8)} partitions"

    def load(sized: Callable[[int], int]) -> Judged:
        return judged(repeated(rounds(sized(records), sized(open_at_once))))

    return partial(backlog, what, "auction_job", load, **more)


def each_answered(bids: Iterable[dict]) -> Judged:
    return ((bid, bid["id"]) for bid in bids)


def steady(sitting: Sitting) -> dict:
    """One partition, so that RocksDB flushes and compacts several times within the run."""
    kafka, topic, expected = sitting.kafka, unique("load"), []
    load = noting(judged(rounds(sitting.sized(STEADY_RATE * STEADY_S), 1000)), expected)
    kafka.create([topic], 1)
    with Trial(sitting, "wide_jobs:expiring", [topic], 1) as trial, ThreadPoolExecutor(1) as thread:
        trial.start()
        [changelog] = [name for name in kafka.named(trial.name) if "-changelog-" in name]
        kafka.configure(changelog, HASTENED)
        feeding = thread.submit(kafka.fill, [topic], paced(load, STEADY_RATE))
        sizes = {"store": [], "changelog": []}
        while not feeding.done():
            time.sleep(0.5)
            trial.results.poll()
            sizes["store"].append(size_mb(trial.worker.state.rglob("*.sst")))
            sizes["changelog"].append(size_mb(sitting.segments(changelog)))
        answered = trial.results.poll()
        figures = {"records": trial.finish(feeding.result(), expected)["records"]}
    if answered < 0.9 * len(expected):
        raise Failed("the worker fell behind, so the load was not steady")
    if not any(after < before for before, after in pairwise(sizes["changelog"])):
        raise Failed("the changelog was never compacted")
    for name, series in sizes.items():
        count = len(series)
        peaks = [max(series[n * count // 4 : (n + 1) * count // 4]) for n in range(4)]
        figures[f"{name}_peak_mb_by_quarter"] = peaks
        # Steady growth would make the second half's peak twice the first's.
        figures[f"{name}_levels_off"] = 0 < max(peaks[2:]) <= LEVEL * max(peaks[:2])
    return figures


CASES = {
    "records-1m": auctions(1_000_000, 20_000),
    "records-10m": auctions(10_000_000, 20_000),
    "open-200k": auctions(2_000_000, 200_000),
    "open-1m": auctions(5_000_000, 1_000_000),
    "one-key": partial(
        backlog,
        "`dedup` and a table: one key has every id",
        "wide_jobs:dedup_table",
        lambda sized: loads.tallied(repeated(keyed(repeat(0, sized(1_000_000))))),
    ),
    "deadlines": partial(
        backlog,
        "Each record is a group, and all are due in one millisecond",
        "wide_jobs:timeout",
        lambda sized: each_answered(keyed(range(sized(1_000_000)))),
        is_overdue=True,
    ),
    "all-raise": partial(
        backlog,
        "A function raises for every record",
        "wide_jobs:failing",
        lambda sized: each_answered(rounds(sized(200_000))),
        results=partial(dead_letters, "wide"),
    ),
    "all-invalid": partial(
        backlog,
        "No record fits its model",
        "auction_job",
        lambda sized: each_answered(bid | {"price": "lots"} for bid in rounds(sized(200_000))),
        results=partial(dead_letters, "auctions"),
    ),
    "steady": steady,
    # Last, as the broker takes a while to delete so many partitions.
    "partitions-256": auctions(1_000_000, 20_000, partitions=256),
}


def main() -> None:
    with Sitting("growth", options(__doc__, CASES).parse_args()) as sitting:
        for name in sitting.chosen(CASES):
            sitting.measure(name, partial(CASES[name], sitting))
        print(report.costs(sitting.results(), "growth", "records-1m"))


if __name__ == "__main__":
    main()
