"""Exactly-once aggregation, dedup and deadlines on Kafka, Faust and RocksDB."""

from ingather.streams.codec import Header
from ingather.streams.errors import FlowError
from ingather.streams.flow import Flow
from ingather.streams.gathering import Gathered
from ingather.streams.outcomes import DeadLetter, Gap, Incomplete, Late, Result
from ingather.streams.projection import DELETE, Delete
from ingather.streams.reducers import Aggregate
from ingather.streams.stream import Stream
from ingather.streams.table import Table
from ingather.streams.topic import Topic
from ingather.tables.errors import Halt

__all__ = [
    "DELETE",
    "Aggregate",
    "DeadLetter",
    "Delete",
    "Flow",
    "FlowError",
    "Gap",
    "Gathered",
    "Halt",
    "Header",
    "Incomplete",
    "Late",
    "Result",
    "Stream",
    "Table",
    "Topic",
]
