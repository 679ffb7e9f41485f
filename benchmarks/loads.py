"""Seeded input in several shapes, and plain models of the right answers to it."""

import itertools
import random
from collections import Counter
from collections.abc import Iterable, Iterator

GROUP_SIZE = 5
OPEN = 20_000
VENDORS = [f"vendor-{number}" for number in range(GROUP_SIZE)]
STATUSES = ["created", "in_transit", "deleted", "placed"]
SCHEMA = {
    "type": "record",
    "name": "Bid",
    "fields": [
        *({"name": name, "type": "string"} for name in ("id", "auction", "item", "vendor")),
        {"name": "price", "type": "double"},
    ],
}

Judged = Iterator[tuple[dict, str | None]]


def auction_count(total: int) -> int:
    return max(1, round(total / (GROUP_SIZE * 1.06)))


def _bid(rng: random.Random, number: int, vendor: str) -> dict:
    return {
        "id": rng.randbytes(16).hex(),
        "auction": f"auction-{number:08d}",
        "item": f"item-{number % 9973}",
        "vendor": vendor,
        "price": (100 + int(rng.random() * 300)) / 4,  # randrange takes several times as long
    }


def bids(total: int, open_at_once: int = OPEN, seed: int = 1) -> Iterator[dict]:
    """Yield about `total` bids: 5% are redeliveries and 1% come after their auction closed."""
    return repeated(_fresh_bids(total, open_at_once, random.Random(seed)), seed)


def _fresh_bids(total: int, open_at_once: int, rng: random.Random) -> Iterator[dict]:
    vendors = [f"vendor-{number}" for number in range(500)]
    waiting = ([number, 0] for number in range(auction_count(total)))
    live, closed = list(itertools.islice(waiting, open_at_once)), []
    while live:
        slot = int(rng.random() * len(live))
        entry = live[slot]
        yield _bid(rng, entry[0], vendors[int(rng.random() * len(vendors))])
        entry[1] += 1
        if entry[1] == GROUP_SIZE:
            closed.append(entry[0])
            live[slot] = live[-1]
            live.pop()
            live += itertools.islice(waiting, 1)
        if closed and rng.random() < 0.01:
            yield _bid(rng, rng.choice(closed), rng.choice(vendors))


def repeated(records: Iterable[dict], seed: int = 1) -> Iterator[dict]:
    """After one record in twenty, an earlier one comes again."""
    rng, recent = random.Random(f"repeats {seed}"), []
    for record in records:
        yield record
        if len(recent) < 50_000:
            recent.append(record)
        else:
            recent[int(rng.random() * len(recent))] = record
        if rng.random() < 0.05:
            yield rng.choice(recent)


def rounds(total: int, open_at_once: int = OPEN) -> Iterator[dict]:
    """Each vendor in turn bids in every auction of a batch, so all of them are open at once."""
    rng, auctions = random.Random(1), range(max(1, total // GROUP_SIZE))
    for start in auctions[::open_at_once]:
        batch = list(auctions[start : start + open_at_once])
        for vendor in VENDORS:
            rng.shuffle(batch)
            for number in batch:
                yield _bid(rng, number, vendor)


def keyed(numbers: Iterable[int]) -> Iterator[dict]:
    """A bid in each of these auctions, from the vendors in turn."""
    rng = random.Random(1)
    return map(_bid, itertools.repeat(rng), numbers, itertools.cycle(VENDORS))


def zipf(total: int, keys: int = 100_000) -> list[int]:
    return random.Random(1).choices(range(keys), [1 / (n + 1) for n in range(keys)], k=total)


def judged(bids: Iterable[dict]) -> Judged:
    """Yield the bids. The one that closes an auction comes with the winner's id."""
    prices: dict[str, dict[str, float] | None] = {}
    for bid in bids:
        winner, offers = None, prices.setdefault(bid["auction"], {})
        if offers is not None:
            offers[bid["id"]] = bid["price"]
            if len(offers) == GROUP_SIZE:
                winner, prices[bid["auction"]] = min(offers, key=offers.get), None
        yield bid, winner


def winners(bids: Iterable[dict]) -> list[str]:
    return [winner for _, winner in judged(bids) if winner]


def tallied(bids: Iterable[dict]) -> Judged:
    """Yield the bids. A new one from the last vendor comes with its auction's count so far."""
    seen, counts = set(), Counter()
    for bid in bids:
        is_new = bid["id"] not in seen
        seen.add(bid["id"])
        counts[bid["auction"]] += is_new
        is_answered = is_new and bid["vendor"] == VENDORS[-1]
        yield bid, f"{bid['id']} {counts[bid['auction']]}" if is_answered else None


def tallies(bids: Iterable[dict]) -> list[str]:
    return [tally for _, tally in tallied(bids) if tally]


def judged_bids(total: int, open_at_once: int = OPEN, seed: int = 1) -> Judged:
    return judged(bids(total, open_at_once, seed))


def line_events(total: int, open_at_once: int = OPEN, seed: int = 1) -> Judged:
    """Yield about `total` events, 6% of them repeats. A line's last one comes with its result."""
    rng = random.Random(seed)

    def history(number: int) -> list:
        events = [
            {
                "line": f"line-{number:08d}",
                "number": n,
                "status": rng.choice(STATUSES),
                "quantity": rng.randrange(1, 100),
            }
            for n in range(1, GROUP_SIZE + 1)
        ]
        result = "".join(event["status"][0] for event in events) + str(
            sum(event["quantity"] for event in events)
        )
        rng.shuffle(events)
        return [(events[0], result), *((event, None) for event in events[1:])]

    waiting = map(history, range(auction_count(total)))
    live = list(itertools.islice(waiting, open_at_once))
    while live:
        slot = rng.randrange(len(live))
        event, result = live[slot].pop()
        yield event, result
        if rng.random() < 0.06:
            yield event, None
        if not live[slot]:
            live[slot] = live[-1]
            live.pop()
            live += itertools.islice(waiting, 1)
