"""A topic that is some aggregator's `signal_all=`, and that every task therefore reads whole."""

from functools import partial

from ingather.streams.backlog import Record
from ingather.streams.graph import Source
from ingather.streams.keys import as_text
from ingather.streams.turn import Inlet
from ingather.streams.wiring import Wiring


class Broadcast:
    """It only asks whether a record gets through. One task's Intake counts it or reports it."""

    def __init__(self, source: Source, wiring: Wiring) -> None:
        self._source, self._turn, self._gate = source, wiring.turn, wiring.gates[0]
        self._reached: list[object] = []
        self._listeners = [
            (wiring.step(name), path(wiring.turn, lambda value, _: self._reached.append(value)))
            for name, path in source.signals
        ]

    def take(self, record: Record) -> None:
        turn, state = self._turn, self._turn.state
        for aggregator, path in self._listeners:
            turn.row, mark = state.rows.decode(None), len(state.undo)
            self._reached.clear()
            if turn.attempt(partial(self._probe, path), record, None) is None and self._reached:
                aggregator.signal_all(self._gate.time_of(record.timestamp))
            state.undo_to(mark)

    def _probe(self, path: Inlet, record: Record, _: bytes | None) -> None:
        source = self._source
        value = source.topic.decode(record.value or b"", record.headers)
        if source.where is None or source.where(value):
            as_text(source.topic.key(value), "routing key")
            path(value, None)
