"""The lowest of three bids wins. An auction that cannot get three in an hour is given up."""

from datetime import timedelta
from decimal import Decimal

import faust
from pydantic import BaseModel

from ingather import Flow, Incomplete, Late, Topic
from ingather.faust import attach


class Bid(BaseModel):
    id: str
    auction: str
    vendor: str
    price: Decimal


BIDS = Topic("bids", Bid, key=lambda bid: bid.auction)
WINNERS = Topic("winners", Bid, key=lambda bid: bid.auction)
UNSOLD = Topic("unsold", Incomplete[Bid], key=lambda auction: auction.key)
LATE_BIDS = Topic("late-bids", Late[Bid], key=lambda late: late.key)

flow = Flow("lowest-bid")
auction = (
    flow.read(BIDS)
    .dedup("seen-bids", id=lambda bid: bid.id, remember=timedelta(days=1))
    .gather("auction", remember=timedelta(days=7))
    .until(count=3, give_up_after=timedelta(hours=1))
    .lowest(lambda bid: bid.price)
)
auction.values.to(WINNERS)
auction.incomplete.to(UNSOLD)
auction.late.to(LATE_BIDS)

app = faust.App("auctions")
attach(app, flow)
