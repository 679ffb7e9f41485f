"""Each symbol's trades are condensed into a summary, until one bell closes the whole market."""

from datetime import timedelta
from decimal import Decimal

import faust
from pydantic import BaseModel

from ingather import Flow, Topic
from ingather.faust import attach


class Trade(BaseModel):
    symbol: str
    price: Decimal
    shares: int


class Bell(BaseModel):
    market: str


class Summary(BaseModel):
    symbol: str = ""
    shares: int = 0
    turnover: Decimal = Decimal(0)
    last_price: Decimal | None = None


def add(day: Summary, trade: Trade) -> Summary:
    return Summary(
        symbol=trade.symbol,
        shares=day.shares + trade.shares,
        turnover=day.turnover + trade.shares * trade.price,
        last_price=trade.price,
    )


TRADES = Topic("trades", Trade, key=lambda trade: trade.symbol)
BELLS = Topic("closing-bells", Bell, key=lambda bell: bell.market)
SUMMARIES = Topic("summaries", Summary, key=lambda day: day.symbol)

flow = Flow("close")
day = (
    flow.read(TRADES)
    .gather("day", remember=timedelta(hours=8))  # after-hours trades are late; tomorrow's are not
    .until(signal_all=flow.read(BELLS), timeout=timedelta(hours=12))
    .fold(Summary(), add)
)
day.values.to(SUMMARIES)

app = faust.App("market")
attach(app, flow)
