"""One unbroken tenure of a partition: an engine that works ahead while its last batch commits."""

import asyncio
import time
from collections.abc import Callable

from ingather.agents.cluster import Partition
from ingather.agents.errors import Retake
from ingather.agents.fetcher import Cursor
from ingather.agents.progress import Progress
from ingather.agents.restore import now_ms
from ingather.agents.writer import Writer
from ingather.streams.backlog import merge
from ingather.streams.engine import Engine

SLICE = 256
_SLOW_SLICE_S = 0.25
_MAX_WAIT_S = 1.0
"""While a backlog lasts, commits are this far apart, since a key is written once per commit."""
_MAX_UNSEALED_BYTES = 16 << 20


class Session:
    def __init__(
        self, engine: Engine, writer: Writer, cursors: list[Cursor], wake: Callable[[], None]
    ) -> None:
        self._engine, self._writer, self._cursors, self._wake = engine, writer, cursors, wake
        self.inputs: list[Partition] = [(cursor.topic, cursor.partition) for cursor in cursors]
        self.progress = Progress(cursors)
        self.committed = engine.checkpoint.positions
        self._commit_due, self._settled = asyncio.Event(), asyncio.Event()
        self._unsealed_since: float | None = None
        self._error: Exception | None = None
        # Starting small means that even very slow code commits something in each tenure.
        self._slice = 1
        self.is_slow = False
        self.commits = 0
        self._commit_due.set()  # a first checkpoint fixes where new inputs start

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
                # 1. Seal outputs, state and input positions. Work on the next batch goes on.
                positions = [cursor.position for cursor in self._cursors]
                outputs, changes = self._engine.seal(positions, now_ms(), engines())
                self._unsealed_since = None
                self._wake()
                # 2. Write them in one transaction.
                end = await self._writer.commit(outputs, changes.items())
                if end - len(changes) < changelog_end:
                    raise Retake("the changelog has become shorter")
                # 3. Only now let the local store have them.
                self._engine.settle(end)
                self.committed, changelog_end = positions, end
                self.commits += 1
                del outputs, changes
                if not self._commit_due.is_set():
                    self._settled.set()
        except BaseException:
            self._error = self._error or Retake("the session has ended")
            self._settled.set()
            raise

    def _work(self) -> bool:
        engine, cursors, started = self._engine, self._cursors, time.monotonic()
        for cursor in cursors:
            if cursor.error:
                raise cursor.error
        if engine.unsealed_bytes > _MAX_UNSEALED_BYTES:
            self._commit_due.set()
            return False
        now, offsets = now_ms(), [cursor.offset for cursor in cursors]
        engine.step(merge(cursors, self._slice, now), now)
        busy = offsets != [cursor.offset for cursor in cursors]
        busy |= engine.advance(self.progress.clock_ms(), now, self._slice)
        self.is_slow = time.monotonic() - started > _SLOW_SLICE_S
        if busy:
            self._slice = 1 if self.is_slow else min(2 * self._slice, SLICE)
            self._unsealed_since = self._unsealed_since or started
        if self._unsealed_since is not None:
            caught_up = not busy and not any(cursor.behind for cursor in cursors)
            if caught_up or started - self._unsealed_since > _MAX_WAIT_S:
                self._commit_due.set()
        return busy
