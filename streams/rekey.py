"""`key_by`: sends each value to the owner of its new key, and takes it in there."""

from collections.abc import Callable
from functools import partial
from typing import Any

from ingather.streams import dead_letters
from ingather.streams.gate import Gate
from ingather.streams.keys import Key, as_text
from ingather.streams.route import Rekeyed
from ingather.streams.step import Step
from ingather.streams.turn import Inlet, Turn
from ingather.tables.layout import HANDLED


class Rekey(Step):
    def __init__(
        self, name: str, turn: Turn, key: Callable[[Any], Key], stage: int, gate: Gate, emit: Inlet
    ) -> None:
        super().__init__(name, turn)
        self._key, self._stage, self._gate, self._emit = key, stage, gate, emit

    def take(self, value: object, frozen: bytes | None) -> None:
        turn = self.turn
        frozen = turn.freezer.freeze(value, frozen)
        key = as_text(self._key(value), "new key")
        owner = turn.placement.owner(key)
        # Even to this partition, as a turn touches one key's row.
        turn.outbox.add(
            owner,
            turn.time_ms,
            Rekeyed(
                self.name,
                key,
                turn.time_ms,
                frozen,
                turn.origin,
                turn.placement.partition,
                turn.trace,
            ),
        )
        turn.state.undo.append(partial(turn.outbox.retract, owner))

    def receive(self, item: Rekeyed) -> None:
        turn = self.turn
        time_ms = max(item.time_ms, turn.state.checkpoint.clocks_ms[self._stage])
        if time_ms > self._gate.open_until_ms:
            lane = self.name, item.sender, *(item.origin or ())[:2]
            self._gate.hold(" ".join(map(str, lane)), time_ms, item)
            return
        turn.key, turn.row = item.key, turn.state.rows.get(item.key)
        turn.record, turn.time_ms = item, time_ms
        turn.state.add_traffic(HANDLED, 1)
        error = turn.attempt_stored(self._emit, item.frozen)
        if error is not None:
            dead_letters.report_failure(turn, error, self.name)
