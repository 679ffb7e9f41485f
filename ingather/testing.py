"""Runs a flow with no broker: the real engine and RocksDB, over logs in memory and virtual time."""

import random
import shutil
import tempfile
import weakref
from collections import Counter, defaultdict
from datetime import UTC, datetime, timedelta
from enum import Enum
from pathlib import Path
from typing import Any, NamedTuple, Self, TypeVar

from ingather.streams.backlog import Backlog, merge
from ingather.streams.checks import MILLISECOND
from ingather.streams.codec import Headers
from ingather.streams.completeness import EPOCH
from ingather.streams.engine import Engine
from ingather.streams.flow import Flow
from ingather.streams.keys import partition_of
from ingather.streams.outcomes import DeadLetter
from ingather.streams.topic import Topic
from ingather.streams.turn import Placement
from ingather.tables.layout import Position
from ingather.tables.store import Store

__all__ = ["CRASH", "Simulation"]

T = TypeVar("T")

_DEAD_LETTERS = Topic("simulation.dead-letters", DeadLetter, key=lambda letter: letter.flow)
_START = datetime(2030, 1, 1, tzinfo=UTC)


class _Fault(Enum):
    CRASH = "crash"


CRASH = _Fault.CRASH
"""Among the values given to `send`: those before it are handled, and the commit never happens."""


class _Record(NamedTuple):
    offset: int
    timestamp: int
    key: bytes | None
    value: bytes | None
    headers: Headers


class _Task:
    """One partition. Its changelog outlives its engine and its store."""

    engine: Engine
    backlogs: list[Backlog]

    def __init__(self, path: Path) -> None:
        self.store = Store(path)
        self.changelog: dict[bytes, bytes | None] = {}


