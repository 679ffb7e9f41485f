"""Reads committed records for all of a flow's tasks, with one request at a time to each broker.

It uses aiokafka's client and record parser but not its consumer, which builds an object for each
record, drops all prefetched data when one partition is added, and raises on the empty control
batch that compaction can leave.
"""

import asyncio
import contextlib
import logging
import random
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterable, Iterator, Mapping
from typing import Any

from aiokafka import errors as kafka
from aiokafka.protocol.fetch import FetchRequest
from aiokafka.record.control_record import ABORT_MARKER, ControlRecord

from ingather.agents.batches import open_batch, split
from ingather.agents.cluster import Cluster, by_topic
from ingather.agents.errors import PASSING, Retake
from ingather.streams.backlog import Backlog, Priority, Record
from ingather.tables.layout import Position

log = logging.getLogger(__name__)

_READ_COMMITTED = 1
_BUFFER_BYTES = 32 << 20
_MIN_FETCH_BYTES, _MAX_FETCH_BYTES = 128 << 10, 2 << 20
_MAX_OPENED_BYTES = 16 << 20
_IDLE_WAIT_MS, _BUSY_WAIT_MS = 100, 10
_RETRY_S = 0.25


class Cursor(Backlog):
    """A backlog that the fetcher keeps filled."""

    def __init__(
        self,
        start: Position,
        notify: Callable[[], None],
        priority: Priority = Priority(),  # noqa: B008
    ) -> None:
        super().__init__(start, priority)
        self.notify = notify
        self.fetched = start.offset
        self.error: Exception | None = None
        self._sizes: deque[tuple[int, int]] = deque()

    def buffered_bytes(self) -> int:
        while self._sizes and self._sizes[0][0] <= self.offset:
            self._sizes.popleft()
        return sum(size for _, size in self._sizes)

    def receive(self, data: bytes, aborted: list[tuple[int, int]], stable_offset: int) -> None:
        before = self.fetched, self.behind
        opened_bytes = 0
        for records, end, size_bytes in committed_batches(data, aborted):
            if end > self.fetched:
                self.add(records, end)
                self.fetched = end
                opened_bytes += size_bytes
                if opened_bytes > _MAX_OPENED_BYTES:  # the rest is fetched again
                    break
        if self.fetched > before[0]:
            self._sizes.append((self.fetched, opened_bytes))
        self.behind = self.fetched < stable_offset
        if (self.fetched, self.behind) != before:
            self.notify()

    def fail(self, error: Exception) -> None:
        self.error = error
        self.notify()


def committed_batches(
    data: bytes, aborted: list[tuple[int, int]]
) -> Iterator[tuple[Iterable[Record], int, int]]:
    """Each batch with its end offset and size. Markers and aborted batches come with no records."""
    starts = sorted(aborted, key=lambda transaction: -transaction[1])
    aborting = set()
    for batch, raw in split(data):
        while starts and starts[-1][1] < batch.next_offset:
            aborting.add(starts.pop()[0])
        if batch.is_control_batch:
            if any(ControlRecord.parse(marker.key) == ABORT_MARKER for marker in batch):
                aborting.discard(batch.producer_id)
            yield (), batch.next_offset, len(raw)
        elif batch.is_transactional and batch.producer_id in aborting:
            yield (), batch.next_offset, len(raw)
        else:
            records, size_bytes = open_batch(batch, raw)
            yield records, batch.next_offset, size_bytes


@contextlib.asynccontextmanager
async def reading(
    settings: Mapping[str, Any], topics: Iterable[str]
) -> AsyncIterator[tuple[Cluster, "Fetcher"]]:
    """A connection that knows these topics, and a fetcher on it."""
    cluster = Cluster(settings, topics)
    async with contextlib.aclosing(cluster), contextlib.aclosing(Fetcher(cluster)) as fetcher:
        await cluster.client.bootstrap()
        if cluster.topics:
            await cluster.refresh()
        yield cluster, fetcher


