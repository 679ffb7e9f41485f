"""The stored format. RocksDB and the changelog hold the same keys and values.

    B                                  a random id, written once; the state starts here
    C                                  the checkpoint
    R <routing key>                    a row: one cell for each step, and for each stage's timer
    S <cell> <kind> <key> <suffix>     what is too large or too numerous for a row
    T <stage> <due> <serial>           a pack of timers
    W <stage> <time> <serial>          a pack of records that wait for older ones

The checkpoint, rows and packs are MessagePack.
"""

import struct
from typing import Literal, Self

import msgspec

from ingather.tables.errors import IncompatibleState

FORMAT = 1
NEVER = 2**62

BIRTH = b"B"
CHECKPOINT = b"C"
ROW = b"R"
SIDE = b"S"
TIMER = b"T"
WAITING = b"W"

HANDLED = "handled:"

TIMERS, PLACES, CONTROL, RETIRED = "timers", "places", "control", "retired"
"""Kinds of cell that belong to no step."""

_NO_KEY = b"\xff\xff"
_STAMP = struct.Struct(">Q")

Changes = dict[bytes, bytes | None]
"""Entries to write. None deletes."""


def side_prefix(cell: int, kind: bytes = b"") -> bytes:
    return SIDE + bytes([cell]) + kind


def side_key(prefix: bytes, key: str, suffix: bytes) -> bytes:
    encoded = key.encode()
    return prefix + len(encoded).to_bytes(2) + encoded + suffix


def unkeyed(prefix: bytes) -> bytes:
    """For side entries that concern every key, of which each partition has a copy."""
    return prefix + _NO_KEY


def split_side_key(entry: bytes) -> tuple[int, str | None]:
    """Its cell and its routing key."""
    size = entry[3:5]
    return entry[1], None if size == _NO_KEY else entry[5 : 5 + int.from_bytes(size)].decode()


def stamp(time_ms: int, data: bytes) -> bytes:
    return time_ms.to_bytes(_STAMP.size) + data


def unstamp(stamped: bytes) -> tuple[int, bytes]:
    return _STAMP.unpack_from(stamped)[0], stamped[_STAMP.size :]


class Position(msgspec.Struct, frozen=True, array_like=True):
    """How far an input partition is handled. Its last record identifies the log."""

    topic: str
    partition: int
    offset: int
    last_offset: int | None = None
    last_timestamp_ms: int | None = None


class _Versioned(msgspec.Struct):
    format: int


class Checkpoint(msgspec.Struct):
    """Ends every commit, so the state before it is exactly that of the input before it."""

    format: int = FORMAT
    written_ms: int = 0
    clocks_ms: list[int] = []
    """One for each stage."""
    positions: list[Position] = []
    cells: list[tuple[str, str]] = []
    """The name and kind of each cell in a row."""
    topics: list[str] = []
    """All that the flow has read."""
    partitioner: Literal["murmur2", "crc32"] | None = None
    resizing: bool = False
    """The state is being copied to another partition count, and must not change."""
    serial: int = 0
    lanes: dict[int, dict[str, int]] = {}
    """For each stage, the latest place given to a waiting record from each source."""
    counts: dict[str, int] = {}
    """What steps have set aside."""
    traffic: dict[str, int] = {}
    """Records by `in:<topic>` and `out:<topic>`, and under HANDLED those that had a turn here."""

    def encode(self) -> bytes:
        return msgspec.msgpack.encode(self)

    @classmethod
    def decode(cls, data: bytes | None) -> Self:
        if data is None:
            return cls()
        found = msgspec.msgpack.decode(data, type=_Versioned).format
        if found != FORMAT:
            raise IncompatibleState(
                f"The stored state has format {found}, and this ingather reads format {FORMAT}. "
                "Run the version of ingather that wrote it, or a later one."
            )
        return msgspec.msgpack.decode(data, type=cls)
