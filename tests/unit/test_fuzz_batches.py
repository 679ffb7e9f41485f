"""Record batches as a fetch brings them: whole, odd, damaged, or inflating without measure."""

import random
import struct
import zlib

import cramjam
import pytest
from aiokafka import codec
from aiokafka.errors import CorruptRecordException
from aiokafka.record.default_records import DefaultRecordBatchBuilder
from aiokafka.record.util import calc_crc32c

from ingather.agents.fetcher import Cursor
from ingather.streams.backlog import Unread
from ingather.tables.layout import Position
from tests.unit.test_fuzz_records import mutate
from tests.unit.test_limits_cap import capped

MIB = 1 << 20
CODECS = [
    (0, bytes),
    (1, lambda body: codec.gzip_encode(body, 1)),
    (2, codec.snappy_encode),
    (2, lambda body: bytes(cramjam.snappy.compress_raw(body))),
    (3, lambda body: codec.lz4_encode(body, 1)),
    (4, codec.zstd_encode),
]


def body_of(records):
    builder = DefaultRecordBatchBuilder(2, 0, 0, -1, -1, -1, 1 << 30)
    for offset, (key, value, headers) in enumerate(records):
        builder.append(offset, 1000 + offset, key, value, headers)
    return bytes(builder.build()[61:])


def batch(offset, count, body, number=0):
    """With a right checksum, whatever the body."""
    rest = struct.pack(">hiqqqhii", number, count - 1, 1000, 999 + count, -1, -1, -1, count) + body
    return struct.pack(">qiibI", offset, len(rest) + 9, 0, 2, calc_crc32c(rest)) + rest


def fetch(data):
    cursor = Cursor(Position("in", 0, 0), lambda: None)
    cursor.receive(data, [], 0)
    return cursor


def random_records(rng):
    def field():
        return rng.choice([None, b"", rng.randbytes(9), b"x" * rng.choice([200, 50_000])])

    return [
        (field(), field(), [(rng.choice(["a", "NAME"]), field()) for _ in range(rng.randrange(3))])
        for _ in range(rng.randint(1, 4))
    ]


def test_records_come_out_as_they_went_in_even_if_a_header_name_is_not_text():
    rng = random.Random(1)
    for _ in range(300):
        data, sent = b"", []
        for _ in range(3):
            records, (number, compress) = random_records(rng), rng.choice(CODECS)
            body = body_of(records).replace(b"NAME", b"N\xffME")
            data += batch(len(sent), len(records), compress(body), number)
            for index, (key, value, headers) in enumerate(records):
                mended = [(name.replace("NAME", "N\ufffdME"), text) for name, text in headers]
                sent.append((len(sent), 1000 + index, key, value, mended))
        cut_short = data[: rng.randrange(60)]
        taken = fetch(data + cut_short).take(100)
        assert [(r.offset, r.timestamp, r.key, r.value, list(r.headers)) for r in taken] == sent


def test_a_message_in_the_format_before_batches_is_still_read():
    message = struct.pack(">bbqii", 1, 0, 1000, -1, 3) + b"old"
    data = struct.pack(">qiI", 0, len(message) + 4, zlib.crc32(message)) + message
    assert [(record.offset, record.value) for record in fetch(data).take(9)] == [(0, b"old")]


@capped
def test_damage_is_named_and_nothing_else_is_raised():
    rng, problems = random.Random(2), []
    for _ in range(4000):
        records, (number, compress) = random_records(rng), rng.choice(CODECS)
        body, count = body_of(records), len(records)
        data = rng.choice(
            [
                mutate(rng, batch(0, count, compress(body), number)),
                batch(0, count, mutate(rng, compress(body)), rng.choice([number, number, 7])),
                batch(0, count, compress(mutate(rng, body)), number),
            ]
        )
        try:
            fetch(data).take(100)
        except CorruptRecordException as error:
            problems.append(str(error))
    assert sum("is damaged" in problem for problem in problems) > 500
    assert sum("bad checksum" in problem for problem in problems) > 500


@pytest.mark.parametrize("index", range(1, len(CODECS)))
def test_a_batch_past_the_limit_is_named_and_passed(index):
    number, compress = CODECS[index]
    huge = batch(0, 2, compress(body_of([(None, bytes(32 * MIB), [])] * 2)), number)
    data = huge + batch(2, 1, body_of([(None, b"next", [])]))
    cursor = fetch(data)
    cursor.receive(data[len(huge) :], [], 0)
    unread, after = cursor.take(100)
    assert isinstance(unread, Unread)
    assert unread.problem.startswith("offsets 0 to 1 were not read")
    assert (after.offset, after.value, cursor.offset) == (2, b"next", 3)


@capped
def test_a_small_fetch_cannot_fill_memory():
    frame = codec.zstd_encode(bytes(64 * MIB))
    assert [type(r) for r in fetch(batch(0, 1, frame * 400, 4)).take(100)] == [Unread]

    body = codec.zstd_encode(body_of([(None, bytes(30 * MIB), [])]))
    batches = [batch(offset, 1, body, 4) for offset in range(50)]
    cursor, offsets = fetch(b""), []
    while cursor.offset < len(batches):
        cursor.receive(b"".join(batches[cursor.fetched :]), [], 0)
        assert cursor.buffered_bytes() > 30 * MIB
        offsets += [record.offset for record in cursor.take(256)]
    assert offsets == list(range(50))
