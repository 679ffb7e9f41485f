"""The engine: runs a flow for one partition. Kafka workers and the simulation both drive it.

    step(records) and advance(clock), any number of times
    seal() -> one transaction -> settle()

More steps may come between `seal` and `settle`. If the transaction fails, the engine is thrown
away, and a new one starts from the store.
"""

from collections.abc import Iterable
from typing import Any, NamedTuple

from ingather.streams.backlog import Run
from ingather.streams.flow import Flow
from ingather.streams.freezer import Freezer
from ingather.streams.graph import Wiring
from ingather.streams.intake import Intake
from ingather.streams.manifest import RETIRED, reconcile
from ingather.streams.retired import Retired
from ingather.streams.step import StatefulStep
from ingather.streams.topic import Output
from ingather.streams.turn import Placement, Turn
from ingather.tables.layout import CHECKPOINT, NEVER, ROW, Changes, Checkpoint, Position
from ingather.tables.rows import Row
from ingather.tables.state import State
from ingather.tables.store import Store
from ingather.tables.windowed import sweep

CACHE_BYTES = 32 << 20
"""For each of the two generations of decoded rows, shared by a flow's engines in one process."""


class Commit(NamedTuple):
    outputs: list[Output]
    changes: Changes


class Engine:
    def __init__(self, flow: Flow, placement: Placement, store: Store) -> None:
        graph, tables = flow.graph, flow.graph.seal()
        self.checkpoint = checkpoint = Checkpoint.decode(store.get(CHECKPOINT))
        checkpoint.steps = reconcile(checkpoint.steps, tables, graph.retired)
        types = [object if kind == RETIRED else tables[n].cell_type for n, kind in checkpoint.steps]
        self._state = State(store, checkpoint, types)
        topics = {name: source.topic for name, source in graph.sources.items()}
        self._turn = turn = Turn(placement, self._state, Freezer(topics, checkpoint.topics))
        numbered = list(enumerate(checkpoint.steps, 1))
        wiring = Wiring(turn, tables, {n: cell for cell, (n, kind) in numbered if kind != RETIRED})
        self._intakes = {name: Intake(source, wiring) for name, source in graph.sources.items()}
        self._steps: list[StatefulStep] = [
            Retired(name, turn, cell) if kind == RETIRED else wiring.step(name)
            for cell, (name, kind) in numbered
        ]
        self._wiring = wiring

    @property
    def next_due_ms(self) -> int:
        """When the clock next has work, as far as sealed rows go."""
        return min([self._state.timers.next_ms, *(step.chore_ms for step in self._steps)])

    @property
    def has_changes(self) -> bool:
        return bool(self._state.rows.dirty or self._state.entries.pending or self._turn.outputs)

    @property
    def unsealed_bytes(self) -> int:
        """About how much memory waits for the next commit."""
        taken = sum(intake.size_bytes for intake in self._intakes.values())
        return taken + self._turn.output_bytes + self._state.rows.loaded_bytes

    def step(self, runs: Iterable[Run], now_ms: int) -> None:
        """Run each record through every step before the next one starts."""
        self._turn.now_ms = max(now_ms, self.checkpoint.clock_ms)
        for backlog, records in runs:
            self._intakes[backlog.topic].take(backlog, records)

    def advance(self, clock_ms: int, now_ms: int, limit: int) -> bool:
        """All input written by `clock_ms` has been handled: fire about `limit` of what is due.

        Returns whether there was any.
        """
        clock_ms = self.checkpoint.clock_ms = max(clock_ms, self.checkpoint.clock_ms)
        if self.next_due_ms > clock_ms:
            return False
        self._turn.now_ms, self._turn.record = max(now_ms, clock_ms), None
        for due_ms, subject in self._state.timers.take_due(clock_ms, limit):
            if isinstance(subject, bytes):
                sweep(self._state, subject, clock_ms)
            elif self._row(subject)[0] == due_ms:  # otherwise an earlier timer has replaced it
                self._wake(subject, clock_ms)
        for step in self._steps:
            if step.chore_ms <= clock_ms:
                for key in step.chore(limit):
                    self._wake(key, clock_ms)
        return True

    def seal(self, positions: list[Position], now_ms: int, engines: int = 1) -> Commit:
        """The effects since the last seal, with the input positions that they stand for."""
        turn = self._turn
        self.checkpoint.positions, self.checkpoint.written_ms = positions, now_ms
        commit = Commit(turn.outputs, self._state.seal(self._due, CACHE_BYTES // engines))
        turn.outputs, turn.output_bytes = [], 0
        for intake in self._intakes.values():
            intake.size_bytes = 0
        return commit

    def settle(self, changelog_offset: int) -> None:
        """The sealed commit is durable, and ends before this offset."""
        self._state.entries.settle(changelog_offset)

    def describe(self, name: str, key: str) -> dict[str, Any] | None:
        """What a step holds for a key in this engine's state."""
        step, turn = self._wiring.step(name), self._turn
        turn.key, turn.row = (
            key,
            self._state.rows.decode(self._state.entries.get(ROW + key.encode())),
        )
        stored = turn.row[step.cell]
        return None if stored is None else step.describe(stored)

    def _row(self, key: str) -> Row:
        rows = self._state.rows
        return rows.recent.get(key) or rows.load(key)

    def _due(self, row: Row) -> int:
        earliest_ms = NEVER
        for step in self._steps:
            stored = row[step.cell]
            if stored is not None and (due_ms := step.due(stored)) < earliest_ms:
                earliest_ms = due_ms
        return earliest_ms

    def _wake(self, key: str, clock_ms: int) -> None:
        """Wake a row's cells in the order of their times, as one may feed the next."""
        turn, row = self._turn, self._row(key)
        turn.key, turn.row = key, row
        while (due_ms := self._due(row)) <= clock_ms:
            turn.time_ms = due_ms
            filled = (step for step in self._steps if row[step.cell] is not None)
            next(step for step in filled if step.due(row[step.cell]) == due_ms).wake()
        self._state.undo.clear()
        row[0] = NEVER  # so that sealing sets its next timer
        self._state.rows.dirty[key] = row
