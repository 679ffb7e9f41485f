"""What one task hands to another through the flow's route topic, inside its own transaction."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Annotated, ClassVar, NamedTuple

import msgspec

from ingather.streams.codec import Headers
from ingather.streams.errors import RecordError
from ingather.streams.keys import MAX_KEY_CHARS

PARCEL_SIZE = 64
"""Many items share one Kafka record, which costs far more than an item."""
_PARCEL_BYTES = 256 << 10

# Anyone may have written to the topic, so what becomes part of a stored key is checked.
_Name = Annotated[str, msgspec.Meta(min_length=1)]
_Key = Annotated[str, msgspec.Meta(max_length=MAX_KEY_CHARS)]
_Time = Annotated[int, msgspec.Meta(ge=0, lt=2**53)]


class Forwarded(msgspec.Struct, array_like=True, tag=0, gc=False):
    """An input record that came on a partition that does not own its key."""

    topic: _Name
    partition: int
    offset: int
    timestamp: int | None
    key: bytes | None
    value: bytes | None
    headers: Headers


class _Made(msgspec.Struct, array_like=True, gc=False):
    topic: ClassVar[None] = None


class Rekeyed(_Made, tag=1):
    """A value on its way through `key_by`."""

    step: _Name
    key: _Key
    time_ms: _Time
    frozen: bytes
    origin: tuple[str, int, int, int | None] | None
    sender: int
    headers: Headers = ()
    """Its trace context."""
    place_ms: _Time | None = None
    """See `rekey.Places`."""


class Redrive(_Made, tag=2):
    """A dead letter to take in again. Its routing key's owner takes each letter once."""

    key: _Key
    letter: _Key
    item: Forwarded | Rekeyed


class Release(_Made, tag=3):
    """An operator's word to stop waiting."""

    key: _Key
    step: str
    answer: bool
    skip: int | None


Item = Forwarded | Rekeyed | Redrive | Release


class Parcel(NamedTuple):
    partition: int
    time_ms: int
    value: bytes


_unpack = msgspec.msgpack.Decoder(Annotated[list[Item], msgspec.Meta(min_length=1)]).decode
decode_item = msgspec.msgpack.Decoder(Forwarded | Rekeyed).decode
_encode = msgspec.msgpack.Encoder().encode


def unpack(parcel: bytes) -> list[Item]:
    try:
        items: list[Item] = _unpack(parcel)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise RecordError(f"only ingather may write to a route topic ({error})") from None
    return items


def encode_item(item: Item, room_bytes: int) -> bytes:
    data = _encode(item)
    if len(data) > room_bytes:
        raise RecordError(
            f"{len(data):,} bytes cannot be passed on: the route topic's max.message.bytes leaves "
            f"room for {room_bytes:,}"
        )
    return data


class Outbox:
    def __init__(self, room_bytes: int) -> None:
        self.room_bytes = room_bytes - 64  # for what is wrapped around an item
        self._items: defaultdict[int, list[tuple[int, bytes]]] = defaultdict(list)
        self.size_bytes = 0

    def add(self, partition: int, time_ms: int, item: Item) -> None:
        data = encode_item(item, self.room_bytes)
        self._items[partition].append((time_ms, data))
        self.size_bytes += len(data)

    def retract(self, partition: int) -> None:
        self._items[partition].pop()

    def seal(self) -> list[Parcel]:
        parcels = [
            Parcel(partition, time_ms, _encode(contents))
            for partition, items in self._items.items()
            for time_ms, contents in self._bundles(items)
        ]
        self._items.clear()
        self.size_bytes = 0
        return parcels

    def _bundles(self, items: list[tuple[int, bytes]]) -> Iterator[tuple[int, list[msgspec.Raw]]]:
        """Each has the time of its first item, by which it takes its turn among the inputs."""
        bundle: list[msgspec.Raw] = []
        first_ms, room_bytes = 0, 0
        for time_ms, data in items:
            room_bytes -= len(data)
            if room_bytes < 0 or len(bundle) == PARCEL_SIZE:
                if bundle:
                    yield first_ms, bundle
                bundle, first_ms = [], time_ms
                room_bytes = min(_PARCEL_BYTES, self.room_bytes) - len(data)
            bundle.append(msgspec.Raw(data))
        if bundle:
            yield first_ms, bundle
