"""Debezium's change events, from a topic for each table, gathered into whole transactions.

The count of a transaction's changes comes only with its END record, so that opens the group.
"""

from datetime import timedelta
from typing import Any

import faust
from pydantic import BaseModel, model_validator

from ingather import Flow, Result, Topic
from ingather.faust import attach


class Message(BaseModel):
    @model_validator(mode="before")
    @classmethod
    def unwrap(cls, data: Any) -> Any:
        """Kafka Connect's JSON converter may put the schema around it."""
        return data["payload"] if isinstance(data, dict) and "schema" in data else data


class Place(BaseModel):
    id: str
    total_order: int


class Change(Message):
    op: str
    before: dict[str, Any] | str | None = None  # MongoDB's are JSON text
    after: dict[str, Any] | str | None = None
    source: dict[str, Any] = {}
    transaction: Place | None = None


class Boundary(Message):
    status: str
    id: str
    event_count: int | None = None


class Transaction(BaseModel):
    id: str
    changes: list[Change]


def transaction_id(id: str) -> str:
    """For PostgreSQL only. Its ids are `txId:LSN`, and the LSN differs within a transaction."""
    return id.partition(":")[0]


def key_of(change: Change) -> str:
    return transaction_id(change.transaction.id) if change.transaction else "snapshot"


def order_of(change: Change) -> int:
    return change.transaction.total_order if change.transaction else 0


def whole(result: Result[list[Change]]) -> Transaction:
    return Transaction(id=result.key, changes=sorted(result.value, key=order_of))


ORDERS, LINES = (Topic(f"db.public.{table}", Change, key=key_of) for table in ("orders", "lines"))
BOUNDARIES = Topic("db.transaction", Boundary, key=lambda boundary: transaction_id(boundary.id))
TRANSACTIONS = Topic("transactions", Transaction, key=lambda transaction: transaction.id)
SNAPSHOT_ROWS = Topic("snapshot-rows", Change, key=key_of)

flow = Flow("transactions")
changes = flow.read(ORDERS | LINES, tombstones="skip")  # one follows each delete
changes.filter(lambda change: change.transaction is None).to(SNAPSHOT_ROWS)
ends = flow.read(BOUNDARIES, where=lambda boundary: boundary.status == "END")
gathered = (
    changes.filter(lambda change: change.transaction)
    .gather("changes", opened_by=ends, distinct=order_of, remember=timedelta(days=1))
    .until(count=lambda end: end.event_count or 0, give_up_after=timedelta(minutes=10))
    .collect()
)
gathered.results.map(whole).to(TRANSACTIONS)

app = faust.App("debezium")
attach(app, flow)
