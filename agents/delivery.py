"""What all sinks share: the events that they are given, and how they try again."""

import asyncio
import random
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from ingather.streams.backlog import Record
from ingather.streams.checks import check_duration, check_name, check_whole
from ingather.streams.errors import FlowError, RecordError
from ingather.streams.topic import Topic
from ingather.tables.errors import Halt


@dataclass(frozen=True)
class Retry:
    """The pause doubles after each attempt. By default an event gets about eight minutes."""

    attempts: int = 16
    first_pause: timedelta = timedelta(milliseconds=200)
    longest_pause: timedelta = timedelta(minutes=1)
    timeout: timedelta = timedelta(minutes=1)
    """For one attempt."""

    def __post_init__(self) -> None:
        check_whole(self.attempts, "attempts", 1)
        for name in ("first_pause", "longest_pause", "timeout"):
            check_duration(getattr(self, name), name)


@dataclass(slots=True, eq=False)
class Event:
    """A decoded record. Its position is committed once it, and all before it, are done."""

    value: Any
    key: str
    partition: int
    record: Record
    done: Callable[["Event"], None]
    failures: int = 0


def as_failure(raised: BaseException) -> Exception:
    """A function that awaits something cancelled has failed. If its task is, that goes on up."""
    task = asyncio.current_task()
    if isinstance(raised, Halt) or (task and task.cancelling()):
        raise raised
    return raised if isinstance(raised, Exception) else RecordError("it awaited a cancelled task")


Bury = Callable[[Event, Exception], Awaitable[None]]
"""Writes a dead letter."""
Submit = Callable[[Sequence[Event]], Awaitable[None]]


class Consumer(ABC):
    """Something outside Kafka that a topic's events go to, at least once."""

    def __init__(self, name: str, topic: Topic[Any], retry: Retry) -> None:
        if not isinstance(topic, Topic):
            raise FlowError(
                "A sink reads one Topic, since an effect outside Kafka cannot be rolled back with "
                "a flow's transaction. Write the stream to a topic with .to()."
            )
        if not isinstance(retry, Retry):
            raise FlowError("retry= takes a Retry(attempts=...).")
        self.name, self.topic, self.retry = check_name(name, "sink"), topic, retry

    def pause_s(self, failures: int) -> float:
        """With jitter, so that keys that failed together do not come back together."""
        doubled = self.retry.first_pause.total_seconds() * 2.0 ** min(failures - 1, 60)
        return min(doubled, self.retry.longest_pause.total_seconds()) * random.uniform(0.8, 1)

    @abstractmethod
    def accepting(self, bury: Bury) -> AbstractAsyncContextManager[Submit]:
        """For one tenure of some partitions. What is not done at its end will be given again."""

    @abstractmethod
    async def call(self, event: Event) -> None:
        """One attempt at one event."""

    async def aclose(self) -> None:  # noqa: B027
        """The worker is stopping."""
