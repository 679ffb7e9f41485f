"""A set for each routing key, whose members leave it after a window of time.

Expiry is judged by comparing a stored time with the record's. Sweeping only frees the space.
"""

import msgspec

from ingather.tables.layout import side_key
from ingather.tables.state import State

Window = dict[str | None, int]
"""When each member in the row expires. Under None, when the last one outside it does."""

_IN_ROW = 16  # past this, members get entries of their own, so a busy key's cost stays flat


class WindowedSets:
    def __init__(self, state: State, prefix: bytes, window_ms: int) -> None:
        self._state, self._prefix, self._window_ms = state, prefix, window_ms

    def add(self, key: str, window: Window | None, member: str, time_ms: int) -> Window | None:
        """The window with this member in it, or None if it is there already."""
        expires_ms = time_ms + self._window_ms
        if window is None:
            return {member: expires_ms}
        if member in window and window[member] > time_ms:
            return None
        if len(window) < _IN_ROW and None not in window:
            window = window.copy()
            window[member] = expires_ms
            return window
        entry = side_key(self._prefix, key, member.encode())
        stored = self._state.entries.get(entry)
        if stored is not None and msgspec.msgpack.decode(stored) > time_ms:
            return None
        self._state.put(entry, msgspec.msgpack.encode(expires_ms))
        self._state.timers.pending.append((expires_ms, entry))
        return window | {None: max(expires_ms, window.get(None, 0))}


def sweep(state: State, entry: bytes, clock_ms: int) -> None:
    """Delete a member's own entry, unless it has been renewed since its timer was set."""
    stored = state.entries.get(entry)
    if stored is not None and msgspec.msgpack.decode(stored) <= clock_ms:
        state.entries.pending[entry] = None
