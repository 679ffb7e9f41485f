"""One partition's state, with the means to undo what a failed record did to it."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from ingather.tables.entries import Entries
from ingather.tables.layout import CHECKPOINT, Changes, Checkpoint
from ingather.tables.rows import Rows
from ingather.tables.store import Store
from ingather.tables.timers import Timers
from ingather.tables.waiting import WaitingRoom


class State:
    def __init__(self, store: Store, checkpoint: Checkpoint, cell_types: Sequence[Any]) -> None:
        self.checkpoint = checkpoint
        self.entries = Entries(store)
        self.timers = [
            Timers(self.entries, stage, checkpoint) for stage in range(len(checkpoint.clocks_ms))
        ]
        self.rooms = [
            WaitingRoom(self.entries, stage, checkpoint) for stage in range(len(self.timers))
        ]
        self.rows = Rows(self.entries, cell_types)
        self.undo: list[Callable[[], object]] = []

    def put(self, key: bytes, value: bytes | None) -> None:
        """Write or delete a side entry."""
        self._assign(self.entries.pending, key, value)

    def count(self, name: str) -> None:
        counts = self.checkpoint.counts
        self._assign(counts, name, counts.get(name, 0) + 1)

    def add_traffic(self, name: str, records: int) -> None:
        self.checkpoint.traffic[name] = self.checkpoint.traffic.get(name, 0) + records

    def undo_to(self, mark: int) -> None:
        while len(self.undo) > mark:
            self.undo.pop()()

    def seal(self, cache_bytes: int) -> Changes:
        """Everything that changed since the last call, ending in the checkpoint."""
        self.rows.flush(cache_bytes)
        for timers, room in zip(self.timers, self.rooms, strict=True):
            timers.flush()
            room.flush()
        self.entries.pending[CHECKPOINT] = self.checkpoint.encode()
        return self.entries.seal()

    def _assign(self, mapping: dict[Any, Any], key: object, value: object) -> None:
        if key in mapping:
            self.undo.append(partial(mapping.__setitem__, key, mapping[key]))
        else:
            self.undo.append(partial(mapping.pop, key))
        mapping[key] = value
