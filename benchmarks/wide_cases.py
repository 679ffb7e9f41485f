"""The wide suite's table: each case's job, its input, and a plain model of its answers."""

import random
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from operator import itemgetter
from typing import NamedTuple

import loads
import results
from loads import VENDORS, bids, keyed, repeated, rounds, tallies, winners

Records = list[dict]
price = itemgetter("price")


class Load(NamedTuple):
    """Cases with equal loads read the same topic."""

    records: Callable[[int], Iterable[dict]]
    size: int
    step_ms: int | None = None
    """Timestamps are old and this far apart. With 0, an exact order sets no bid aside."""
    partitions: int = 8
    topics: int = 1
    key: str = "auction"
    partitioner: str = "murmur2_random"
    wire: str = "json"


class Case(NamedTuple):
    what: str
    job: str
    load: Load
    answers: Callable[[Records], Iterable[str]] = winners
    results: Callable = results.TopicResults
    controls: tuple[slice, int] | None = None
    """Which auctions get a control record, and how many ms after their bids."""


def each_group(answer: Callable[[Records], str]) -> Callable[[Records], Iterable[str]]:
    def answers(records: Records) -> Iterable[str]:
        groups = defaultdict(list)
        for bid in records:
            groups[bid["auction"]].append(bid)
        return map(answer, groups.values())

    return answers


def ids(records: Records) -> set[str]:
    return {bid["id"] for bid in records}


def verdicts(records: Records) -> Iterable[str]:
    return (
        f"{b['id']} {'rejected' if b['vendor'] == VENDORS[-1] else 'accepted'}" for b in records
    )


def lines(total: int) -> Iterable[dict]:
    return (event for event, _ in loads.line_events(total))


def trails(events: Records) -> Iterable[str]:
    ordered = {(event["line"], event["number"]): event for event in events}
    trail, quantity = defaultdict(str), Counter()
    for (line, _), event in sorted(ordered.items()):
        trail[line] += event["status"][0]
        quantity[line] += event["quantity"]
    return (f"{trail[line]}{quantity[line]}" for line in trail)


