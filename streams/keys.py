"""Routing keys and ids are text, and a key's partition is the one that producers pick."""

import zlib
from datetime import date
from enum import Enum
from typing import Literal, TypeAlias
from uuid import UUID

import msgspec
from murmurhash2 import murmurhash2

from ingather.streams.errors import RecordError

Key: TypeAlias = str | int | UUID | date | Enum | type | tuple["Key", ...]

Partitioner = Literal["murmur2", "crc32"]

MAX_KEY_CHARS = 1000
_KAFKA_SEED = 0x9747B28C


def as_text(key: object, role: str) -> str:
    """The key as a producer would write it, so 7 and "7" are one key."""
    if type(key) is str and key.isascii() and len(key) <= MAX_KEY_CHARS:
        return key
    if isinstance(key, Enum):
        text = as_text(key.value, role)
    elif isinstance(key, (str, int, UUID)):
        text = str(key)
    elif isinstance(key, date):
        text = key.isoformat()
    elif isinstance(key, type):
        text = key.__qualname__
    elif isinstance(key, tuple):
        text = msgspec.json.encode([as_text(part, role) for part in key]).decode()
    else:
        found = "None" if key is None else f"a {type(key).__name__}"
        raise RecordError(
            f"the {role} is {found}; it must be a str, int, UUID, date, enum or a tuple of these"
        )
    if len(text) > MAX_KEY_CHARS:
        raise RecordError(
            f"the {role} has {len(text):,} characters; the limit is {MAX_KEY_CHARS:,}"
        )
    text.encode()  # a lone surrogate must fail its record here, and not a commit later
    return text


def partition_of(key: bytes, partitions: int, partitioner: Partitioner = "murmur2") -> int:
    """By murmur2 as in Java, aiokafka and Faust, or by crc32 as in confluent-kafka and kcat."""
    if partitioner == "crc32":
        return zlib.crc32(key) % partitions
    return (murmurhash2(key, _KAFKA_SEED) & 0x7FFFFFFF) % partitions
