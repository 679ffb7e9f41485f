"""Rows: all that the steps know about one routing key, read and written as one entry.

A row is a list. First comes the time of its timer, then one cell for each step, and these are
stored. After them come memos, which save decoding and may be dropped at any moment. A cell's
value is replaced and never changed, so a shallow copy of the row is enough to undo a record.
"""

from collections.abc import Callable, Sequence
from typing import Any

import msgspec

from ingather.tables.entries import Entries
from ingather.tables.layout import NEVER, ROW
from ingather.tables.timers import Timers

Row = list[Any]

_DECODED_OVERHEAD_BYTES = 500


class Rows:
    """Keeps recently used rows decoded, in two generations that each have a budget."""

    def __init__(self, entries: Entries, timers: Timers, cell_types: Sequence[Any]) -> None:
        self._entries, self._timers = entries, timers
        cells = [(f"cell{number}", kind | None, None) for number, kind in enumerate(cell_types)]
        stored = msgspec.defstruct("StoredRow", [("timer_ms", int), *cells], array_like=True)
        self._decode = msgspec.msgpack.Decoder(stored).decode
        self._width = 1 + len(cells)
        self._no_memos: Row = []
        self.recent: dict[str, Row] = {}
        self._older: dict[str, Row] = {}
        self._recent_bytes = 0
        self.dirty: dict[str, Row] = {}
        self.loaded_bytes = 0
        """Since the last flush, which is the only time when rows can be let go."""

    def add_memo(self) -> int:
        """Give every row one more memo, and return its index."""
        self._no_memos.append(None)
        return self._width + len(self._no_memos) - 1

    def drop_memos(self, row: Row) -> None:
        row[self._width :] = self._no_memos

    def decode(self, data: bytes | None) -> Row:
        if data is None:
            return [NEVER] + [None] * (self._width - 1) + self._no_memos
        return [*msgspec.structs.astuple(self._decode(data)), *self._no_memos]

    def load(self, key: str) -> Row:
        """The row for a key that is not in `recent`."""
        row = self._older.pop(key, None)
        if row is None:
            data = self._entries.get(ROW + key.encode())
            self.loaded_bytes += len(data or b"")
            row = self.decode(data)
        self.loaded_bytes += _DECODED_OVERHEAD_BYTES
        self.recent[key] = row
        return row

    def flush(self, due_of: Callable[[Row], int], budget_bytes: int) -> None:
        """Write each changed row once. Every stored row has a timer, so none stays for ever."""
        changes, timers, width = self._entries.pending, self._timers.pending, self._width
        encode = msgspec.msgpack.Encoder().encode
        size_bytes = self.loaded_bytes
        for key, row in self.dirty.items():
            due_ms = due_of(row)
            if due_ms == NEVER:
                row[0] = NEVER
                changes[ROW + key.encode()] = None
                continue
            if due_ms < row[0]:
                row[0] = due_ms
                timers.append((due_ms, key))
            changes[ROW + key.encode()] = data = encode(row[:width])
            size_bytes += len(data)
        self.dirty.clear()
        self.loaded_bytes = 0
        self._recent_bytes += size_bytes
        if self._recent_bytes > budget_bytes:
            self._older, self.recent, self._recent_bytes = self.recent, {}, 0
