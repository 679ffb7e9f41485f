"""The referee's job on ingather: the public API, pydantic models and default settings.

With STRUCTS=1 the model is a msgspec Struct.
"""

import os
from datetime import timedelta

import faust
from msgspec import Struct
from pydantic import BaseModel

from ingather import Flow, Topic
from ingather.faust import attach


class Bid(Struct if os.environ.get("STRUCTS") else BaseModel):
    id: str
    auction: str
    item: str
    vendor: str
    price: float


BIDS = Topic(os.environ["IN_TOPIC"], Bid, key=lambda bid: bid.auction)
WINNERS = Topic(os.environ["OUT_TOPIC"], Bid, key=lambda bid: bid.auction)

flow = Flow("auctions")
auction = (
    flow.read(BIDS)
    .dedup("seen", id=lambda bid: bid.id, remember=timedelta(days=1))
    .gather("auction", remember=timedelta(days=1))
    .until(count=5, give_up_after=timedelta(hours=1))
    .lowest(lambda bid: bid.price)
)
auction.values.to(WINNERS)
auction.late.drop()

app = faust.App(
    os.environ["APP_ID"],
    broker=f"kafka://{os.environ['BOOTSTRAP']}",
    datadir=os.environ["STATE_DIR"],
)
attach(app, flow)
