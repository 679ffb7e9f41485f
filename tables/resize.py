"""Deals the state of some partitions out to another number of them."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence

import msgspec

from ingather.tables.entries import Entries
from ingather.tables.layout import (
    CHECKPOINT,
    HANDLED,
    RETIRED,
    ROW,
    SIDE,
    TIMER,
    Checkpoint,
    side_prefix,
    split_side_key,
)
from ingather.tables.store import Store
from ingather.tables.timers import Timers

_CHUNK = 2000
_NIL = msgspec.Raw(b"\xc0")


def redistribute(
    old: Sequence[Store], new: Sequence[Store], owner: Callable[[str], int]
) -> Checkpoint:
    """Fill empty stores from ones that ran the same flow. Returns their checkpoint, less positions.

    Cells are numbered anew, as partitions may have met a flow's steps in different orders.
    """
    checkpoints = [Checkpoint.decode(store.get(CHECKPOINT)) for store in old]
    counts = sum((Counter(checkpoint.counts) for checkpoint in checkpoints), Counter[str]())
    traffic = sum((Counter(checkpoint.traffic) for checkpoint in checkpoints), Counter[str]())
    stages = max(len(checkpoint.clocks_ms) for checkpoint in checkpoints)
    merged = msgspec.structs.replace(
        checkpoints[0],
        cells=list({cell: None for c in checkpoints for cell in c.cells if cell[1] != RETIRED}),
        clocks_ms=[min(c.clocks_ms[-1] for c in checkpoints)] * stages,
        counts=dict(counts),
        traffic={name: count for name, count in traffic.items() if name != HANDLED},
        positions=[],
        lanes={},
        resizing=False,
    )
    targets = [Entries(store) for store in new]
    timers = [[Timers(target, stage, merged) for stage in range(stages)] for target in targets]

    def flush() -> None:
        for target, stage_timers in zip(targets, timers, strict=True):
            for pending in stage_timers:
                pending.flush()
            target.seal()
            target.settle(0)

    for store, checkpoint in zip(old, checkpoints, strict=True):
        move = _Mover(checkpoint, merged, owner)
        for number, (key, value) in enumerate(store.items(), 1):
            if key.startswith(ROW):
                targets[owner(key[1:].decode())].pending[key] = move.row(value)
            elif key.startswith(SIDE):
                for index, moved in move.side(key, len(targets)):
                    targets[index].pending[moved] = value
            elif key.startswith(TIMER):
                for time_ms, subject in msgspec.msgpack.decode(value):
                    for index, named in move.subject(subject, len(targets)):
                        timers[index][key[1]].pending.append((time_ms, named))
            if number % _CHUNK == 0:
                flush()
    flush()
    return merged


class _Mover:
    """From one old partition's numbering to the new."""

    def __init__(self, old: Checkpoint, new: Checkpoint, owner: Callable[[str], int]) -> None:
        self._owner, self._width = owner, len(new.cells)
        self._cells = {
            number: new.cells.index(cell)
            for number, cell in enumerate(old.cells)
            if cell in new.cells
        }

    def row(self, stored: bytes) -> bytes | None:
        row = [_NIL] * self._width
        for number, cell in enumerate(msgspec.msgpack.decode(stored, type=list[msgspec.Raw])):
            if number in self._cells:
                row[self._cells[number]] = cell
        return msgspec.msgpack.encode(row)

    def side(self, entry: bytes, partitions: int) -> Iterator[tuple[int, bytes]]:
        cell, key = split_side_key(entry)
        if cell in self._cells:
            moved = side_prefix(self._cells[cell]) + entry[len(side_prefix(cell)) :]
            for index in range(partitions) if key is None else [self._owner(key)]:
                yield index, moved

    def subject(self, subject: str | bytes, partitions: int) -> Iterator[tuple[int, str | bytes]]:
        if isinstance(subject, str):
            yield self._owner(subject), subject
        else:
            yield from self.side(subject, partitions)
