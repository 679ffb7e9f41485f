"""`make demo`: the auction example on a real Kafka, fed with duplicates and stragglers.

With `--stay` it keeps running, to show the pages.
"""

import asyncio
import contextlib
import itertools
import random
import sys
import tempfile
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from pathlib import Path
from typing import Any

from examples.auction import BIDS, LATE_BIDS, UNSOLD, WINNERS, Bid, flow
from examples.harness import Outcomes, receive, send, worker
from ingather import Client, Topic
from ingather.broker import Broker, BrokerError, free_port
from ingather.testing import Simulation

OUTPUTS: list[Topic[Any]] = [WINNERS, UNSOLD, LATE_BIDS]
BIDS_PER_AUCTION = {"bolts": 3, "cable": 4, "gears": 3, "paint": 2, "pumps": 5, "steel": 3}
OUTCOMES = sum(1 + max(0, count - 3) for count in BIDS_PER_AUCTION.values())


def sample() -> list[Bid]:
    rng = random.Random(7)
    bids = [
        Bid(
            id=f"{item}-{number}",
            auction=item,
            vendor=f"vendor-{number}",
            price=Decimal(rng.randrange(1000, 9999)).scaleb(-2),
        )
        for item, count in BIDS_PER_AUCTION.items()
        for number in range(1, count + 1)
    ]
    bids += rng.sample(bids, 6)
    rng.shuffle(bids)
    return bids


def in_process(bids: list[Bid], sent: datetime) -> Outcomes:
    with Simulation(flow, now=sent) as simulation:
        simulation.send(BIDS, *bids)
        simulation.advance(datetime.now(UTC) - sent)
        return {topic.name: simulation.take(topic) for topic in OUTPUTS}


async def trickle(address: str) -> None:
    rng = random.Random()
    async with Client(address) as client:
        for number in itertools.count():
            auction, vendor = f"lot-{number // 3 + rng.randrange(20)}", f"vendor-{rng.randrange(9)}"
            bid = Bid(
                id=vendor, auction=auction, vendor=vendor, price=Decimal(rng.randrange(10, 99))
            )
            await client.send(BIDS, bid)
            await asyncio.sleep(rng.expovariate(50))


def show(outcomes: Outcomes) -> None:
    print()
    for bid in sorted(outcomes[WINNERS.name], key=lambda bid: bid.auction):
        print(f"won     {bid.auction}  by {bid.vendor} at {bid.price}")
    for auction in outcomes[UNSOLD.name]:
        print(f"unsold  {auction.key}  with {len(auction.members)} of 3 bids")
    for late in sorted(outcomes[LATE_BIDS.name], key=lambda late: late.value.id):
        print(f"late    {late.key}  from {late.value.vendor} at {late.value.price}")


def main() -> None:
    bids = sample()
    sent = datetime.now(UTC) - timedelta(hours=2)
    repeats = len(bids) - len({bid.id for bid in bids})
    print(f"{len(bids)} bids, {repeats} of them duplicates, were placed two hours ago.")
    print("An auction takes the lowest of three bids, and gives up after an hour.\n")
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="ingather-demo-")))
        try:
            print("Starting Kafka. Maven downloads it the first time.", flush=True)
            address = stack.enter_context(Broker(folder / "kafka")).address
        except BrokerError as error:
            print(f"{error}\nWith no broker, the same flow runs in-process instead.")
            show(in_process(bids, sent))
            return
        asyncio.run(send(address, [(BIDS, bid) for bid in bids], at=sent))
        port = free_port() if "--stay" in sys.argv else None
        stack.enter_context(worker("examples.auction", address, folder / "worker", port))
        show(asyncio.run(receive(address, OUTPUTS, OUTCOMES)))
        if port:
            print(
                f"\nSee http://127.0.0.1:{port}/ingather/ while bids trickle in. Ctrl-C ends it.",
                flush=True,
            )
            with contextlib.suppress(KeyboardInterrupt):
                asyncio.run(trickle(address))


if __name__ == "__main__":
    main()
