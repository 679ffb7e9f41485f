"""Rows: all that the steps know about one routing key, read and written as one entry.

A row is a list. First come its cells, which are stored. After them come memos, which save
decoding and may be dropped at any moment. The last memo notes that the row is among the dirty. A
cell's value is replaced and never changed, so a shallow copy of the row is enough to undo a record.
"""

from collections.abc import Sequence
from typing import Any

import msgspec

from ingather.tables.entries import Entries
from ingather.tables.layout import ROW

Row = list[Any]

_DECODED_OVERHEAD_BYTES = 500


class Rows:
    """Keeps recently used rows decoded, in two generations that each have a budget."""

    def __init__(self, entries: Entries, cell_types: Sequence[Any]) -> None:
        self._entries = entries
        cells = [(f"cell{number}", kind | None, None) for number, kind in enumerate(cell_types)]
        stored = msgspec.defstruct("StoredRow", cells, array_like=True)
        self._decode = msgspec.msgpack.Decoder(stored).decode
        self._width = len(cells)
        self._no_memos: Row = [None]
        self.recent: dict[str, Row] = {}
        self._older: dict[str, Row] = {}
        self._recent_bytes = 0
        self.dirty: dict[str, Row] = {}
        self.loaded_bytes = 0
        """Since the last flush, which is the only time when rows can be let go."""

    def add_memo(self) -> int:
        """Give every row one more memo, and return its index."""
        self._no_memos.append(None)
        return self._width + len(self._no_memos) - 2

    def drop_memos(self, row: Row) -> None:
        row[self._width :] = self._no_memos

    def decode(self, data: bytes | None) -> Row:
        if data is None:
            return [None] * self._width + self._no_memos
        return [*msgspec.structs.astuple(self._decode(data)), *self._no_memos]

    def get(self, key: str) -> Row:
        if row := self.recent.get(key):
            return row
        row = self._older.pop(key, None)
        if row is None:
            data = self._entries.get(ROW + key.encode())
            self.loaded_bytes += len(data or b"")
            row = self.decode(data)
        self.loaded_bytes += _DECODED_OVERHEAD_BYTES
        self.recent[key] = row
        return row

    def mark_dirty(self, key: str, row: Row) -> None:
        self.dirty[key], row[-1] = row, True

    def flush(self, budget_bytes: int) -> None:
        """Write each changed row once."""
        changes, width, blank = self._entries.pending, self._width, [None] * self._width
        encode = msgspec.msgpack.Encoder().encode
        size_bytes = self.loaded_bytes
        for key, row in self.dirty.items():
            cells, row[-1] = row[:width], None
            if cells == blank:
                changes[ROW + key.encode()] = None
            else:
                changes[ROW + key.encode()] = data = encode(cells)
                size_bytes += len(data)
        self.dirty.clear()
        self.loaded_bytes = 0
        self._recent_bytes += size_bytes
        if self._recent_bytes > budget_bytes:
            self._older, self.recent, self._recent_bytes = self.recent, {}, 0
