"""Carries out what an operator asks for through the route topic."""

from collections.abc import Callable, Mapping
from typing import Any

from ingather.streams import dead_letters
from ingather.streams.route import Forwarded, Redrive, Rekeyed, Release
from ingather.streams.step import StatefulStep
from ingather.streams.turn import Turn
from ingather.tables.expiring import ExpiringEntries
from ingather.tables.layout import NEVER, side_prefix

REDRIVEN_MS = 90 * 86_400_000
"""How long a dead letter is known to have been redriven."""


class Control(StatefulStep):
    """Its cell stays empty, and only numbers its side entries."""

    def __init__(
        self,
        turn: Turn,
        cell: int,
        steps: Mapping[str, StatefulStep],
        deliver: Callable[[list[Forwarded]], None],
    ) -> None:
        super().__init__("operator", turn, cell)
        self._steps, self._deliver = steps, deliver
        self._redriven = ExpiringEntries(turn.state, 0, side_prefix(cell, b"d"))

    def obey(self, order: Redrive | Release) -> None:
        turn = self.turn
        turn.record, turn.time_ms = None, turn.now_ms
        if turn.placement.owner(order.key) != turn.placement.partition:
            self._pass_on(order)
        elif isinstance(order, Release):
            self._release(order)
        elif self._redriven.get(order.key, order.letter, turn.now_ms) is not None:
            self.count("redriven before")
        else:
            self._redriven.put(order.key, order.letter, turn.now_ms + REDRIVEN_MS)
            self.count("redriven")
            if isinstance(order.item, Forwarded):
                self._deliver([order.item])
            else:
                self._pass_on(order.item)

    def due(self, stored: Any) -> int:
        return NEVER

    def describe(self, stored: Any) -> None:
        return None

    def _pass_on(self, item: Redrive | Release | Rekeyed) -> None:
        turn = self.turn
        turn.outbox.add(turn.placement.owner(item.key), turn.now_ms, item)

    def _release(self, order: Release) -> None:
        turn, step = self.turn, self._steps.get(order.step)
        turn.key, turn.row = order.key, turn.state.rows.get(order.key)

        def release(*_: object) -> None:
            is_done = step is not None and turn.row[step.cell] is not None and step.release(order)
            self.count("released" if is_done else "nothing to release")

        if error := turn.attempt(release, None, None):
            dead_letters.report_failure(turn, error, order.step, b"null")
