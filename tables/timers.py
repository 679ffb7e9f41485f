"""Durable timers, packed: those set in one commit for about the same time share one entry.

A timer is never cancelled. Whoever takes it checks it against the entry that it names.
"""

from itertools import groupby, islice
from operator import itemgetter

import msgspec

from ingather.tables.entries import Entries
from ingather.tables.layout import NEVER, TIMER

Timer = tuple[int, str | bytes]
"""A time, and a row's routing key or a side entry's key."""

_PACK_SPAN_MS = 1000
_PACK_SIZE = 500
_PACKS_AT_ONCE = 64


class Timers:
    def __init__(self, entries: Entries, serial: int) -> None:
        self._entries = entries
        self.serial = serial
        self.pending: list[Timer] = []
        first = entries.scan(TIMER, TIMER, 1)
        self.next_ms = _time_of(first[0][0]) if first else NEVER

    def take_due(self, clock_ms: int, limit: int) -> list[Timer]:
        """Remove and return about `limit` of the earliest timers that are due."""
        due: list[Timer] = []
        if self.next_ms > clock_ms:
            return due
        # Starting at `next_ms` spares RocksDB a walk over the packs that were deleted.
        packs = self._entries.scan(TIMER, _start(self.next_ms), _PACKS_AT_ONCE)
        for key, pack in packs:
            self.next_ms = _time_of(key)
            if self.next_ms > clock_ms or len(due) >= limit:
                return due
            self._entries.pending[key] = None
            for time_ms, subject in msgspec.msgpack.decode(pack):
                (due if time_ms <= clock_ms else self.pending).append((time_ms, subject))
        if len(packs) < _PACKS_AT_ONCE:
            self.next_ms = NEVER
        return due

    def flush(self) -> None:
        self.pending.sort(key=itemgetter(0))
        for _, timers in groupby(self.pending, lambda timer: timer[0] // _PACK_SPAN_MS):
            while pack := list(islice(timers, _PACK_SIZE)):
                self.serial += 1
                key = _start(pack[0][0]) + self.serial.to_bytes(8)
                self._entries.pending[key] = msgspec.msgpack.encode(pack)
                self.next_ms = min(self.next_ms, pack[0][0])
        self.pending.clear()


def _start(time_ms: int) -> bytes:
    return TIMER + time_ms.to_bytes(8)


def _time_of(key: bytes) -> int:
    return int.from_bytes(key[1:9])
