"""A copy of each order line's state, kept from four topics of another service's events.

A line may be cancelled while it is placed, but not while it is in transit. So the order in which
the events are applied decides the answer, and their numbers give that order.
"""

from datetime import timedelta
from typing import Literal

import faust
from pydantic import BaseModel

from ingather import Command, Flow, Gap, Stream, Table, Topic
from ingather.faust import attach


class Event(BaseModel):
    line: str
    number: int


class PackageCreated(Event):
    package: str


class LineMarkedAsInTransit(Event): ...


class PackageDeleted(Event): ...


class LineMarkedAsPlaced(Event): ...


class Line(BaseModel, frozen=True):
    status: Literal["new", "placed", "in_transit", "cancelled"] = "new"
    package: str | None = None
    package_deleted: bool = False
    applied: int = 0


class LineChanged(BaseModel):
    line: str
    applied: int
    package_deleted: bool
    may_cancel: bool


class Cancel(BaseModel):
    line: str


class Cancelled(BaseModel): ...


class Refused(BaseModel):
    status: str


def by_line(event: Event) -> str:
    return event.line


CREATED = Topic("package-created", PackageCreated, key=by_line)
IN_TRANSIT = Topic("line-in-transit", LineMarkedAsInTransit, key=by_line)
DELETED = Topic("package-deleted", PackageDeleted, key=by_line)
PLACED = Topic("line-placed", LineMarkedAsPlaced, key=by_line)
EVENTS = CREATED | IN_TRANSIT | DELETED | PLACED
CHANGES = Topic("line-changes", LineChanged, key=lambda change: change.line)
GAPS = Topic("line-gaps", Gap, key=lambda gap: gap.key)
CANCEL = Command("cancel", Cancel, ok=Cancelled, rejected=Refused, key=lambda cancel: cancel.line)

Change = tuple[Line, list[LineChanged]]


def changed(line: Line, event: Event, **fields: object) -> Change:
    if line.status == "cancelled":
        fields.pop("status", None)
    line = line.model_copy(update={**fields, "applied": line.applied + 1})
    news = LineChanged(
        line=event.line,
        applied=line.applied,
        package_deleted=line.package_deleted,
        may_cancel=line.status == "placed",
    )
    return line, [news]


def project(lines: Table[Line, LineChanged], events: Stream[Event]) -> None:
    @lines.on(events, PackageCreated)
    def created(line: Line, event: PackageCreated) -> Change:
        return changed(line, event, package=event.package, package_deleted=False)

    @lines.on(events, LineMarkedAsInTransit)
    def in_transit(line: Line, event: LineMarkedAsInTransit) -> Change:
        return changed(line, event, status="in_transit")

    @lines.on(events, PackageDeleted)
    def deleted(line: Line, event: PackageDeleted) -> Change:
        return changed(line, event, package_deleted=True)  # a soft delete

    @lines.on(events, LineMarkedAsPlaced)
    def placed(line: Line, event: LineMarkedAsPlaced) -> Change:
        return changed(line, event, status="placed")


flow = Flow("lines")
ordered = flow.read(EVENTS).resequence(
    "line-order",
    number=lambda event: event.number,
    gap_timeout=timedelta(minutes=1),
    remember=timedelta(days=90),
)
ordered.gaps.to(GAPS)
lines = flow.table("lines", Line, emits=LineChanged)
project(lines, ordered)
lines.events.to(CHANGES)


@lines.handles(CANCEL, wait_for=ordered, remember=timedelta(days=1))
def cancel(line: Line, _: Cancel) -> tuple[Line, Cancelled] | Refused:
    if line.status != "placed":
        return Refused(status=line.status)
    return line.model_copy(update={"status": "cancelled"}), Cancelled()


app = faust.App("packages")
attach(app, flow)
