"""Durable timers, packed: those set in one commit for about the same time share one entry.

A timer is never cancelled. Whoever takes it checks it against the entry that it names.
"""

from bisect import bisect_left
from operator import itemgetter

import msgspec

from ingather.tables.entries import Entries
from ingather.tables.layout import NEVER, TIMER, Checkpoint

Timer = tuple[int, str | bytes]
"""A time, and a row's routing key or a side entry's key."""

_PACK_SPAN_MS = 1000
_PACK_SIZE = 500
_FEWEST_PACKS, _MOST_PACKS = 2, 64
_DUE = itemgetter(0)


class Timers:
    """Those of one stage."""

    def __init__(self, entries: Entries, stage: int, checkpoint: Checkpoint) -> None:
        self._entries, self._checkpoint, self._prefix = entries, checkpoint, TIMER + bytes([stage])
        self.pending: list[Timer] = []
        self._packs_at_once = _FEWEST_PACKS
        first = entries.scan(self._prefix, b"", 1)
        self.next_ms = _time_of(first[0][0]) if first else NEVER

    def take_due(self, clock_ms: int, limit: int) -> list[Timer]:
        """Remove and return about `limit` of the earliest timers that are due."""
        due: list[Timer] = []
        if self.next_ms > clock_ms:
            return due
        # Starting at `next_ms` spares RocksDB a walk over the packs that were deleted.
        start, wanted = self._prefix + self.next_ms.to_bytes(8), self._packs_at_once
        packs = self._entries.scan(self._prefix, start, wanted)
        for taken, (key, pack) in enumerate(packs):
            self.next_ms = _time_of(key)
            if self.next_ms > clock_ms or len(due) >= limit:
                # The next call will need about as many.
                self._packs_at_once = min(taken + _FEWEST_PACKS, _MOST_PACKS)
                return due
            self._entries.pending[key] = None
            for time_ms, subject in msgspec.msgpack.decode(pack):
                (due if time_ms <= clock_ms else self.pending).append((time_ms, subject))
        if len(packs) < wanted:
            self.next_ms = NEVER
        else:
            self._packs_at_once = min(4 * wanted, _MOST_PACKS)
        return due

    def flush(self) -> None:
        timers, start = sorted(self.pending, key=_DUE), 0
        while start < len(timers):
            first_ms = timers[start][0]
            end = bisect_left(timers, first_ms + _PACK_SPAN_MS, start, key=_DUE)
            end = min(end, start + _PACK_SIZE)
            serial = self._checkpoint.serial = self._checkpoint.serial + 1
            key = self._prefix + first_ms.to_bytes(8) + serial.to_bytes(8)
            self._entries.pending[key] = msgspec.msgpack.encode(timers[start:end])
            self.next_ms, start = min(self.next_ms, first_ms), end
        self.pending.clear()


def _time_of(key: bytes) -> int:
    return int.from_bytes(key[2:10])
