"""Records that wait to be handled, and the order in which several inputs take their turns."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from heapq import heappop, heappush
from itertools import islice, repeat, starmap
from typing import NamedTuple, Protocol

import msgspec

from ingather.streams.codec import Headers
from ingather.streams.errors import RecordError
from ingather.tables.layout import Position

UNPACKED_AT_ONCE = 128  # a whole batch as objects would push the rows out of the CPU's cache


class Record(Protocol):
    @property
    def offset(self) -> int: ...
    @property
    def timestamp(self) -> int | None: ...
    @property
    def key(self) -> bytes | None: ...
    @property
    def value(self) -> bytes | None: ...
    @property
    def headers(self) -> Headers: ...


class StoredRecord(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """A record that did not come from a fetch."""

    offset: int
    timestamp: int | None
    key: bytes | None
    value: bytes | None
    headers: Headers


class Unread(NamedTuple):
    """Stands for a batch that is past a limit. It has no value, and becomes a dead letter."""

    offset: int
    timestamp: int | None
    problem: str
    key: None = None
    value: None = None
    headers: Headers = ()


def check_read(record: Record) -> None:
    """For a record with no value, which may be no tombstone."""
    if isinstance(record, Unread):
        raise RecordError(record.problem)


def place_of(timestamp_ms: int | None, now_ms: int) -> int:
    """Where a record sorts. With no credible time it goes first, so as to hold up no other."""
    return timestamp_ms if timestamp_ms and timestamp_ms <= now_ms else 0


class Priority(NamedTuple):
    weight: int = 1
    """How many records' work one of an input's records can be."""
    is_urgent: bool = False
    """It goes before the others, whatever its records' times."""


class Backlog:
    """What has been fetched from one partition and not yet taken."""

    def __init__(self, start: Position, priority: Priority = Priority()) -> None:  # noqa: B008
        self.weight, self.is_urgent = priority
        self.topic, self.partition = start.topic, start.partition
        self.behind = True
        """The log holds more than has been fetched."""
        self._batches: deque[tuple[Iterator[Record], int]] = deque()
        self._records: deque[Record] = deque()
        self._end = start.offset
        self._last = start.last_offset, start.last_timestamp_ms

    @property
    def offset(self) -> int:
        """Everything before this has been taken."""
        return self._records[0].offset if self._records else self._end

    @property
    def position(self) -> Position:
        return Position(self.topic, self.partition, self.offset, *self._last)

    def add(self, records: Iterable[Record], end: int) -> None:
        """Queue a batch, to be unpacked in its turn. One with no records still moves the offset."""
        self._batches.append((iter(records), end))

    def peek(self) -> Record | None:
        records = self._records
        while not records and self._batches:
            batch, end = self._batches[0]
            records.extend(islice(batch, UNPACKED_AT_ONCE))
            if len(records) < UNPACKED_AT_ONCE:
                self._batches.popleft()
            else:
                end = records[-1].offset + 1
            while records and records[0].offset < self._end:  # a fetch returns whole batches
                records.popleft()
            self._end = max(self._end, end)
        return records[0] if records else None

    def oldest_ms(self, now_ms: int) -> int:
        """The time of the next record: now if there is none, the last one's if unknown."""
        if record := self._records[0] if self._records else None:
            return place_of(record.timestamp, now_ms)
        if self._batches or self.behind:
            return place_of(self._last[1], now_ms)
        return now_ms

    def take(self, limit: int) -> list[Record]:
        taken: list[Record] = []
        while len(taken) < limit and self.peek():
            taken += self.take_unpacked(limit - len(taken))
        return taken

    def take_unpacked(self, limit: int, until_ms: int | None = None) -> list[Record]:
        """The record that `peek` gave, and some after it that are no later than `until_ms`."""
        records = self._records
        if until_ms is None:
            taken = list(starmap(records.popleft, repeat((), min(limit, len(records)))))
        else:
            taken = [records.popleft()]
            while records and (records[0].timestamp or 0) <= until_ms and len(taken) < limit:
                taken.append(records.popleft())
        last = taken[-1]
        self._last = last.offset, last.timestamp
        return taken


Run = tuple[Backlog, list[Record]]


def merge(backlogs: Sequence[Backlog], limit: int, now_ms: int) -> list[Run]:
    """Take up to `limit` records, oldest first, as runs that each come from one input.

    It stops where an input runs dry while its log holds more, since those may be older still.
    """
    heads: list[tuple[int, int]] = []
    runs: list[Run] = []
    moved: Iterable[int] = range(len(backlogs))
    while True:
        for index in moved:
            backlog = backlogs[index]
            if record := backlog.peek():
                time_ms = 0 if backlog.is_urgent else place_of(record.timestamp, now_ms)
                heappush(heads, (time_ms, index))
            elif backlog.behind:
                limit = 0
        if limit <= 0 or not heads:
            return runs
        _, index = heappop(heads)
        backlog, moved = backlogs[index], (index,)
        until_ms = heads[0][0] if heads and not backlog.is_urgent else None
        records = backlog.take_unpacked(-(-limit // backlog.weight), until_ms)
        runs.append((backlog, records))
        limit -= len(records) * backlog.weight
