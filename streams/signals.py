"""External events that close every group of one aggregator."""

import bisect

import msgspec

from ingather.tables.layout import NEVER, side_prefix
from ingather.tables.state import State


class Signals:
    """The times of such events, kept until each open group has been visited, and those groups."""

    def __init__(self, state: State, cell: int) -> None:
        self._state = state
        self._times_key, self._open = side_prefix(cell, b"t"), side_prefix(cell, b"o")
        stored = state.entries.get(self._times_key)
        self.times: list[int] = msgspec.msgpack.decode(stored) if stored else []
        self._cursor = b""

    def add(self, time_ms: int) -> None:
        if time_ms not in self.times:
            bisect.insort(self.times, time_ms)
            self._save()

    def first_from(self, time_ms: int) -> int:
        index = bisect.bisect_left(self.times, time_ms)
        return self.times[index] if index < len(self.times) else NEVER

    def opened(self, key: str) -> None:
        self._state.put(self._open + key.encode(), b"\1")

    def closed(self, key: str) -> None:
        self._state.put(self._open + key.encode(), None)

    def next_open(self, limit: int) -> list[str]:
        """The next open groups to visit for the earliest event. With none left, it is done."""
        found = self._state.entries.scan(self._open, self._cursor, limit)
        self._cursor = found[-1][0] + b"\0" if found else b""
        if not found:
            del self.times[0]
            self._save()
        return [key[len(self._open) :].decode() for key, _ in found]

    def _save(self) -> None:
        stored = msgspec.msgpack.encode(self.times) if self.times else None
        self._state.entries.pending[self._times_key] = stored
