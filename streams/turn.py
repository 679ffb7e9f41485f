"""What every step shares: whose turn it is, and the effects that wait for the next commit."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from ingather.streams.allowance import Allowance
from ingather.streams.backlog import Backlog, Record
from ingather.streams.codec import Headers
from ingather.streams.errors import RecordError
from ingather.streams.freezer import Freezer
from ingather.streams.keys import Partitioner, partition_of
from ingather.streams.route import Forwarded, Outbox, Rekeyed
from ingather.streams.topic import Output, Topic
from ingather.tables.errors import Halt
from ingather.tables.rows import Row
from ingather.tables.state import State

Inlet = Callable[[Any, bytes | None], None]
"""Where a step takes a value, along with its frozen form if there is one."""

STORED = object()

DEFAULT_MAX_MESSAGE_BYTES = 1_048_588
_FRAMING_BYTES = 100  # a batch's header of 61 bytes, and one record's lengths and offsets
_HEADER_FRAMING_BYTES = 10
_TRACE_HEADERS = ("traceparent", "tracestate")


@dataclass(frozen=True)
class Placement:
    """Where an engine runs."""

    flow: str
    partition: int
    partitions: int
    partitioner: Partitioner
    route: str
    dead_letters: str
    max_message_bytes: Mapping[str, int] = field(default_factory=dict)

    is_offline: bool = False
    changelog: str = ""

    def topic(self, topic: Topic[Any]) -> Topic[Any]:
        return topic.plain if self.is_offline else topic

    def owner(self, key: str) -> int:
        return partition_of(key.encode(), self.partitions, self.partitioner)

    def room_bytes(self, topic: str) -> int:
        """How much key, value and headers one record on this topic can have."""
        return self.max_message_bytes.get(topic, DEFAULT_MAX_MESSAGE_BYTES) - _FRAMING_BYTES


class Turn:
    """One record, or one timer, has the turn at a time. It touches one key's row."""

    def __init__(self, placement: Placement, state: State, freezer: Freezer) -> None:
        self.placement, self.state, self.freezer = placement, state, freezer
        self.key = ""
        self.row: Row = []
        self.time_ms = 0
        self.now_ms = 0
        self.backlog: Backlog | None = None
        self.record: Record | Rekeyed | None = None
        """None while a timer or a stored value has the turn."""
        self.outputs: list[Output] = []
        self.outbox = Outbox(placement.room_bytes(placement.route))
        self.unsealed_bytes = 0
        self.handled = 0
        """How many records have had the turn since the last seal."""
        self.allowance: Allowance | None = None
        """While a split is under way."""

    @property
    def origin(self) -> tuple[str, int, int, int | None] | None:
        """The topic, partition, offset and timestamp of the input record behind this turn."""
        record = self.record
        if record is None or isinstance(record, Rekeyed):
            return record.origin if record else None
        log = record if isinstance(record, Forwarded) else self.backlog
        assert log
        return log.topic, log.partition, record.offset, record.timestamp

    @property
    def trace(self) -> Headers:
        """The W3C trace context of the record that has the turn."""
        headers = () if self.record is None else self.record.headers
        for name, _ in headers:
            if name in _TRACE_HEADERS:
                return [header for header in headers if header[0] in _TRACE_HEADERS]
        return ()

    def attempt(self, inlet: Inlet, value: object, frozen: bytes | None) -> Exception | None:
        """Run a value through the steps. If that raises, undo all of it and return the error.

        For STORED, the value is thawed first.
        """
        row, state = self.row, self.state
        before, mark = row.copy(), len(state.undo)
        try:
            inlet(self.freezer.thaw(frozen or b"") if value is STORED else value, frozen)
        except (Halt, MemoryError):
            raise
        except Exception as error:
            row[:] = before
            state.rows.drop_memos(row)  # a user's function may have changed one before it raised
            state.undo_to(mark)
            return error
        if row[-1] is None and row != before:
            state.rows.mark_dirty(self.key, row)
        return None

    def send(self, output: Output) -> None:
        topic, key, value, headers, partition = output
        if (trace := self.trace) and topic != self.placement.dead_letters:
            own = {name for name, _ in headers}
            headers = [*headers, *(header for header in trace if header[0] not in own)]
            output = Output(topic, key, value, headers, partition)
        size_bytes = len(key) + len(value)
        for name, text in headers:
            size_bytes += len(name.encode()) + len(text or b"") + _HEADER_FRAMING_BYTES
        room_bytes = self.placement.room_bytes(topic)
        if size_bytes > room_bytes:
            raise RecordError(
                f"a record of {size_bytes:,} bytes does not fit {topic}, whose "
                f"max.message.bytes leaves room for {room_bytes:,}"
            )
        self.outputs.append(output)
        self.unsealed_bytes += size_bytes
        self.state.undo.append(self.outputs.pop)
