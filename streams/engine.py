"""The engine: runs a flow for one partition. Kafka workers and the simulation both drive it.

    step(records) and advance(times), any number of times
    seal() -> one transaction -> settle()

More steps may come between `seal` and `settle`. If the transaction fails, the engine is thrown
away, and a new one starts from the store.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import chain, groupby
from operator import attrgetter
from typing import Any, NamedTuple

from ingather.streams import dead_letters
from ingather.streams.backlog import Backlog, Record, Run
from ingather.streams.control import Control
from ingather.streams.errors import RecordError
from ingather.streams.flow import Flow
from ingather.streams.freezer import Freezer
from ingather.streams.intake import Intake
from ingather.streams.manifest import Manifest, OutdatedCode
from ingather.streams.rekey import Places
from ingather.streams.retired import Retired
from ingather.streams.route import Forwarded, Parcel, Redrive, Rekeyed, Release, decode_item, unpack
from ingather.streams.row_limit import turn_for
from ingather.streams.stage import Stage
from ingather.streams.step import StatefulStep
from ingather.streams.topic import Output
from ingather.streams.turn import Placement
from ingather.streams.wiring import Wiring
from ingather.tables.layout import CHECKPOINT, HANDLED, NEVER, ROW, Changes, Checkpoint, Position
from ingather.tables.state import State
from ingather.tables.store import Store

CACHE_BYTES = 32 << 20
"""For each of the two generations of decoded rows, shared by a flow's engines in one process."""


class Times(NamedTuple):
    """How far all that feeds a stage has come."""

    clock_ms: int = 0
    """Everything written by this time has arrived. It is certain, and deadlines follow it."""
    frontier_ms: int = 0
    """By their timestamps, no older records are on their way. It only decides which wait."""


class Commit(NamedTuple):
    outputs: Sequence[Output] = ()
    parcels: Sequence[Parcel] = ()
    changes: Changes = {}  # noqa: RUF012


