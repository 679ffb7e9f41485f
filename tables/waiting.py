"""A durable queue that gives items back in order of time, and in their own order within a lane.

New items stay in a heap until the next commit, which writes what is left of it as sorted packs.
"""

import heapq
from collections import deque
from collections.abc import Iterator

import msgspec

from ingather.tables.entries import Entries
from ingather.tables.layout import NEVER, WAITING, Checkpoint

_Item = tuple[int, int, msgspec.Raw]

_PACK_SIZE, _PACK_BYTES, _PACKS_AT_ONCE = 256, 256 << 10, 16
_decode = msgspec.msgpack.Decoder(list[_Item]).decode


class WaitingRoom:
    """That of one stage."""

    def __init__(self, entries: Entries, stage: int, checkpoint: Checkpoint) -> None:
        self._entries, self._checkpoint, self._prefix = (
            entries,
            checkpoint,
            WAITING + bytes([stage]),
        )
        self._lanes = checkpoint.lanes.setdefault(stage, {})
        self._heap: list[_Item] = []
        self._packs: deque[tuple[tuple[int, int], bytes]] = deque()
        self._look_from(self._prefix)

    @property
    def next_ms(self) -> int:
        """The time of the first item, or NEVER."""
        return min(
            self._heap[0][0] if self._heap else NEVER,
            self._packs[0][0][0] if self._packs else NEVER,
        )

    @property
    def last_ms(self) -> int:
        """No item comes later."""
        return max(self._lanes.values(), default=0)

    def add(self, lane: str | None, time_ms: int, item: bytes) -> None:
        latest_ms = self._lanes[lane or ""] = max(time_ms, self._lanes.get(lane or "", 0))
        time_ms = time_ms if lane is None else latest_ms
        self._checkpoint.serial += 1
        heapq.heappush(self._heap, (time_ms, self._checkpoint.serial, msgspec.Raw(item)))

    def take(self, until_ms: int, limit: int) -> list[msgspec.Raw]:
        taken: list[msgspec.Raw] = []
        heap, packs = self._heap, self._packs
        while len(taken) < limit:
            if packs and packs[0][0][0] <= until_ms and not (heap and heap[0][:2] < packs[0][0]):
                self._open_pack()
            elif heap and heap[0][0] <= until_ms:
                taken.append(heapq.heappop(heap)[2])
            else:
                break
        if not (heap or packs):
            self._lanes.clear()
        return taken

    def flush(self) -> None:
        if self._heap:
            first = min([self._heap[0][:2], *(place for place, _ in self._packs)])
            for pack in self._bundles():
                self._entries.pending[self._key(pack[0][:2])] = msgspec.msgpack.encode(pack)
            self._heap.clear()
            self._look_from(self._key(first))

    def _bundles(self) -> Iterator[list[_Item]]:
        pack: list[_Item] = []
        size_bytes = 0
        for item in sorted(self._heap):
            size_bytes += len(item[2])
            if pack and (size_bytes > _PACK_BYTES or len(pack) == _PACK_SIZE):
                yield pack
                pack, size_bytes = [], len(item[2])
            pack.append(item)
        yield pack

    def _open_pack(self) -> None:
        place, pack = self._packs.popleft()
        self._entries.pending[self._key(place)] = None
        for item in _decode(pack):
            heapq.heappush(self._heap, item)
        if not self._packs:
            self._look_from(self._key(place))

    def _look_from(self, start: bytes) -> None:
        self._packs.clear()
        for key, pack in self._entries.scan(self._prefix, start, _PACKS_AT_ONCE):
            self._packs.append(((int.from_bytes(key[2:10]), int.from_bytes(key[10:])), pack))

    def _key(self, place: tuple[int, int]) -> bytes:
        return self._prefix + place[0].to_bytes(8) + place[1].to_bytes(8)