class Fetcher:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._cursors: list[Cursor] = []
        self._in_flight: dict[int, asyncio.Task[None]] = {}
        self._changed = asyncio.Event()
        self._dispatching: asyncio.Task[None] | None = None

    async def aclose(self) -> None:
        if self._dispatching:
            self._dispatching.cancel()
            await asyncio.wait([self._dispatching])

    @contextlib.contextmanager
    def open(self, cursor: Cursor) -> Iterator[Cursor]:
        self._dispatching = self._dispatching or asyncio.create_task(self._dispatch())
        self._cursors.append(cursor)
        self._changed.set()
        try:
            yield cursor
        finally:
            self._cursors.remove(cursor)

    async def read(
        self, start: Position, end: int
    ) -> AsyncGenerator[tuple[list[Record], int], None]:
        """Records, and the offset after them, until `end`. A log can end in markers alone."""
        arrived = asyncio.Event()
        with self.open(Cursor(start, arrived.set)) as cursor:
            while cursor.offset < end:
                if cursor.error:
                    raise cursor.error
                before, records = cursor.offset, cursor.take(4096)
                if cursor.offset > before:
                    yield records, cursor.offset
                    await asyncio.sleep(0)
                else:
                    await arrived.wait()
                    arrived.clear()

    async def _dispatch(self) -> None:
        async with asyncio.TaskGroup() as requests:
            while True:
                self._changed.clear()
                led: dict[int | None, list[Cursor]] = {}
                for cursor in self._cursors:
                    leader = self._cluster.leaders.get((cursor.topic, cursor.partition))
                    led.setdefault(leader, []).append(cursor)
                for node, cursors in led.items():
                    if node is not None and node not in self._in_flight:
                        self._in_flight[node] = requests.create_task(self._serve(node, cursors))
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(_RETRY_S):  # leaders change without notice
                        await self._changed.wait()

    async def _serve(self, node: int, cursors: list[Cursor]) -> None:
        share_bytes = _BUFFER_BYTES // (2 * len(self._cursors) or 1)
        size_bytes = max(_MIN_FETCH_BYTES, min(share_bytes, _MAX_FETCH_BYTES))
        # Only the first partition in a request is sure to get a batch larger than its share, and
        # a request can name a partition once.
        random.shuffle(cursors)
        wanted = {
            (cursor.topic, cursor.partition): cursor
            for cursor in cursors
            if not cursor.error and cursor.buffered_bytes() <= size_bytes
        }
        try:
            if wanted:
                is_new = any(cursor.behind for cursor in wanted.values())
                wait_ms = _IDLE_WAIT_MS if len(wanted) == len(cursors) else _BUSY_WAIT_MS
                await self._fetch(node, wanted, size_bytes, 0 if is_new else wait_ms)
            else:
                await asyncio.sleep(_BUSY_WAIT_MS / 1000)
        except PASSING as error:
            log.info("A fetch from broker %d failed: %r", node, error)
            await asyncio.sleep(_RETRY_S)
        except Exception as error:
            for cursor in wanted.values():
                cursor.fail(error)
        finally:
            del self._in_flight[node]
            self._changed.set()

    async def _fetch(
        self, node: int, wanted: dict[tuple[str, int], Cursor], size_bytes: int, wait_ms: int
    ) -> None:
        topics = by_topic((key, (cursor.fetched, size_bytes)) for key, cursor in wanted.items())
        request = FetchRequest(wait_ms, 1, _BUFFER_BYTES, _READ_COMMITTED, topics)
        response = await self._cluster.client.send(node, request)
        passing = None
        for topic, answers in response.topics:
            for partition, code, _, stable_offset, _, aborted, _, data in answers:
                cursor, error = wanted[topic, partition], kafka.for_code(code)
                if not code:
                    cursor.receive(data or b"", aborted or [], stable_offset)
                elif error in (kafka.OffsetOutOfRangeError, kafka.UnknownTopicOrPartitionError):
                    cursor.fail(Retake(f"{topic} partition {partition}: {error.__name__}"))
                elif error is kafka.TopicAuthorizationFailedError:
                    cursor.fail(error(topic))
                else:
                    passing = error((topic, partition))
        if passing:
            raise passing
