"""One unbroken tenure of a partition: an engine that works ahead while its last batch commits."""

import asyncio
import time
from collections.abc import Callable, Mapping

from ingather.agents.clock import now_ms
from ingather.agents.cluster import Partition
from ingather.agents.errors import Retake
from ingather.agents.fetcher import Cursor
from ingather.agents.progress import Marks
from ingather.agents.writer import Writer
from ingather.streams.backlog import merge
from ingather.streams.engine import Engine, Times
from ingather.tables.layout import HANDLED

SLICE = 512
_SLICE_S, _SLOW_SLICE_S = 0.02, 0.25
_MAX_WAIT_S, _URGENT_WAIT_S = 2.0, 0.1
"""While a backlog lasts, commits are this far apart, since a key is written once per commit. The
second is for a flow that waits for replies."""
_SILENT_WAIT_S = 0.05
"""The least time from one commit to a next that has nothing to send. An output that came meanwhile
would have to wait behind it."""
_BLIND_S = 1.0
_UNSEALED_BYTES = 64 << 20
"""Shared by a worker's tasks. None has more than a quarter, so that its commits stay quick."""
_PAUSE_PER_MARKER_S = 0.001


class Session:
    def __init__(
        self, engine: Engine, writer: Writer, cursors: list[Cursor], wake: Callable[[], None]
    ) -> None:
        self._engine, self._writer, self._cursors, self._wake = engine, writer, cursors, wake
        self.inputs: list[Partition] = [(cursor.topic, cursor.partition) for cursor in cursors]
        route = engine.placement.route
        self._sources = [cursor for cursor in cursors if cursor.topic != route]
        self._read = Marks(self._sources, 0)
        self._clocks = Marks([cursor for cursor in cursors if cursor.topic == route], [Times()])
        self.committed = engine.checkpoint.positions
        self.progress = [Times()] * (1 + len(engine.finished))
        """What this task can report, all of it committed."""
        self._max_wait_s = _URGENT_WAIT_S if any(c.is_urgent for c in cursors) else _MAX_WAIT_S
        self._blind_until = time.monotonic() + _BLIND_S * (not engine.checkpoint.clocks_ms[0])
        self.commits, self._engines = 0, 1
        self.counts, self.traffic = dict(engine.checkpoint.counts), dict(engine.checkpoint.traffic)
        self._ends: Mapping[Partition, int] = {}
        self.is_slow = False
        self._commit_due, self._settled = asyncio.Event(), asyncio.Event()
        self._unsealed_since: float | None = None
        self._is_committing = False
        self._rest: asyncio.TimerHandle | None = None
        self._error: Exception | None = None
        # Starting small means that even very slow code commits something in each tenure.
        self._slice = 1
        self._commit_due.set()  # a first checkpoint fixes where new inputs start

    @property
    def has_moved(self) -> bool:
        return self.commits > 1 or self.progress[0].clock_ms > 0

    @property
    def clock_ms(self) -> int:
        return min(self._engine.checkpoint.clocks_ms)

    @property
    def handled(self) -> int:
        """How many records this partition has taken as their key's owner."""
        return self.traffic.get(HANDLED, 0)

    @property
    def lag(self) -> int:
        return sum(
            max(0, self._ends.get((c.topic, c.partition), 0) - c.offset) for c in self._cursors
        )

    def mark(self, time_ms: int, times: list[Times], ends: Mapping[Partition, int]) -> None:
        self._ends = ends
        self._read.add(time_ms, ends)
        self._clocks.add(times, ends)

    def work(self) -> bool:
        """Handle one slice of records and timers. Returns whether there may be more."""
        if self._error:
            return False
        try:
            return self._work()
        except Exception as error:
            self.end(error)
            return False

    def end(self, error: Exception) -> None:
        self._error = self._error or error
        self._commit_due.set()

    async def settle(self) -> None:
        """Wait until what has been handled is committed, or never will be."""
        if not self._error:
            self._settled.clear()
            self._commit_due.set()
            await self._settled.wait()

    async def commit_forever(self, engines: Callable[[], int], changelog_end: int) -> None:
        try:
            while True:
                await self._commit_due.wait()
                self._commit_due.clear()
                if self._error:
                    raise self._error
                self._engines = engines()
                changelog_end, destinations = await self._commit(changelog_end)
                if not self._commit_due.is_set():
                    self._settled.set()
                if destinations:  # each costs the brokers a marker, so wide commits are spaced out
                    await asyncio.sleep(destinations * _PAUSE_PER_MARKER_S)
        except BaseException:
            self._error = self._error or Retake("the session has ended")
            self._settled.set()
            raise

    async def _commit(self, changelog_end: int) -> tuple[int, int]:
        # 1. Seal outputs, state and input positions. Work on the next batch goes on.
        commit = self._engine.seal(self._cursors, now_ms(), self._engines)
        positions, progress = self._engine.checkpoint.positions, self._reached()
        counts = dict(self._engine.checkpoint.counts), dict(self._engine.checkpoint.traffic)
        self._unsealed_since, self._is_committing = None, True
        self._begin_rest()
        self._wake()
        # 2. Write them in one transaction.
        end = await self._writer.commit(commit)
        if end - len(commit.changes) < changelog_end:
            raise Retake("the changelog has become shorter")
        # 3. Only now let the local store, and other tasks, know of them.
        self._engine.settle(end)
        self.committed, self.progress, self._is_committing = positions, progress, False
        self.counts, self.traffic = counts
        self.commits += 1
        return end, len({parcel.partition for parcel in commit.parcels})

    def _begin_rest(self) -> None:
        if self._rest:
            self._rest.cancel()
        self._rest = asyncio.get_running_loop().call_later(_SILENT_WAIT_S, self._end_rest)

    def _end_rest(self) -> None:
        self._rest = None
        self._wake()

    def _reached(self) -> list[Times]:
        now = now_ms()
        frontier_ms = min((cursor.oldest_ms(now) for cursor in self._sources), default=now)
        return [Times(self._read.reached(), frontier_ms), *self._engine.finished]

    def _work(self) -> bool:
        engine, cursors, started = self._engine, self._cursors, time.monotonic()
        for cursor in cursors:
            if cursor.error:
                raise cursor.error
        if engine.unsealed_bytes > _UNSEALED_BYTES // max(4, self._engines):
            self._commit_due.set()
            return False
        now, offsets = now_ms(), [cursor.offset for cursor in cursors]
        # Until the frontier comes, in a tick or two, a first backlog would all be set aside.
        is_blind = started < self._blind_until and not self._clocks.reached()[0].frontier_ms
        engine.step(merge(cursors, 0 if is_blind else self._slice, now), now)
        busy = offsets != [cursor.offset for cursor in cursors]
        busy |= engine.advance(self._clocks.reached(), now, self._slice)
        took_s = time.monotonic() - started
        self.is_slow = took_s > _SLOW_SLICE_S
        if busy:
            fitting = int(self._slice * _SLICE_S / max(took_s, 1e-6))
            self._slice = max(1, min(fitting, 2 * self._slice, SLICE))
            self._unsealed_since = self._unsealed_since or started
        if self._unsealed_since is not None:
            caught_up = not busy and not any(cursor.behind for cursor in cursors)
            is_wanted = engine.has_output or not self._rest
            if (caught_up and is_wanted) or started - self._unsealed_since > self._max_wait_s:
                self._commit_due.set()
        elif not self._is_committing:
            self.progress = self._reached()  # time passes without a commit
        return busy
