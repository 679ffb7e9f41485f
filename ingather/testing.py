"""Runs a flow with no broker: the real engine and RocksDB, over logs in memory and virtual time."""

import random
import shutil
import tempfile
import uuid
import weakref
from collections import Counter, defaultdict
from datetime import UTC, datetime, timedelta
from enum import Enum
from pathlib import Path
from typing import Any, Self, TypeVar

from ingather.streams.asking import encode_query, encode_request, read_answer
from ingather.streams.backlog import Backlog, StoredRecord, merge
from ingather.streams.checks import MILLISECOND, check_duration, check_whole
from ingather.streams.codec import Headers
from ingather.streams.command import Command, read_reply
from ingather.streams.completeness import EPOCH
from ingather.streams.engine import Engine, Times
from ingather.streams.errors import FlowError, OutcomeUnknown
from ingather.streams.flow import Flow
from ingather.streams.keys import Key, as_text, partition_of
from ingather.streams.outcomes import DeadLetter
from ingather.streams.table import Table
from ingather.streams.topic import Output, Topic
from ingather.streams.turn import Placement
from ingather.tables.layout import Position
from ingather.tables.store import Store

__all__ = ["CRASH", "Simulation"]

T = TypeVar("T")
A = TypeVar("A")
R = TypeVar("R")

_DEAD_LETTERS = Topic("simulation.dead-letters", DeadLetter, key=lambda letter: letter.flow)
_ROUTE = "simulation.route"
_START = datetime(2030, 1, 1, tzinfo=UTC)
_MAX_ROUNDS = 10_000


class _Fault(Enum):
    CRASH = "crash"