class Simulation:
    """`seed` decides where batches are cut and commits fall, which must never change a result."""

    def __init__(
        self, flow: Flow, *, partitions: int | None = None, now: datetime = _START, seed: int = 0
    ) -> None:
        self._partitions = partitions or flow.partitions or 3
        self._flow, self._random = flow, random.Random(seed)
        self._now_ms = (now - EPOCH) // MILLISECOND
        self._logs: defaultdict[tuple[str, int], list[_Record]] = defaultdict(list)
        self._untaken: defaultdict[str, list[_Record]] = defaultdict(list)
        folder = Path(tempfile.mkdtemp(prefix="ingather-"))
        self._tasks = [_Task(folder / str(number)) for number in range(self._partitions)]
        self._close = weakref.finalize(self, _remove, folder, self._tasks)
        self._running = False
        self.start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._close()

    @property
    def now(self) -> datetime:
        return EPOCH + self._now_ms * MILLISECOND

    @property
    def counts(self) -> Counter[str]:
        """How many records each step has dropped on purpose or made dead letters of."""
        return sum((Counter(task.engine.checkpoint.counts) for task in self._tasks), Counter())

    def send(self, topic: Topic[T], *values: T | _Fault, at: datetime | None = None) -> None:
        """Produce values and handle them. `at` is their timestamp, by default now."""
        for value in values:
            if isinstance(value, _Fault):
                self.crash()
            else:
                _, key, body, headers = topic.encode(value)
                self._append(topic.name, key, body, headers, at)
        self._run()

    def send_raw(
        self,
        topic: Topic[Any],
        value: bytes | None,
        *,
        key: bytes | None = None,
        headers: Headers = (),
        at: datetime | None = None,
    ) -> None:
        """Produce any bytes, on the partition of `key`."""
        self._append(topic.name, key, value, headers, at)
        self._run()

    def take(self, topic: Topic[T]) -> list[T]:
        """What has been written to a topic since the last call."""
        records = self._untaken.pop(topic.name, [])
        return [topic.decode(record.value or b"", record.headers) for record in records]

    def dead_letters(self) -> list[DeadLetter]:
        """The dead letters since the last call."""
        return self.take(_DEAD_LETTERS)

    def state(self, step: str, key: str) -> dict[str, Any] | None:
        """What a stateful step holds for a key."""
        if step not in self._flow.graph.tables:
            raise KeyError(f"{step!r} is none of the steps {sorted(self._flow.graph.tables)}")
        return self._tasks[partition_of(key.encode(), self._partitions)].engine.describe(step, key)

    def advance(self, duration: timedelta) -> None:
        """Let time pass. Each deadline fires at its own moment."""
        if duration < timedelta(0):
            raise ValueError("Time cannot go back. Use send(..., at=...) for an old record.")
        end_ms = self._now_ms + duration // MILLISECOND
        while self._now_ms < end_ms:
            due = [task.engine.next_due_ms for task in self._tasks if self._running]
            self._now_ms = min([end_ms, *due])
            self._run()

    def stop(self) -> None:
        """Stop the flow. What is sent now waits in a backlog, and no deadline fires."""
        self._running = False

    def start(self, flow: Flow | None = None) -> None:
        """Start again from the changelog, with new code if a flow is given."""
        self._flow = flow or self._flow
        self._restore()
        self._running = True
        self._run()

    def crash(self) -> None:
        """Lose memory and disk just before a commit. The state comes back from the changelog."""
        if self._running:
            for task in self._tasks:
                self._fetch(task)
                while runs := merge(task.backlogs, 256, self._now_ms):
                    task.engine.step(runs, self._now_ms)
            self._restore()

    def _append(
        self,
        topic: str,
        key: bytes | None,
        value: bytes | None,
        headers: Headers,
        at: datetime | None,
    ) -> None:
        log = self._logs[topic, partition_of(key or b"", self._partitions)]
        time_ms = self._now_ms if at is None else (at - EPOCH) // MILLISECOND
        log.append(_Record(len(log), time_ms, key, value, headers))
        self._untaken[topic].append(log[-1])

    def _restore(self) -> None:
        flow, count = self._flow, self._partitions
        for number, task in enumerate(self._tasks):
            if task.changelog:
                task.store.clear()
                task.store.apply(task.changelog.items(), 0)
            placement = Placement(flow.name, number, count, _DEAD_LETTERS.name)
            task.engine = Engine(flow, placement, task.store)
            known = {(at.topic, at.partition): at for at in task.engine.checkpoint.positions}
            task.backlogs = []
            for name, source in flow.graph.sources.items():
                for partition in source.partitions_for(placement, count):
                    first = len(self._logs[name, partition]) if source.start == "latest" else 0
                    start = known.get((name, partition), Position(name, partition, first))
                    task.backlogs.append(Backlog(start))
            self._commit(task)

    def _fetch(self, task: _Task) -> None:
        for backlog in task.backlogs:
            log = self._logs[backlog.topic, backlog.partition]
            backlog.add(log[backlog.offset :], len(log))
            backlog.behind = False

    def _run(self) -> None:
        """Handle all input, and only then what is due, until neither is left."""
        while self._running and (
            any(map(self._drain, self._tasks)) or any(map(self._tick, self._tasks))
        ):
            pass

    def _drain(self, task: _Task) -> bool:
        self._fetch(task)
        busy = False
        while runs := merge(task.backlogs, self._random.choice([1, 2, 16, 256]), self._now_ms):
            task.engine.step(runs, self._now_ms)
            busy = True
            if self._random.random() < 0.3:
                self._commit(task)
        if busy:
            self._commit(task)
        return busy

    def _tick(self, task: _Task) -> bool:
        busy = task.engine.advance(self._now_ms, self._now_ms, 256)
        if busy:
            self._commit(task)
        return busy

    def _commit(self, task: _Task) -> None:
        positions = [backlog.position for backlog in task.backlogs]
        outputs, changes = task.engine.seal(positions, self._now_ms, self._partitions)
        for output in outputs:
            self._append(*output, at=None)
        task.changelog |= changes
        task.engine.settle(0)


def _remove(folder: Path, tasks: list[_Task]) -> None:
    for task in tasks:
        task.store.close()
    shutil.rmtree(folder)
