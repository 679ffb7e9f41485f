"""External events that close every group of one aggregator."""

import bisect

from ingather.tables.layout import NEVER, side_key, side_prefix, split_side_key, unkeyed
from ingather.tables.state import State


class Signals:
    """The times of such events, kept until each open group has been visited, and those groups."""

    def __init__(self, state: State, cell: int) -> None:
        self._state = state
        self._times, self._open = unkeyed(side_prefix(cell, b"t")), side_prefix(cell, b"o")
        stored = state.entries.scan(self._times, b"", NEVER)
        self.times = [int.from_bytes(key[len(self._times) :]) for key, _ in stored]
        self._cursor = b""

    def add(self, time_ms: int) -> None:
        if self.first_from(time_ms) != time_ms:
            bisect.insort(self.times, time_ms)
            self._state.entries.pending[self._times + time_ms.to_bytes(8)] = b"\1"

    def first_from(self, time_ms: int) -> int:
        index = bisect.bisect_left(self.times, time_ms)
        return self.times[index] if index < len(self.times) else NEVER

    def opened(self, key: str) -> None:
        self._state.put(side_key(self._open, key, b""), b"\1")

    def closed(self, key: str) -> None:
        self._state.put(side_key(self._open, key, b""), None)

    def next_open(self, limit: int) -> list[str]:
        """The next open groups to visit for the earliest event. With none left, it is done."""
        found = self._state.entries.scan(self._open, self._cursor, limit)
        self._cursor = found[-1][0] + b"\0" if found else b""
        if not found:
            self._state.entries.pending[self._times + self.times.pop(0).to_bytes(8)] = None
        return [split_side_key(entry)[1] or "" for entry, _ in found]
