"""An order is split into lines, each line is reserved against stock, and an invoice goes out.

A shortage rejects the order, and releases the lines that were reserved.
"""

from datetime import timedelta
from typing import Literal

import faust
from pydantic import BaseModel, PositiveInt

from ingather import Command, Flow, Topic
from ingather.faust import attach

DAY = timedelta(days=1)


class Items(BaseModel):
    sku: str
    quantity: PositiveInt


class Order(BaseModel):
    id: str
    lines: list[Items]


class Stock(BaseModel, frozen=True):
    left: int = 0


class Reserved(BaseModel):
    items: Items


class OutOfStock(BaseModel):
    sku: str
    left: int


class Decision(BaseModel):
    order: str
    status: Literal["invoiced", "rejected"]
    reserved: list[Items]
    short: list[OutOfStock] = []


class Status(BaseModel):
    status: Literal["unknown", "pending", "invoiced", "rejected"] = "unknown"
    short: list[OutOfStock] = []


class Lookup(BaseModel):
    order: str


class Refused(BaseModel):
    reason: str


RESTOCKS = Topic("restocks", Items, key=lambda items: items.sku)
DECISIONS = Topic("decisions", Decision, key=lambda decision: decision.order)
INVOICES = Topic("invoices", Decision, key=lambda decision: decision.order)
RESERVE = Command("reserve", Items, ok=Reserved, rejected=OutOfStock, key=lambda items: items.sku)
PLACE = Command("place", Order, ok=Status, rejected=Refused, key=lambda order: order.id)
LOOK_UP = Command("look-up", Lookup, ok=Status, rejected=Refused, key=lambda lookup: lookup.order)

flow = Flow("orders")
stock = flow.table("stock", Stock)
orders = flow.table("orders", Status, emits=Order)


@stock.on(flow.read(RESTOCKS))
def restock(shelf: Stock, items: Items) -> Stock:
    return Stock(left=shelf.left + items.quantity)


@stock.handles(RESERVE, remember=DAY)
def reserve(shelf: Stock, items: Items) -> tuple[Stock, Reserved] | OutOfStock:
    if items.quantity > shelf.left:
        return OutOfStock(sku=items.sku, left=shelf.left)
    return Stock(left=shelf.left - items.quantity), Reserved(items=items)


@orders.handles(PLACE, remember=DAY)
def place(status: Status, order: Order) -> tuple[Status, Status, list[Order]] | Refused:
    if status.status != "unknown":
        return Refused(reason="this order has been placed already")
    return Status(status="pending"), Status(status="pending"), [order]


@orders.handles(LOOK_UP, remember=timedelta(minutes=1))
def look_up(status: Status, _: Lookup) -> tuple[Status, Status] | Refused:
    return Refused(reason="no such order") if status.status == "unknown" else (status, status)


@orders.on(flow.read(DECISIONS))
def decided(_: Status, decision: Decision) -> Status:
    return Status(status=decision.status, short=decision.short)


def decide(order: str, replies: list[Reserved | OutOfStock], *, whole: bool) -> Decision:
    short = [reply for reply in replies if isinstance(reply, OutOfStock)]
    reserved = [reply.items for reply in replies if isinstance(reply, Reserved)]
    status: Literal["invoiced", "rejected"] = "invoiced" if whole and not short else "rejected"
    return Decision(order=order, status=status, reserved=reserved, short=short)


lines = orders.events.split(lambda order: order.lines, id=lambda order: order.id)
answers = lines.call(
    RESERVE, request=lambda line: line.value, id=lambda line: line.id, timeout=timedelta(minutes=5)
)
replies = lines.rejoin(
    "replies",
    answers.map(lambda answer: answer.asked.holding(answer.reply)),
    give_up_after=timedelta(minutes=10),
    remember=DAY,
)
for decisions in (
    replies.results.map(lambda result: decide(result.key, result.value, whole=True)),
    replies.incomplete.map(
        lambda i: decide(i.key, [part.value for part in i.members], whole=False)
    ),
):
    decisions.to(DECISIONS)
    decisions.filter(lambda decision: decision.status == "invoiced").to(INVOICES)
    decisions.filter(lambda d: d.status == "rejected").split(lambda d: d.reserved).to(RESTOCKS)

app = faust.App("shop")
attach(app, flow)
