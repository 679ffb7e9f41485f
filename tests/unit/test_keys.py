import random
from enum import StrEnum
from uuid import UUID

from aiokafka.partitioner import DefaultPartitioner

from ingather.streams.keys import as_text, partition_of


def test_published_partitioner_vectors(public_data):
    for row in public_data("partitioner_vectors.csv"):
        assert partition_of(row["key_utf8"].encode(), 12) == int(row["murmur2_partition_of_12"])
        assert partition_of(row["key_utf8"].encode(), 12, "crc32") == int(
            row["crc32_partition_of_12"]
        )


def test_partitions_agree_with_aiokafka():
    rng, partitioner = random.Random(1), DefaultPartitioner()
    for _ in range(1000):
        key, partitions = rng.randbytes(rng.randrange(40)), range(rng.randrange(1, 100))
        assert partition_of(key, len(partitions)) == partitioner(key, partitions, partitions)


def test_keys_as_text():
    keys = [7, StrEnum("Colour", "red").red, UUID(int=1), ("a", 1), ("a,1",), "é"]
    assert [as_text(key, "key") for key in keys] == [
        "7",
        "red",
        "00000000-0000-0000-0000-000000000001",
        '["a","1"]',
        '["a,1"]',
        "é",
    ]
