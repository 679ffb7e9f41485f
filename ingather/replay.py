"""Runs a flow over files with no broker: the same engine, in event time and bounded memory."""

import contextlib
import sqlite3
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from datetime import UTC, date, datetime
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from ingather.files import BadRow, Dialect, FileError, Row, bundled, read_file
from ingather.streams.backlog import Backlog, StoredRecord
from ingather.streams.checks import MILLISECOND
from ingather.streams.completeness import EPOCH
from ingather.streams.engine import Engine, Times
from ingather.streams.errors import FlowError
from ingather.streams.flow import Flow
from ingather.streams.outcomes import DeadLetter
from ingather.streams.topic import Output, Topic
from ingather.streams.turn import Placement
from ingather.tables.layout import NEVER, Position
from ingather.tables.store import Store

__all__ = ["DEAD_LETTERS", "BadRow", "Dialect", "FileError", "Written", "replay"]

DEAD_LETTERS = Topic("dead-letters", DeadLetter, key=lambda letter: letter.flow)

_ROUTE = "replay.route"
_SEAL_BYTES = 4 << 20
_BUNDLE_ROWS = 16


class Written(NamedTuple):
    topic: Topic[Any]
    output: Output
    """In JSON, whatever the topic's codec."""

    @property
    def value(self) -> Any:
        return self.topic.plain.decode(self.output.value, self.output.headers)


def replay(
    flow: Flow,
    files: Mapping[Topic[Any], str | Path],
    *,
    time: Callable[[Any], datetime | date | float] | None = None,
    dialect: Dialect = Dialect(),  # noqa: B008
    progress: Callable[[int], None] = lambda _: None,
) -> Iterator[Written | BadRow]:
    """Yields each row that could not be read, then what the flow writes.

    `time` gives a value's time: a datetime (UTC if it has no zone) or seconds since 1970. Records
    run in that order. Without it, all come at once, in the order of the files. At the end every
    deadline fires. `progress` is told of bytes read, and of as many again as they are handled.
    """
    if not isinstance(files, Mapping) or not all(isinstance(topic, Topic) for topic in files):
        raise TypeError('Give each file its Topic: replay(flow, {BIDS: "bids.csv"}).')
    graph = flow.graph.seal()
    for topic in files:
        if topic.name not in graph.sources:
            raise FlowError(
                f"{flow.name} does not read {topic.name}. It reads {', '.join(graph.sources)}."
            )
    now_ms = _as_ms(datetime.now(UTC))
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="ingather-")))
        rows = stack.enter_context(contextlib.closing(sqlite3.connect(folder / "rows")))
        rows.executescript(
            "PRAGMA journal_mode=off; PRAGMA synchronous=off; CREATE TABLE rows (time, row)"
        )
        for topic, path in files.items():
            read = read_file(Path(path), topic.plain, dialect, progress)
            # Rows that share one time go together, as no deadline can come between them.
            for bundle in bundled(read, 1 if time else _BUNDLE_ROWS):
                if isinstance(bundle, BadRow):
                    yield bundle
                    continue
                try:
                    time_ms = _as_ms(time(bundle[0].value)) if time else now_ms
                except Exception as error:
                    problem = f"{type(error).__name__}: {error}"
                    yield BadRow(str(path), bundle[0].line, "time", problem)
                    continue
                rows.execute("INSERT INTO rows VALUES (?, ?)", (time_ms, _pack(bundle, time_ms)))
        store = stack.enter_context(contextlib.closing(Store(folder / "store")))
        ordered = rows.execute(
            "SELECT time, row FROM rows ORDER BY time, rowid"
        )  # SQLite sorts on disk
        yield from _Player(flow, store).play(ordered, progress)


def _pack(rows: list[Row], time_ms: int) -> bytes:
    records = [StoredRecord(row.line, time_ms, *row.output[1:4]) for row in rows]
    size_bytes = sum(row.size_bytes for row in rows)
    return msgspec.msgpack.encode((rows[0].output.topic, size_bytes, records))


_unpack = msgspec.msgpack.Decoder(tuple[str, int, list[StoredRecord]]).decode


class _Player:
    def __init__(self, flow: Flow, store: Store) -> None:
        self._graph = graph = flow.graph
        placement = Placement(
            flow.name, 0, 1, graph.partitioner, _ROUTE, DEAD_LETTERS.name, is_offline=True
        )
        self._engine = Engine(flow, placement, store)
        self._logs = {name: Backlog(Position(name, 0, 0)) for name in (*graph.sources, _ROUTE)}
        # These have work that no row's timer shows, which must be done before time moves on.
        self._has_loops = bool(
            graph.hops or graph.provided or graph.outputs.keys() & graph.sources.keys()
        )
        self._has_loops |= any(source.signals for source in graph.sources.values())
        self._now_ms, self._due_ms = 0, NEVER

    def play(
        self, bundles: Iterable[tuple[int, bytes]], progress: Callable[[int], None]
    ) -> Iterator[Written]:
        engine = self._engine
        for time_ms, bundle in bundles:
            topic, size_bytes, records = _unpack(bundle)
            if time_ms > self._now_ms:
                if self._has_loops or self._due_ms <= time_ms:
                    yield from self._run_until(time_ms)
                self._now_ms = time_ms
                engine.keep_up(time_ms)
            self._step(topic, records)
            self._due_ms = min(self._due_ms, engine.last_row_due_ms)
            progress(size_bytes)
            if engine.unsealed_bytes > _SEAL_BYTES:
                yield from self._settle()
        yield from self._run_until(NEVER - 1)

    def _step(self, topic: str, records: Iterable[StoredRecord]) -> None:
        self._engine.step([(self._logs[topic], list(records))], self._now_ms)

    def _run_until(self, end_ms: int) -> Iterator[Written]:
        engine, stages = self._engine, self._graph.stages
        yield from self._settle()
        while (due_ms := engine.next_due_ms) <= end_ms:
            self._now_ms = max(self._now_ms, due_ms)
            engine.keep_up(self._now_ms)
            for stage in range(stages):
                times = [Times(self._now_ms * (n <= stage), self._now_ms) for n in range(stages)]
                while engine.advance(times, self._now_ms, 1000):
                    yield from self._settle()
        self._due_ms = engine.next_due_ms

    def _settle(self) -> Iterator[Written]:
        is_busy = True
        while is_busy:
            outputs, parcels, _ = self._engine.seal([], self._now_ms)
            self._engine.settle(0)
            is_busy = bool(parcels)
            for parcel in parcels:
                self._step(_ROUTE, [StoredRecord(0, parcel.time_ms, None, parcel.value, [])])
            for output in outputs:
                yield Written(self._graph.outputs.get(output.topic, DEAD_LETTERS), output)
                if output.topic in self._graph.sources:
                    self._step(output.topic, [StoredRecord(0, self._now_ms, *output[1:4])])
                    is_busy = True


def _as_ms(moment: object) -> int:
    if isinstance(moment, str):
        moment = datetime.fromisoformat(moment)
    if isinstance(moment, date):
        if not isinstance(moment, datetime):
            moment = datetime.combine(moment, datetime.min.time())
        time_ms = (moment.replace(tzinfo=moment.tzinfo or UTC) - EPOCH) // MILLISECOND
    else:
        time_ms = round(float(moment) * 1000)  # type: ignore[arg-type]
    if not 0 <= time_ms < 10**14:
        raise ValueError(f"{moment} is before 1970, or is not in seconds")
    return max(time_ms, 1)  # 0 would mean that the record has no timestamp
