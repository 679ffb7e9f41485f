"""The steps that share a clock. Each `key_by` starts a stage, whose clock trails the one before.

Without that, a deadline could fire while a member that an earlier deadline made is on its way.
"""

from collections.abc import Mapping, Sequence

from ingather.streams.step import StatefulStep
from ingather.streams.turn import Turn
from ingather.tables.layout import NEVER, split_side_key
from ingather.tables.rows import Row


class Stage:
    """A row has one timer in each stage, for the earliest of its cells. `cell` holds its time."""

    def __init__(
        self,
        turn: Turn,
        number: int,
        cell: int,
        steps: Sequence[StatefulStep],
        by_cell: Mapping[int, StatefulStep],
    ) -> None:
        self._by_cell = by_cell
        self._turn, self._cell, self._steps = turn, cell, steps
        self._state, self._timers = turn.state, turn.state.timers[number]

    @property
    def next_due_ms(self) -> int:
        """As far as scheduled rows go."""
        return min([self._timers.next_ms, *(step.chore_ms for step in self._steps)])

    def fire(self, clock_ms: int, limit: int) -> bool:
        """Do about `limit` of what is due, and return whether there was any."""
        if self.next_due_ms > clock_ms:
            return False
        for due_ms, subject in self._timers.take_due(clock_ms, limit):
            if isinstance(subject, bytes):
                self._by_cell[split_side_key(subject)[0]].expire(subject, clock_ms)
            elif self._state.rows.get(subject)[self._cell] == due_ms:  # or it has been replaced
                self._wake(subject, clock_ms)
        for step in self._steps:
            if step.chore_ms <= clock_ms:
                for key in step.chore(limit):
                    self._wake(key, clock_ms)
        return True

    def schedule(self) -> None:
        """Set timers for the changed rows. One that is too early is left to fire in vain."""
        cell, timers, due = self._cell, self._timers.pending, self.due
        for key, row in self._state.rows.dirty.items():
            due_ms = due(row)
            if due_ms == NEVER:
                row[cell] = None
            elif row[cell] is None or due_ms < row[cell]:
                row[cell] = due_ms
                timers.append((due_ms, key))

    def due(self, row: Row) -> int:
        earliest_ms = NEVER
        for step in self._steps:
            stored = row[step.cell]
            if stored is not None and (due_ms := step.due(stored)) < earliest_ms:
                earliest_ms = due_ms
        return earliest_ms

    def _wake(self, key: str, clock_ms: int) -> None:
        """Wake a row's cells in the order of their times, as one may feed the next."""
        turn, row = self._turn, self._state.rows.get(key)
        turn.key, turn.row = key, row
        while (due_ms := self.due(row)) <= clock_ms:
            turn.time_ms = due_ms
            for step in self._steps:
                if row[step.cell] is not None and step.due(row[step.cell]) == due_ms:
                    step.wake()
                    break
        self._state.undo.clear()
        row[self._cell] = None
        self._state.rows.mark_dirty(key, row)
