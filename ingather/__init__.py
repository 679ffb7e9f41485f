"""Exactly-once aggregation, order, dedup and commands on Kafka, Faust and RocksDB."""

from ingather.agents.blocking import BlockingClient
from ingather.agents.client import Client
from ingather.agents.delivery import Retry
from ingather.agents.sink import Delivery, sink
from ingather.streams.codec import Codec, Header, Headers
from ingather.streams.command import Command
from ingather.streams.errors import (
    CommandError,
    CommandExpired,
    CommandFailed,
    FlowError,
    OutcomeUnknown,
    Unavailable,
)
from ingather.streams.flow import Flow
from ingather.streams.gathering import Gathered
from ingather.streams.outcomes import (
    Answer,
    DeadLetter,
    Gap,
    Incomplete,
    Late,
    Part,
    Result,
    Unanswered,
)
from ingather.streams.projection import DELETE, Delete
from ingather.streams.recent_ids import RecentIds
from ingather.streams.reducers import Aggregate
from ingather.streams.stream import Stream
from ingather.streams.table import Table
from ingather.streams.topic import Topic
from ingather.tables.errors import Halt

__all__ = [
    "DELETE",
    "Aggregate",
    "Answer",
    "BlockingClient",
    "Client",
    "Codec",
    "Command",
    "CommandError",
    "CommandExpired",
    "CommandFailed",
    "DeadLetter",
    "Delete",
    "Delivery",
    "Flow",
    "FlowError",
    "Gap",
    "Gathered",
    "Halt",
    "Header",
    "Headers",
    "Incomplete",
    "Late",
    "OutcomeUnknown",
    "Part",
    "RecentIds",
    "Result",
    "Retry",
    "Stream",
    "Table",
    "Topic",
    "Unanswered",
    "Unavailable",
    "sink",
]
