"""Gives each key's events consecutive numbers."""

from collections.abc import Callable
from typing import Any

from ingather.streams.step import StatefulStep
from ingather.streams.turn import Inlet, Turn
from ingather.tables.layout import NEVER


class Numbering(StatefulStep):
    def __init__(
        self,
        name: str,
        turn: Turn,
        cell: int,
        into: Callable[[Any, int], Any],
        first: int,
        emit: Inlet,
    ) -> None:
        super().__init__(name, turn, cell)
        self._into, self._first, self._emit = into, first, emit

    def take(self, value: object, frozen: bytes | None) -> None:
        row = self.turn.row
        number = row[self.cell] = self._first if row[self.cell] is None else row[self.cell] + 1
        self._emit(self._into(value, number), None)

    def due(self, stored: int) -> int:
        return NEVER  # if a count began again, its readers would drop the events as repeats

    def describe(self, stored: int) -> dict[str, Any]:
        return {"last": stored}
