"""`key_by`: sends each value to the owner of its new key, and takes it in there."""

from collections.abc import Callable
from functools import partial
from typing import Any

from ingather.streams import dead_letters
from ingather.streams.backlog import place_of
from ingather.streams.freezer import freeze
from ingather.streams.gate import Gate
from ingather.streams.keys import Key, as_text
from ingather.streams.route import Rekeyed
from ingather.streams.step import StatefulStep, Step
from ingather.streams.turn import STORED, Inlet, Turn

_KEPT_MS = 3_600_000  # any time would be right; a long one spares a busy key's row many wakes


class Places(StatefulStep):
    """Gives the values that a key sends on their places in the next stage's waiting room.

    That room sorts by time, and a key's values need not be in order of time. So a value's place is
    the latest credible time that its key has sent, which the cell holds until the clock passes it.
    """

    def next(self) -> int:
        turn, origin = self.turn, self.turn.origin
        place_ms: int = turn.row[self.cell] or 0
        if turn.time_ms > place_ms and (origin is None or place_of(origin[3], turn.time_ms)):
            place_ms = turn.row[self.cell] = turn.time_ms
        return place_ms

    def due(self, stored: int) -> int:
        return stored + _KEPT_MS

    def describe(self, stored: int) -> None:
        return None


class Rekey(Step):
    """Without `places`, values come straight from a topic, and keep their partition's order."""

    def __init__(
        self,
        name: str,
        turn: Turn,
        key: Callable[[Any], Key],
        gate: Gate,
        places: Places | None,
        emit: Inlet,
    ) -> None:
        super().__init__(name, turn)
        self._key, self._gate, self._places, self._emit = key, gate, places, emit

    def take(self, value: object, frozen: bytes | None) -> None:
        turn = self.turn
        frozen = freeze(value, frozen)
        key = as_text(self._key(value), "new key")
        owner, sender = turn.placement.owner(key), turn.placement.partition
        place_ms = self._places.next() if self._places else None
        item = Rekeyed(
            self.name, key, turn.time_ms, frozen, turn.origin, sender, turn.trace, place_ms
        )
        # Even to this partition, as a turn touches one key's row.
        turn.outbox.add(owner, turn.time_ms, item)
        turn.state.undo.append(partial(turn.outbox.retract, owner))

    def receive(self, item: Rekeyed) -> None:
        turn, gate = self.turn, self._gate
        time_ms = max(item.time_ms, gate.clock_ms)
        if time_ms > gate.open_until_ms:
            if item.place_ms is None and item.origin:
                topic, partition, _, timestamp_ms = item.origin
                lane = f"{self.name} {item.sender} {topic} {partition}"
                gate.hold(lane, place_of(timestamp_ms, item.time_ms), item)
            else:
                gate.hold(None, time_ms if item.place_ms is None else item.place_ms, item)
            return
        turn.key, turn.row = item.key, turn.state.rows.get(item.key)
        turn.record, turn.time_ms = item, time_ms
        turn.handled += 1
        error = turn.attempt(self._emit, STORED, item.frozen)
        if error is not None:
            dead_letters.report_failure(turn, error, self.name)
