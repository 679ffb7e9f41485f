"""The stored format. RocksDB and the changelog hold the same keys and values.

    B                                  a random id, written once; the state starts here
    C                                  the checkpoint
    R <routing key>                    a row: the state of every step for that key
    S <step> <kind> <key> <suffix>     what is too large or too numerous for a row
    T <due> <serial>                   a pack of timers

Values are MessagePack. A step is known by its number, which the checkpoint records.
"""

from typing import Self

import msgspec

from ingather.tables.errors import IncompatibleState

FORMAT = 1
NEVER = 2**62

BIRTH = b"B"
CHECKPOINT = b"C"
ROW = b"R"
SIDE = b"S"
TIMER = b"T"

Changes = dict[bytes, bytes | None]
"""Entries to write. None deletes."""


def side_prefix(step: int, kind: bytes = b"") -> bytes:
    return SIDE + bytes([step]) + kind


def side_key(prefix: bytes, key: str, suffix: bytes) -> bytes:
    encoded = key.encode()
    return prefix + len(encoded).to_bytes(2) + encoded + suffix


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
    clock_ms: int = 0
    positions: list[Position] = []
    steps: list[tuple[str, str]] = []
    """Name and kind. A step's place here, from 1, is its number for good."""
    topics: list[str] = []
    """A topic's place here, from 1, tags the stored values that came from it."""
    timer_serial: int = 0
    counts: dict[str, int] = {}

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
