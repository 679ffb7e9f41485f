"""The SQL inbox: an event's id goes in under a unique key, in the transaction of its effect."""

import asyncio
import contextlib
import inspect
import itertools
import logging
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Sequence
from datetime import timedelta
from functools import partial
from typing import Any, Generic, Self, TypeVar

from ingather.agents.delivery import Bury, Consumer, Event, Retry, Submit, as_failure
from ingather.streams.checks import accepts, check_duration, check_function
from ingather.streams.errors import FlowError, RecordError
from ingather.streams.keys import Key, as_text
from ingather.streams.topic import Topic
from ingather.tables.errors import Halt
from ingather.tables.sql import DB, PURGE_ROWS, Database

log = logging.getLogger(__name__)

T = TypeVar("T")
Apply = Callable[[DB, Sequence[T]], Awaitable[object]]

_BATCH = 1000
_PURGE_EVERY_S = 60
# Shorter than a sink's, as an event that is being tried again holds its whole partition.
_RETRY = Retry(attempts=5)


class SqlInbox(Generic[DB]):
    """It has one connection, so its transactions run one at a time."""

    def __init__(self, database: Database[DB], remember: timedelta) -> None:
        self.database = database
        self._remember_s = check_duration(remember, "remember") / 1000
        self._lock = asyncio.Lock()
        self._purge_at = 0.0
        self.consumers: list[Consumer] = []
        self.is_attached = False

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.database.close()

    async def handle(
        self,
        consumer: str,
        events: Iterable[T],
        apply: Apply[DB, T],
        *,
        id: Callable[[T], Key],
        timeout: timedelta | None = None,
    ) -> list[T]:
        """In one transaction, call `apply` with the events that this consumer has not seen.

        Returns those. If it raises, none is marked as seen. With a `timeout`, a wait for a
        lock fails sooner than that, with the database's own error.
        """
        unique: dict[str, T] = {}
        for event in events:
            unique.setdefault(as_text(id(event), "id"), event)
        if any("\0" in text for text in unique):
            raise RecordError("an id holds a NUL character, which SQL text cannot")
        async with self._lock:
            if time.monotonic() >= self._purge_at:
                await self._purge_some()
            timeout_s = timeout.total_seconds() if timeout else None
            async with asyncio.timeout(timeout_s), self.database.transaction(timeout_s) as db:
                claimed = await self.database.claim(db, consumer, list(unique), self._remember_s)
                fresh = [event for text, event in unique.items() if text in claimed]
                if fresh:
                    await apply(db, fresh)
        return fresh

    async def purge(self) -> int:
        """Delete all expired ids now, and return how many. `handle` does this by itself."""
        total = 0
        async with self._lock:
            while deleted := await self._purge_some():
                total += deleted
        return total

    def consumer(
        self, name: str, topic: Topic[T], *, id: Callable[[T], Key], retry: Retry = _RETRY
    ) -> Callable[[Apply[DB, T]], Apply[DB, T]]:
        """Decorates `async def f(db, fresh)`, fed from a topic. Give the inbox to `attach`."""
        check_function(id, "id=", "event")

        def register(apply: Apply[DB, T]) -> Apply[DB, T]:
            if self.is_attached:
                raise FlowError("Add an inbox's consumers before attach().")
            if not inspect.iscoroutinefunction(apply) or not accepts(apply, 2):
                raise FlowError("An inbox consumer is `async def f(db, fresh)`.")
            self.consumers.append(
                _Feeder(
                    name,
                    topic,
                    retry,
                    self,
                    partial(self.handle, name, apply=apply, id=id, timeout=retry.timeout),
                )
            )
            return apply

        return register

    async def _purge_some(self) -> int:
        async with self.database.transaction() as db:
            deleted = await self.database.purge(db)
        self._purge_at = 0 if deleted == PURGE_ROWS else time.monotonic() + _PURGE_EVERY_S
        return deleted


class _Feeder(Consumer):
    def __init__(
        self,
        name: str,
        topic: Topic[Any],
        retry: Retry,
        inbox: SqlInbox[Any],
        handle: Callable[[list[Any]], Awaitable[object]],
    ) -> None:
        super().__init__(name, topic, retry)
        self._inbox, self._handle = inbox, handle

    @contextlib.asynccontextmanager
    async def accepting(self, bury: Bury) -> AsyncIterator[Submit]:
        async def submit(events: Sequence[Event]) -> None:
            for start in range(0, len(events), _BATCH):
                await self._deliver(events[start : start + _BATCH], bury)

        yield submit

    async def call(self, event: Event) -> None:
        await self._handle([event.value])

    async def aclose(self) -> None:
        await self._inbox.database.close()

    async def _probe(self) -> None:
        """A database that cannot be used must not make dead letters of good events."""
        try:
            await self._outlast(lambda: self._handle([]))
        except Exception as error:
            raise Halt(f"The inbox of {self.name} cannot use its table: {error}") from error

    async def _deliver(self, events: Sequence[Event], bury: Bury) -> None:
        """A batch that fails is halved until the event that is to blame stands alone."""
        for failures in itertools.count(1):
            try:
                await self._outlast(lambda: self._handle([event.value for event in events]))
                break
            except (Exception, asyncio.CancelledError) as raised:
                error = as_failure(raised)
                if len(events) > 1:
                    await self._deliver(events[: len(events) // 2], bury)
                    await self._deliver(events[len(events) // 2 :], bury)
                    return
                if failures >= self.retry.attempts:
                    await self._probe()
                    await bury(events[0], error)
                    break
                log.warning("%s failed, attempt %d: %r", self.name, failures, error)
            await asyncio.sleep(self.pause_s(failures))
        for event in events:
            event.done(event)

    async def _outlast(self, action: Callable[[], Awaitable[object]]) -> None:
        """Try for as long as the database is away or busy."""
        for failures in itertools.count(1):
            try:
                await action()
                return
            except Exception as error:
                if not self._inbox.database.is_passing(error):
                    raise
                log.warning("%s waits for its database: %s", self.name, error)
            await asyncio.sleep(min(self.pause_s(failures), 5))
