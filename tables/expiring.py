"""Side entries that each expire at their own time.

Expiry is judged by comparing a stored time with the record's. Sweeping only frees the space.
"""

from ingather.tables.layout import side_key, split_side_key, stamp, unstamp
from ingather.tables.state import State


class ExpiringEntries:
    def __init__(self, state: State, stage: int, prefix: bytes) -> None:
        self._state, self._prefix, self._timers = state, prefix, state.timers[stage]

    def get(self, key: str, name: str, time_ms: int) -> bytes | None:
        stored = self._state.entries.get(side_key(self._prefix, key, name.encode()))
        if stored is None:
            return None
        expires_ms, value = unstamp(stored)
        return value if expires_ms > time_ms else None

    def put(self, key: str, name: str, expires_ms: int, value: bytes = b"") -> None:
        entry = side_key(self._prefix, key, name.encode())
        self._state.put(entry, stamp(expires_ms, value))
        self._timers.pending.append((expires_ms, entry))

    def delete(self, key: str, name: str) -> None:
        self._state.put(side_key(self._prefix, key, name.encode()), None)

    def expired(self, entry: bytes, clock_ms: int) -> tuple[str, str, int, bytes] | None:
        """Its key, name, expiry and value."""
        if (stored := _due(self._state, entry, clock_ms)) is None:
            return None
        key = split_side_key(entry)[1] or ""
        name = entry[len(side_key(self._prefix, key, b"")) :].decode()
        return key, name, *unstamp(stored)


def sweep(state: State, entry: bytes, clock_ms: int) -> None:
    if _due(state, entry, clock_ms) is not None:
        state.entries.pending[entry] = None


def _due(state: State, entry: bytes, clock_ms: int) -> bytes | None:
    """What the entry holds, unless it is gone or has been renewed since its timer was set."""
    stored = state.entries.get(entry)
    return stored if stored is not None and unstamp(stored)[0] <= clock_ms else None
