"""`make demo`: the auction example on a real Kafka, fed with duplicates and stragglers."""

import asyncio
import random
import tempfile
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from pathlib import Path
from typing import Any

from examples.auction import BIDS, LATE_BIDS, UNSOLD, WINNERS, Bid, flow
from examples.harness import Outcomes, receive, send, worker
from ingather import Topic
from ingather.broker import Broker, BrokerError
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


def on_kafka(address: str, folder: Path, bids: list[Bid], sent: datetime) -> Outcomes:
    asyncio.run(send(address, [(BIDS, bid) for bid in bids], at=sent))
    with worker("examples.auction", address, folder):
        return asyncio.run(receive(address, OUTPUTS, OUTCOMES))


def in_process(bids: list[Bid], sent: datetime) -> Outcomes:
    with Simulation(flow, now=sent) as simulation:
        simulation.send(BIDS, *bids)
        simulation.advance(datetime.now(UTC) - sent)
        return {topic.name: simulation.take(topic) for topic in OUTPUTS}


def main() -> None:
    bids = sample()
    sent = datetime.now(UTC) - timedelta(hours=2)
    repeats = len(bids) - len({bid.id for bid in bids})
    print(f"{len(bids)} bids, {repeats} of them duplicates, were placed two hours ago.")
    print("An auction takes the lowest of three bids, and gives up after an hour.\n")
    with tempfile.TemporaryDirectory(prefix="ingather-demo-") as scratch:
        try:
            print("Starting Kafka. Maven downloads it the first time.", flush=True)
            with Broker(Path(scratch, "kafka")) as broker:
                outcomes = on_kafka(broker.address, Path(scratch, "worker"), bids, sent)
        except BrokerError as error:
            print(f"{error}\nWith no broker, the same flow runs in-process instead.")
            outcomes = in_process(bids, sent)
    print()
    for bid in sorted(outcomes[WINNERS.name], key=lambda bid: bid.auction):
        print(f"won     {bid.auction}  by {bid.vendor} at {bid.price}")
    for auction in outcomes[UNSOLD.name]:
        print(f"unsold  {auction.key}  with {len(auction.members)} of 3 bids")
    for late in sorted(outcomes[LATE_BIDS.name], key=lambda late: late.value.id):
        print(f"late    {late.key}  from {late.value.vendor} at {late.value.price}")


if __name__ == "__main__":
    main()
