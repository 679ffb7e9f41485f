"""aiokafka's producer, for writes outside a task's transactions, and how to stop any producer."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Iterable, Mapping
from typing import Any

from aiokafka import AIOKafkaProducer

from ingather.streams.keys import partition_of
from ingather.streams.topic import Output, Topic

_STOP_TIMEOUT_S = 2


@contextlib.asynccontextmanager
async def producing(settings: Mapping[str, Any], **more: Any) -> AsyncIterator[AIOKafkaProducer]:
    producer = AIOKafkaProducer(**settings, **more, enable_idempotence=True)
    try:
        await producer.start()
        yield producer
    finally:
        await stop_producer(producer)


async def write_all(
    producer: AIOKafkaProducer, topic: Topic[Any], outputs: Iterable[Output]
) -> None:
    """Write encoded records in their order, and return once Kafka holds them all."""
    count, sends = len(await producer.partitions_for(topic.name)), []
    for _, key, value, headers, _ in outputs:
        partition = partition_of(key, count, topic.partitioner)
        sends.append(await producer.send(topic.name, value, key, partition, headers=list(headers)))
    for sent in sends:
        await sent


async def stop_producer(producer: AIOKafkaProducer) -> None:
    """With a send that cannot finish, aiokafka's stop() waits for ever."""
    stopping = asyncio.ensure_future(producer.stop())
    try:
        await asyncio.wait([stopping], timeout=_STOP_TIMEOUT_S)
    finally:
        # The sender outlasts one cancellation, by waiting for its requests.
        for task in filter(None, (stopping, producer._sender.sender_task)):
            while not task.done():
                task.cancel()
                await asyncio.wait([task], timeout=0.05)
            if not task.cancelled():
                task.exception()
        await producer.client.close()
