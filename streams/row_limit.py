"""Keeps a row within the changelog's max.message.bytes, at the cost of the record that passes it.

Each cell has a limit of its own. Most flows' rows fit whatever they hold, and are never measured.
"""

import msgspec

from ingather.streams.errors import RecordError
from ingather.streams.freezer import MAX_VALUE_BYTES, Freezer
from ingather.streams.turn import Inlet, Placement, Turn
from ingather.tables.layout import RETIRED
from ingather.tables.state import State

CHANGELOG_BYTES = 8 << 20

_SMALL_CELL_BYTES = 16 << 10
_GROUP_BYTES = 2 * MAX_VALUE_BYTES + (96 << 10)  # an opener, a value, and the ends of its lists
_LARGE_CELL_BYTES = {"table": MAX_VALUE_BYTES + 64, "gather": _GROUP_BYTES, RETIRED: _GROUP_BYTES}
_SPARE_BYTES = 4096  # for the routing key, and for what a deadline may add to each cell


def turn_for(placement: Placement, state: State, freezer: Freezer) -> Turn:
    kinds = [kind.partition(",")[0] for _, kind in state.checkpoint.cells]
    limit_bytes = placement.max_message_bytes.get(placement.changelog, CHANGELOG_BYTES)
    room_bytes = limit_bytes - _SPARE_BYTES * (len(kinds) + 1)
    if sum(_LARGE_CELL_BYTES.get(kind, _SMALL_CELL_BYTES) for kind in kinds) <= room_bytes:
        return Turn(placement, state, freezer)
    return _MeasuredTurn(placement, state, freezer, room_bytes)


class _MeasuredTurn(Turn):
    def __init__(self, placement: Placement, state: State, freezer: Freezer, room: int) -> None:
        super().__init__(placement, state, freezer)
        self._room_bytes, self._width = room, len(state.checkpoint.cells)
        self._encode = msgspec.msgpack.Encoder().encode

    def attempt(self, inlet: Inlet, value: object, frozen: bytes | None) -> Exception | None:
        row, width = self.row, self._width
        before = row[:width]

        def measured(value: object, frozen: bytes | None) -> None:
            inlet(value, frozen)
            size_bytes = len(self._encode(row[:width]))
            if size_bytes > self._room_bytes and size_bytes > len(self._encode(before)):
                raise RecordError(
                    f"this key's steps would store {size_bytes:,} bytes in its row, and the "
                    f"changelog's max.message.bytes leaves room for {self._room_bytes:,}"
                )

        return super().attempt(measured, value, frozen)
