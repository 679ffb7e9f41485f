"""Opens Kafka's record batches. A producer's batch may be far larger or odder than it looks."""

import zlib
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import Any

import cramjam
from aiokafka.errors import CorruptRecordException
from aiokafka.record.memory_records import MemoryRecords
from aiokafka.record.util import decode_varint

from ingather.streams.backlog import UNPACKED_AT_ONCE, Record, StoredRecord, Unread

MAX_INFLATED_BYTES = 64 << 20

_LENGTH, _MAGIC, _CODEC, _HEAD = slice(8, 12), 16, 22, 61  # places in a batch
_CODEC_BITS, _SNAPPY = 0b111, 2
_STREAMS: dict[int, Any] = {1: cramjam.gzip, 3: cramjam.lz4, 4: cramjam.zstd}
_XERIAL, _XERIAL_HEAD = b"\x82SNAPPY\0", 16


def split(data: bytes) -> Iterator[tuple[Any, bytes]]:
    """Each whole batch in a fetch, as aiokafka reads it and as it came."""
    end = 0
    while True:
        start = end
        end = start + _LENGTH.stop + int.from_bytes(data[start + 8 : start + _LENGTH.stop])
        if end > len(data):
            return
        raw = data[start:end]
        # aiokafka reads a batch before it checks it, and trusts the lengths that it finds.
        if len(raw) >= _HEAD and raw[_MAGIC] == 2:
            batch = MemoryRecords(raw).next_batch()
            is_sound = batch.validate_crc()
        else:
            is_sound = len(raw) > _MAGIC and zlib.crc32(raw[_MAGIC:]).to_bytes(4) == raw[12:_MAGIC]
            batch = is_sound and MemoryRecords(raw).next_batch()
        if not is_sound:
            raise CorruptRecordException(f"bad checksum at offset {int.from_bytes(raw[:8])}")
        yield batch, raw


def open_batch(batch: Any, raw: bytes) -> tuple[Iterable[Record], int]:
    """Its records, and the memory that they take until their turn."""
    if raw[_MAGIC] < 2:  # from before Kafka 0.11, which no producer can write now
        return batch, len(raw)
    if codec := raw[_CODEC] & _CODEC_BITS:
        try:
            body = _inflate(codec, raw[_HEAD:])
        except (cramjam.DecompressionError, KeyError) as error:
            raise _damaged(batch, error) from error
        if body is None:
            return [_unread(batch)], MAX_INFLATED_BYTES
        head = bytearray(raw[:_HEAD])
        head[_LENGTH] = (_HEAD + len(body) - _LENGTH.stop).to_bytes(4)
        head[_CODEC] &= ~_CODEC_BITS
        raw = b"".join((head, body))
        batch = MemoryRecords(raw).next_batch()
    return _Records(batch, raw), len(raw)


class _Records:
    """They become objects only when their turn comes."""

    def __init__(self, batch: Any, raw: bytes) -> None:
        self._batch, self._raw = batch, raw

    def __iter__(self) -> Iterator[Record]:
        return chain.from_iterable(self._chunks())

    def _chunks(self) -> Iterator[Iterable[Record]]:
        records, given = chain(self._batch), 0  # a batch lets iter() be called only once
        try:
            try:
                while chunk := list(islice(records, UNPACKED_AT_ONCE)):
                    given += len(chunk)
                    yield chunk
            except UnicodeDecodeError:  # Kafka takes any bytes as a header's name; aiokafka not
                yield from zip(islice(self._with_names_mended(), given, None))
        except (CorruptRecordException, ValueError, IndexError, OverflowError) as error:
            raise _damaged(self._batch, error) from error

    def _with_names_mended(self) -> Iterator[Record]:
        batch, raw, at = self._batch, bytearray(self._raw), _HEAD

        def number() -> int:
            nonlocal at
            if at >= len(raw):
                raise IndexError("it ends inside a record")
            value, at = decode_varint(raw, at)
            return int(value)

        def field() -> bytes | None:
            nonlocal at
            size = number()
            at += max(size, 0)
            return None if size < 0 else bytes(raw[at - size : at])

        while at < len(raw):
            number(), number()  # its length, and attributes that are always 0
            time_ms, offset = batch.first_timestamp + number(), batch.base_offset + number()
            key, value = field(), field()
            headers = [
                ((field() or b"").decode(errors="replace"), field()) for _ in range(number())
            ]
            time_ms = batch.max_timestamp if batch.timestamp_type else time_ms
            yield StoredRecord(offset, None if time_ms == -1 else time_ms, key, value, headers)


def _inflate(codec: int, packed: bytes) -> bytes | memoryview | None:
    """None if it is past the limit. aiokafka would go on until memory ran out."""
    if codec == _SNAPPY:
        blocks = list(_snappy_blocks(packed))
        if sum(map(cramjam.snappy.decompress_raw_len, blocks)) > MAX_INFLATED_BYTES:
            return None
        return b"".join(map(bytes, map(cramjam.snappy.decompress_raw, blocks)))
    size_bytes = len(packed) + 1024
    while size_bytes < MAX_INFLATED_BYTES:
        size_bytes = min(16 * size_bytes, MAX_INFLATED_BYTES)
        room = bytearray(size_bytes)
        try:
            return memoryview(room)[: _STREAMS[codec].decompress_into(packed, room)]
        except cramjam.DecompressionError as error:
            if "failed to write whole buffer" not in str(error):
                raise
    return None


def _snappy_blocks(packed: bytes) -> Iterator[bytes]:
    """Java frames them, and librdkafka sends just one."""
    if not packed.startswith(_XERIAL):
        yield packed
        return
    end = _XERIAL_HEAD
    while end < len(packed):
        start = end + 4
        end = start + int.from_bytes(packed[end:start])
        yield packed[start:end]


def _unread(batch: Any) -> Unread:
    last = batch.next_offset - 1
    problem = (
        f"offsets {batch.base_offset} to {last} were not read: their compressed batch inflates to "
        f"more than {MAX_INFLATED_BYTES >> 20} MiB"
    )
    return Unread(last, batch.max_timestamp, problem)


def _damaged(batch: Any, error: Exception) -> Exception:
    """Brokers check each batch that they take, so no producer is to blame, and none is skipped."""
    damaged: Exception = CorruptRecordException(
        f"the batch before offset {batch.next_offset} is damaged: {error!r}"
    )
    return damaged