class Engine:
    def __init__(self, flow: Flow, placement: Placement, store: Store) -> None:
        self._graph = graph = flow.graph.seal()
        self.checkpoint = checkpoint = Checkpoint.decode(store.get(CHECKPOINT))
        manifest = Manifest(checkpoint, graph)
        checkpoint.partitioner = checkpoint.partitioner or placement.partitioner
        self.placement = placement = replace(placement, partitioner=checkpoint.partitioner)
        self._state = State(store, checkpoint, manifest.cell_types)
        topics = [placement.topic(source.topic) for source in graph.sources.values()]
        self._turn = turn = turn_for(placement, self._state, Freezer(topics))
        places = [Places("key_by", turn, cell) for cell in manifest.place_cells]
        self._wiring = wiring = Wiring(turn, graph, manifest.cells, places)
        self._gates = wiring.gates
        self._intakes = {name: Intake(source, wiring) for name, source in graph.sources.items()}
        staged: list[list[StatefulStep]] = [[] for _ in manifest.timer_cells]
        for steps, stage_places in zip(staged, places, strict=False):  # the last sends nothing on
            steps.append(stage_places)
        for name in manifest.cells:
            staged[graph.steps[name].stage].append(wiring.step(name))
        staged[0] += [Retired(name, turn, cell) for name, cell in manifest.retired]
        self.step_names = list(manifest.cells)
        named = {name: wiring.step(name) for name in manifest.cells}
        self._control = Control(turn, manifest.control_cell, named, self._deliver)
        by_cell = {step.cell: step for step in chain([self._control], *staged)}
        self._stages = [
            Stage(turn, number, cell, staged[number], by_cell)
            for number, cell in enumerate(manifest.timer_cells)
        ]

    @property
    def next_due_ms(self) -> int:
        """When a clock next has work, as far as sealed rows go."""
        return min(stage.next_due_ms for stage in self._stages)

    @property
    def finished(self) -> list[Times]:
        """For each stage, how far it has sent on all that it will. Ask after sealing."""
        reached = []
        for stage, gate, clock_ms in zip(
            self._stages, self._gates, self.checkpoint.clocks_ms, strict=True
        ):
            last_ms = min(stage.next_due_ms, gate.room.next_ms) - 1
            reached.append(Times(min(clock_ms, last_ms), min(gate.frontier_ms, last_ms)))
        return reached

    @property
    def unsealed_bytes(self) -> int:
        """About how much memory waits for the next commit."""
        turn = self._turn
        return turn.unsealed_bytes + turn.outbox.size_bytes + self._state.rows.loaded_bytes

    @property
    def has_output(self) -> bool:
        """Whether anyone waits for the next commit, beyond those who look at the state."""
        return bool(self._turn.outputs or self._turn.outbox.size_bytes)

    @property
    def last_row_due_ms(self) -> int:
        """The earliest timer that sealing would set for the row that last had the turn."""
        row = self._turn.row
        return min(stage.due(row) for stage in self._stages) if row else NEVER

    def keep_up(self, now_ms: int) -> None:
        """Nothing older than now is on its way, so no record need wait."""
        for gate in self._gates:
            gate.frontier_ms = now_ms

    def step(self, runs: Iterable[Run], now_ms: int) -> None:
        """Run each record through every step before the next one starts."""
        turn = self._turn
        turn.now_ms = max(now_ms, self.checkpoint.clocks_ms[0])
        for backlog, records in runs:
            if backlog.topic == turn.placement.route:
                self._receive(backlog, records)
            else:
                self._intakes[backlog.topic].take(backlog, records)
        self._state.undo.clear()

    def advance(self, times: Sequence[Times], now_ms: int, limit: int) -> bool:
        """Let in records that need wait no more, and fire what is due, about `limit` of each.

        Returns whether there was any.
        """
        turn, busy = self._turn, False
        turn.now_ms = max(now_ms, self.checkpoint.clocks_ms[0])
        for number, (stage, gate) in enumerate(zip(self._stages, self._gates, strict=True)):
            # Older code may have had more stages. Their timers move as they fire.
            clock_ms, frontier_ms = times[min(number, len(times) - 1)]
            gate.frontier_ms = max(gate.frontier_ms, frontier_ms, clock_ms)
            # More than a step adds, so that the room empties while input goes on.
            if released := gate.room.take(gate.due_until_ms, 4 * limit):
                gate.is_releasing = busy = True
                self._deliver(map(decode_item, released))
                gate.is_releasing = False
                self._state.undo.clear()
            gate.follow(clock_ms)
            turn.record = None
            busy |= stage.fire(gate.clock_ms, limit)
        return busy

    def seal(self, backlogs: Iterable[Backlog], now_ms: int, engines: int = 1) -> Commit:
        """The effects since the last seal, with the input positions that they stand for."""
        turn, checkpoint = self._turn, self.checkpoint
        positions: list[Position] = [*checkpoint.positions, *(b.position for b in backlogs)]
        checkpoint.positions = list({(at.topic, at.partition): at for at in positions}.values())
        checkpoint.written_ms = now_ms
        for topic, count in Counter(map(attrgetter("topic"), turn.outputs)).items():
            self._state.add_traffic(f"out:{topic}", count)
        self._state.add_traffic(HANDLED, turn.handled)
        for stage in self._stages:
            stage.schedule()
        commit = Commit(turn.outputs, turn.outbox.seal(), self._state.seal(CACHE_BYTES // engines))
        turn.outputs, turn.unsealed_bytes, turn.handled = [], 0, 0
        return commit

    def settle(self, changelog_offset: int) -> None:
        """The sealed commit is durable, and ends before this offset."""
        self._state.entries.settle(changelog_offset)

    def look_up(self, name: str, key: str) -> tuple[Any, Any]:
        """A step, and its cell for a key as of the last seal."""
        step, turn, state = self._wiring.step(name), self._turn, self._state
        turn.key, turn.row = key, state.rows.decode(state.entries.get(ROW + key.encode()))
        return step, turn.row[step.cell]

    def describe(self, name: str, key: str) -> Any:
        """What a step holds for a key, as plain data, or None."""
        step, stored = self.look_up(name, key)
        return None if stored is None else step.describe(stored)

    def _receive(self, backlog: Backlog, parcels: Sequence[Record]) -> None:
        turn = self._turn
        items: list[Any] = []
        for parcel in parcels:
            turn.unsealed_bytes += len(parcel.value or b"")
            try:
                items += unpack(parcel.value or b"")
            except RecordError as error:
                turn.backlog, turn.record, turn.row = backlog, parcel, []
                dead_letters.report_failure(turn, error, "route")
        self._deliver(items)

    def _deliver(self, items: Iterable[Any]) -> None:
        for topic, run in groupby(items, attrgetter("topic")):
            if topic in self._intakes:
                self._intakes[topic].handle(run)
                continue
            for item in run:
                if type(item) is Rekeyed and item.step in self._wiring.hops:
                    self._wiring.hops[item.step].receive(item)
                elif isinstance(item, Redrive | Release):
                    self._control.obey(item)
                else:
                    self._stray(item, topic or item.step.partition(" ")[0])

    def _stray(self, item: Forwarded | Rekeyed, name: str) -> None:
        if name not in self._graph.retired:
            raise OutdatedCode(name, "Records are on their way to")
        self._turn.record, self._turn.row = item, []
        dead_letters.report_failure(self._turn, RecordError(f"{name} was retired"), name)
