"""Drops a record whose id its routing key has seen within a window of time."""

from collections.abc import Callable
from typing import Any

from ingather.streams.keys import Key, as_text
from ingather.streams.step import StatefulStep
from ingather.streams.turn import Inlet, Turn
from ingather.tables.layout import side_prefix
from ingather.tables.windowed import WindowedSets, last_expiry, listed, unexpired


class Dedup(StatefulStep):
    def __init__(
        self,
        name: str,
        turn: Turn,
        cell: int,
        stage: int,
        id: Callable[[Any], Key],
        window_ms: int,
        emit: Inlet,
    ) -> None:
        super().__init__(name, turn, cell)
        self._id, self._emit = id, emit
        self._seen = WindowedSets(turn.state, stage, side_prefix(cell, b"i"), window_ms)

    def take(self, value: object, frozen: bytes | None) -> None:
        turn, id = self.turn, self._id
        row = turn.row
        window = self._seen.add(turn.key, row[self.cell], as_text(id(value), "id"), turn.time_ms)
        if window is None:
            self.count("duplicates")
            return
        row[self.cell] = window
        emit = self._emit
        emit(value, frozen)

    def due(self, stored: bytes) -> int:
        return last_expiry(stored)

    def wake(self) -> None:
        self.turn.row[self.cell] = unexpired(self.turn.row[self.cell], self.turn.time_ms)

    def describe(self, stored: bytes) -> dict[str, Any]:
        ids, more_ids = listed(stored)
        return {"ids": ids, "more_ids": more_ids, "expires_ms": self.due(stored)}
