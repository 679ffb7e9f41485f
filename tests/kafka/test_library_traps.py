"""What the runtime works around. If one of these fails after an upgrade, the workaround can go."""

import struct
import subprocess
import sys

import pytest
from aiokafka import AIOKafkaProducer
from aiokafka.consumer.fetcher import READ_COMMITTED, PartitionRecords
from aiokafka.errors import KafkaError, MessageSizeTooLargeError
from aiokafka.record.memory_records import MemoryRecords
from aiokafka.record.util import calc_crc32c

from ingather.agents.fetcher import committed_batches


async def test_aiokafka_commits_a_transaction_whose_batch_was_rejected(rig):
    rig.create("small", partitions=1, config={"max.message.bytes": "500"})
    async with AIOKafkaProducer(
        bootstrap_servers=rig.address, transactional_id=rig.app
    ) as producer:
        await producer.begin_transaction()
        await producer.send_and_wait(rig.name("small"), b"1")
        rejected = await producer.send(rig.name("small"), b"x" * 1000)
        await producer.commit_transaction()
    assert isinstance(rejected.exception(), MessageSizeTooLargeError)
    assert rig.expect("small", 1) == [1]


def test_aiokafkas_consumer_raises_on_an_empty_control_batch():
    transactional_control = 0x30
    body = struct.pack(">hiqqqhii", transactional_control, 0, 0, 0, 1, 0, -1, 0)
    batch = struct.pack(">qiibI", 7, len(body) + 9, 0, 2, calc_crc32c(body)) + body
    theirs = PartitionRecords(None, MemoryRecords(batch), [], 0, None, None, True, READ_COMMITTED)
    with pytest.raises(KafkaError, match="Control batch"):
        list(theirs)
    assert list(committed_batches(batch, [])) == [((), 8, len(batch))]


def test_a_consumer_thread_that_hangs_does_not_keep_a_stopped_worker_alive():
    program = """
import threading, types, faust
from faust.transport.drivers.aiokafka import AIOKafkaConsumerThread
from ingather.faust import attach

attach(faust.App("app"), sinks=[])
AIOKafkaConsumerThread.Worker(types.SimpleNamespace(_start_thread=threading.Event().wait)).start()
"""
    assert subprocess.run([sys.executable, "-c", program], timeout=60).returncode == 0