CRASH = _Fault.CRASH
"""Among the values given to `send`: those before it are handled, and the commit never happens."""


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
        if not isinstance(flow, Flow):
            raise TypeError(f"Simulation() takes the Flow itself, not {type(flow).__name__}.")
        count = (flow.partitions or 3) if partitions is None else partitions
        self._partitions = check_whole(count, "partitions", 1)
        self._flow, self._random = flow, random.Random(seed)
        self._now_ms = _as_ms(now, "now")
        self._logs: defaultdict[tuple[str, int], list[StoredRecord]] = defaultdict(list)
        self._untaken: defaultdict[str, list[StoredRecord]] = defaultdict(list)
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

    def send(
        self,
        topic: Topic[T],
        *values: T | _Fault,
        at: datetime | None = None,
        partition: int | None = None,
    ) -> None:
        """Produce values and handle them. By default they are stamped now and placed by key."""
        self._check_input(topic)
        for value in values:
            if isinstance(value, _Fault):
                self.crash()
            else:
                _, key, body, headers, _ = topic.encode(value)
                self._produce(topic, key, body, headers, at, partition)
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
        self._check_input(topic)
        if not isinstance(value, bytes | None) or not isinstance(key, bytes | None):
            raise TypeError("send_raw() takes bytes. Encode text first, or use send().")
        self._produce(topic, key, value, headers, at)
        self._run()

    def call(
        self,
        command: Command[T, A, R],
        request: T,
        *,
        id: str | None = None,
        expires: timedelta | None = None,
    ) -> A | R:
        """As a client's `call`. If the flow does not answer at once, the outcome is unknown."""
        self._check_command(command)
        id, address = uuid.uuid4().hex if id is None else id, uuid.uuid4().hex
        expires_ms = None if expires is None else self._now_ms + check_duration(expires, "expires")
        return self._ask(
            command, id, address, encode_request(command, request, id, address, expires_ms)
        )

    def outcome(self, command: Command[Any, A, R], id: str, *, key: Key) -> A | R:
        """As a client's `outcome`."""
        self._check_command(command)
        address = uuid.uuid4().hex
        return self._ask(
            command, id, address, encode_query(command, as_text(key, "key"), id, address)
        )

    def take(self, topic: Topic[T]) -> list[T]:
        """What has been written to a topic since the last call."""
        if not isinstance(topic, Topic):
            raise TypeError(f"take() needs the Topic itself, and got {topic!r}.")
        records = self._untaken.pop(topic.name, [])
        return [topic.decode(record.value or b"", record.headers) for record in records]

    def dead_letters(self) -> list[DeadLetter]:
        """The dead letters since the last call."""
        return self.take(_DEAD_LETTERS)

    def get(self, table: Table[T, Any], key: Key) -> T | None:
        """A table's state for a key."""
        if not isinstance(table, Table):
            raise TypeError("get() takes what flow.table() returned. For a name, use state().")
        text = as_text(key, "key")
        step, stored = self._owner(text).look_up(table.name, text)
        return None if stored is None else step.decode(stored)

    def state(self, step: str, key: Key) -> Any:
        """What any stateful step holds for a key, as plain data, or None."""
        if step not in self._flow.graph.steps:
            raise KeyError(f"{step!r} is none of the steps {sorted(self._flow.graph.steps)}")
        text = as_text(key, "key")
        return self._owner(text).describe(step, text)

    def advance(self, duration: timedelta) -> None:
        """Let time pass. Each deadline fires at its own moment."""
        if not isinstance(duration, timedelta):
            raise TypeError("advance() takes a timedelta, such as timedelta(seconds=5).")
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

    def _check_input(self, topic: object) -> None:
        if not isinstance(topic, Topic):
            raise TypeError("Write send(TOPIC, value, ...). For a Command, use call().")
        graph = self._flow.graph
        # It would come back from take() as if the flow had written it.
        if self._running and topic.name in graph.outputs.keys() - graph.sources.keys():
            raise FlowError(f"{topic.name} is an output. Send to: {', '.join(graph.sources)}.")

    def _check_command(self, command: object) -> None:
        if not isinstance(command, Command):
            raise TypeError("call() and outcome() take a Command first. For a Topic, use send().")
        if self._running and command.topic.name not in self._flow.graph.sources:
            raise FlowError(
                f"{self._flow.name} does not handle {command.name}. Add @table.handles(...)."
            )

    def _ask(self, command: Command[Any, A, R], id: str, address: str, request: Output) -> A | R:
        self.send_raw(command.topic, request.value, key=request.key, headers=request.headers)
        for record in self._untaken.pop(command.replies.name, []):
            if record.key == address.encode():
                return read_answer(command, read_reply(record.value or b""))
        raise OutcomeUnknown(id, "there is no answer yet")

    def _owner(self, key: str) -> Engine:
        return self._tasks[self._tasks[0].engine.placement.owner(key)].engine

    def _produce(
        self,
        topic: Topic[Any],
        key: bytes | None,
        value: bytes | None,
        headers: Headers,
        at: datetime | None = None,
        partition: int | None = None,
    ) -> None:
        if partition is None:
            partition = partition_of(key or b"", self._partitions, topic.partitioner)
        elif partition not in range(self._partitions):
            raise ValueError(f"There is no partition {partition} among {self._partitions}.")
        log = self._logs[topic.name, partition]
        time_ms = self._now_ms if at is None else _as_ms(at, "at")
        log.append(StoredRecord(len(log), time_ms, key, value, headers))
        self._untaken[topic.name].append(log[-1])

    def _restore(self) -> None:
        flow, count = self._flow, self._partitions
        graph = flow.graph.seal()
        for number, task in enumerate(self._tasks):
            if task.changelog:
                task.store.clear()
                task.store.apply(task.changelog.items(), 0)
            placement = Placement(
                flow.name, number, count, graph.partitioner, _ROUTE, _DEAD_LETTERS.name
            )
            task.engine = Engine(flow, placement, task.store)
            known = {(at.topic, at.partition): at for at in task.engine.checkpoint.positions}
            task.backlogs = []
            for at in graph.inputs(placement, dict.fromkeys(graph.sources, count)):
                source = graph.sources.get(at[0])
                first = len(self._logs[at]) if source and source.start == "latest" else 0
                start = known.get(at, Position(*at, first))
                task.backlogs.append(Backlog(start, graph.priority(at[0])))
            self._commit(task)

    def _fetch(self, task: _Task) -> None:
        for backlog in task.backlogs:
            log = self._logs[backlog.topic, backlog.partition]
            backlog.add(log[backlog.offset :], len(log))
            backlog.behind = False

    def _run(self) -> None:
        """Handle all input, and only then what is due, stage by stage, until nothing is left."""
        stages = range(self._flow.graph.stages)
        rounds = 0
        while self._running:
            if any(map(self._drain, self._tasks)):
                rounds += 1
            elif any(self._tick(task, stage) for stage in stages for task in self._tasks):
                rounds = 0
            else:
                return
            if rounds > _MAX_ROUNDS:
                graph = self._flow.graph
                loops = ", ".join(name for name in graph.outputs if name in graph.sources)
                raise FlowError(
                    f"Records keep going round through {loops}, which the flow both writes and "
                    "reads. Write to another topic, or end the loop with filter()."
                )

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

    def _tick(self, task: _Task, stage: int) -> bool:
        times = [Times(self._now_ms * (n <= stage)) for n in range(self._flow.graph.stages)]
        busy = task.engine.advance(times, self._now_ms, 256)
        if busy:
            self._commit(task)
        return busy

    def _commit(self, task: _Task) -> None:
        outputs, parcels, changes = task.engine.seal(task.backlogs, self._now_ms, self._partitions)
        for name, key, value, headers, to in outputs:
            topic = self._flow.graph.outputs.get(name, _DEAD_LETTERS)
            self._produce(topic, key, value, headers, None, to and to % self._partitions)
        for partition, time_ms, value in parcels:
            log = self._logs[_ROUTE, partition]
            log.append(StoredRecord(len(log), time_ms, None, value, []))
        task.changelog |= changes
        task.engine.settle(0)


def _as_ms(moment: object, argument: str) -> int:
    if not isinstance(moment, datetime) or moment.utcoffset() is None:
        raise TypeError(
            f"{argument}= is {moment!r}. Give a datetime with a time zone, such as "
            "datetime(2030, 1, 1, tzinfo=UTC)."
        )
    return (moment - EPOCH) // MILLISECOND


def _remove(folder: Path, tasks: list[_Task]) -> None:
    for task in tasks:
        task.store.close()
    shutil.rmtree(folder)
