"""Sinks: an async function for each event, in order for each key, with many keys in flight."""

import asyncio
import contextlib
import inspect
import logging
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

from ingather.agents.delivery import Bury, Consumer, Event, Retry, Submit, as_failure
from ingather.streams.checks import accepts, check_whole
from ingather.streams.errors import FlowError
from ingather.streams.topic import Topic

log = logging.getLogger(__name__)

T = TypeVar("T")

_DRAIN_S = 5
_RETRY = Retry()


class Delivery(NamedTuple):
    idempotency_key: str
    """The same each time this record is delivered. Pass it to the other system."""
    attempt: int


Function = Callable[[T], Awaitable[object]] | Callable[[T, Delivery], Awaitable[object]]


def sink(
    name: str, topic: Topic[T], *, concurrency: int = 100, retry: Retry = _RETRY
) -> Callable[[Function[T]], "Sink[T]"]:
    """Decorates `async def f(event)` or `async def f(event, delivery)`. Give it to `attach`."""
    return lambda function: Sink(name, topic, retry, function, concurrency)


class Sink(Consumer, Generic[T]):
    def __init__(
        self,
        name: str,
        topic: Topic[T],
        retry: Retry,
        function: Callable[..., Awaitable[object]],
        concurrency: int,
    ) -> None:
        super().__init__(name, topic, retry)
        self.function, self.concurrency = function, check_whole(concurrency, "concurrency", 1)
        self.takes_delivery = accepts(function, 2)
        if not inspect.iscoroutinefunction(function) or not (
            self.takes_delivery or accepts(function, 1)
        ):
            raise FlowError("A sink is `async def f(event)` or `async def f(event, delivery)`.")

    async def call(self, event: Event) -> None:
        arguments, record = [event.value], event.record
        if self.takes_delivery:
            # The timestamp tells apart the records of a topic that was re-created.
            identity = f"{self.topic.name}:{event.partition}:{record.offset}:{record.timestamp}"
            arguments.append(Delivery(identity, event.failures + 1))
        await self.function(*arguments)

    @contextlib.asynccontextmanager
    async def accepting(self, bury: Bury) -> AsyncIterator[Submit]:
        lanes = _Lanes(self, bury)
        async with asyncio.TaskGroup() as group:
            couriers = [group.create_task(lanes.work()) for _ in range(self.concurrency)]
            yield lanes.submit
            # Calls in flight may finish, so that a rebalance repeats as little as it can.
            lanes.stop(len(couriers))
            _, slow = await asyncio.wait(couriers, timeout=_DRAIN_S)
            for courier in slow:
                courier.cancel()


class _Lanes:
    """A queue for each key. A key is ready unless its first event is in flight or pausing."""

    def __init__(self, sink: Sink[Any], bury: Bury) -> None:
        self._sink, self._bury = sink, bury
        self._lanes: dict[str, deque[Event]] = {}
        self._ready: asyncio.Queue[str] = asyncio.Queue()
        self._stopping = False

    async def submit(self, events: Sequence[Event]) -> None:
        for event in events:
            if event.key not in self._lanes:
                self._lanes[event.key] = deque()
                self._ready.put_nowait(event.key)
            self._lanes[event.key].append(event)

    def stop(self, couriers: int) -> None:
        self._stopping = True
        for _ in range(couriers):
            self._ready.put_nowait("")

    async def work(self) -> None:
        loop, ready = asyncio.get_running_loop(), self._ready
        while True:
            key = await ready.get()
            if self._stopping:
                return
            lane = self._lanes[key]
            if not await self._deliver(lane[0]):
                loop.call_later(self._sink.pause_s(lane[0].failures), ready.put_nowait, key)
                continue
            event = lane.popleft()
            event.done(event)
            if lane:
                ready.put_nowait(key)
            else:
                del self._lanes[key]

    async def _deliver(self, event: Event) -> bool:
        """Returns False if it is to be tried again."""
        sink = self._sink
        try:
            async with asyncio.timeout(sink.retry.timeout.total_seconds()):
                await sink.call(event)
        except (Exception, asyncio.CancelledError) as raised:
            error = as_failure(raised)
            event.failures += 1
            if event.failures < sink.retry.attempts:
                log.warning("%s failed, attempt %d: %r", sink.name, event.failures, error)
                return False
            await self._bury(event, error)
        return True