def twice_each(total: int) -> Iterable[dict]:
    keys, rng = range(total // 2), random.Random(1)
    return keyed(rng.sample(keys, len(keys)) + rng.sample(keys, len(keys)))


def padded(total: int) -> Iterable[dict]:
    def pad(bid: dict) -> dict:  # a repeat must get the same padding
        return bid | {"item": random.Random(bid["id"]).randbytes(5000).hex()}

    return map(pad, bids(total, total // 20))


AUCTION, JOB = "auction_job", "wide_jobs:"
BIDS, ROUNDS, INSTANT = Load(bids, 500_000), Load(rounds, 500_000), Load(rounds, 400_000, 0)
REPEATS = Load(bids, 200_000)
ALL, ONE = slice(None), slice(1)

CASES = {
    "auction": Case("The auction job, on 8 partitions", AUCTION, BIDS),
    "count": Case(
        "`count=5`, with `highest`",
        JOB + "count",
        ROUNDS,
        each_group(lambda group: max(group, key=price)["id"]),
    ),
    "expect": Case("`expect=` five senders", JOB + "expect", ROUNDS),
    "match": Case("`match=` the fifth bid", JOB + "match", ROUNDS),
    "timeout": Case("`timeout=`, five bids a group", JOB + "timeout", INSTANT),
    "idle": Case("`idle=`, five bids a group", JOB + "idle", INSTANT),
    "at": Case("`at=`, five bids a group", JOB + "at", INSTANT),
    "signal": Case("`signal=`, one a group", JOB + "signal", INSTANT, controls=(ALL, 1)),
    "signal_all": Case("One `signal_all=`", JOB + "signal_all", INSTANT, controls=(ONE, 1)),
    "opened_by": Case("`opened_by=` and a count", JOB + "opened_by", INSTANT, controls=(ALL, -1)),
    "lowest": Case("`lowest` of five", JOB + "lowest", ROUNDS),
    "first": Case("`first` of five", JOB + "first", ROUNDS, each_group(lambda g: g[0]["id"])),
    "fold": Case(
        "`fold` of five", JOB + "fold", ROUNDS, each_group(lambda g: str(sum(map(price, g))))
    ),
    "collect": Case(
        "`collect` of five",
        JOB + "collect",
        ROUNDS,
        each_group(lambda group: " ".join(bid["id"] for bid in group)),
    ),
    "using": Case(
        "`using` a class",
        JOB + "using",
        ROUNDS,
        each_group(lambda group: sorted(group, key=price)[1]["id"]),
    ),
    "map": Case("`map`, and a write for each record", JOB + "mapped", ROUNDS, ids),
    "storm": Case(
        "Each record is a group, and all time out at once",
        JOB + "timeout",
        Load(lambda n: keyed(range(n)), 150_000, 0),
        ids,
    ),
    "exact-backlog": Case(
        "`timeout=` over old records 1 ms apart", JOB + "timeout", Load(rounds, 200_000, 1)
    ),
    "resequence": Case(
        "Shuffled events put in order",
        JOB + "resequence",
        Load(lines, 300_000, key="line"),
        lambda events: {event["line"] for event in events},
    ),
    "projection": Case(
        "Four topics resequenced into a table",
        "projection_job",
        Load(lines, 300_000, key="line", topics=4),
        trails,
    ),
    "table": Case("A table that counts", JOB + "table", ROUNDS, tallies),
    "forwarding": Case(
        "The auction job from a crc32 producer",
        AUCTION,
        Load(bids, 300_000, partitioner="consistent_random"),
    ),
    "key_by": Case("`key_by`, then `lowest`", JOB + "key_by", Load(rounds, 200_000)),
    "split": Case("Three parts a record, then `lowest`", JOB + "split", Load(rounds, 200_000)),
    "rejoin": Case(
        "Three parts a record, rejoined",
        JOB + "rejoin",
        Load(rounds, 20_000),
        lambda records: ("{id} {item} {vendor}".format_map(bid).upper() for bid in records),
    ),
    "commands": Case(
        "A command and its reply",
        JOB + "commands",
        Load(rounds, 120_000, wire="commands"),
        verdicts,
        results.replies,
    ),
    "call": Case(
        "A flow calls, and handles, a command", JOB + "call", Load(rounds, 40_000), verdicts
    ),
    "sink": Case("A sink that does no I/O", JOB + "to_sink", ROUNDS, ids, results.FileResults),
    "inbox-sqlite": Case("The SQLite inbox", JOB + "sqlite", REPEATS, ids, results.in_sqlite),
    "inbox-postgres": Case(
        "The PostgreSQL inbox, without the server's CPU",
        JOB + "postgres",
        REPEATS,
        ids,
        results.in_postgres,
    ),
    "avro": Case("The auction job in Avro", JOB + "avro", Load(bids, 200_000, wire="avro")),
    "keys-hot": Case(
        "`dedup` and a table, one key",
        JOB + "dedup_table",
        Load(lambda n: repeated(keyed([0] * n)), 250_000),
        tallies,
    ),
    "keys-zipf": Case(
        "`dedup` and a table, 100,000 Zipf keys",
        JOB + "dedup_table",
        Load(lambda n: repeated(keyed(loads.zipf(n))), 250_000),
        tallies,
    ),
    "keys-distinct": Case(
        "`dedup` and a table, a new key each time",
        JOB + "dedup_table",
        Load(lambda n: repeated(keyed(range(n))), 250_000),
        tallies,
    ),
    "large-state": Case(
        "A table of 2 KB states, each visited twice at random",
        JOB + "large_state",
        Load(twice_each, 400_000),
        tallies,
    ),
    "large-records": Case("The auction job on 10 KB records", AUCTION, Load(padded, 40_000)),
    "partitions-1": Case("The auction job, on 1 partition", AUCTION, BIDS._replace(partitions=1)),
    "partitions-64": Case(
        "The auction job, on 64 partitions", AUCTION, BIDS._replace(partitions=64)
    ),
}
