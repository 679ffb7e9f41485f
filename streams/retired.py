"""Stands in for a step that was taken out of a flow, and deletes what it stored."""

from typing import Any

from ingather.streams.step import StatefulStep
from ingather.streams.turn import Turn
from ingather.tables.layout import NEVER, side_prefix


class Retired(StatefulStep):
    def __init__(self, name: str, turn: Turn, cell: int) -> None:
        super().__init__(name, turn, cell)
        self.chore_ms = 0
        self._cursor = b""

    def due(self, stored: Any) -> int:
        return 0  # the cell is emptied when its row is next touched or woken

    def describe(self, stored: Any) -> dict[str, Any]:
        return {}

    def chore(self, limit: int) -> list[str]:
        entries = self.turn.state.entries
        found = entries.scan(side_prefix(self.cell), self._cursor, limit)
        for self._cursor, _ in found:
            entries.pending[self._cursor] = None
        if not found:
            self.chore_ms = NEVER
        return []
