"""One partition's transactions. Starting a writer fences every earlier one for that partition."""

import asyncio
import contextlib
from collections import defaultdict
from collections.abc import AsyncIterator, Iterable, Iterator
from itertools import chain, repeat
from typing import Any

from aiokafka import AIOKafkaProducer

from ingather.agents.producing import stop_producer
from ingather.agents.site import Site
from ingather.streams.codec import Headers
from ingather.streams.engine import Commit
from ingather.streams.keys import partition_of
from ingather.tables.errors import Halt

TRANSACTION_TIMEOUT_S = 10
"""A dead worker's open transaction blocks readers for this long, unless it is fenced first."""

_BATCH_BYTES = 512 << 10
_START_TIMEOUT_S = 15

Fields = tuple[int | None, bytes | None, bytes | None, Headers]
"""A timestamp (None for now), a key, a value and headers."""


class Writer:
    """aiokafka retries for ever, so every call here has a deadline."""

    def __init__(self, site: Site, partition: int, timeout_s: int) -> None:
        self._site, self._partition, self._timeout_s = site, partition, timeout_s
        self._producer = AIOKafkaProducer(
            **site.cluster.settings,
            transactional_id=f"{site.names.group}-{partition}",
            transaction_timeout_ms=timeout_s * 1000,
            max_batch_size=min([_BATCH_BYTES, *site.max_message_bytes.values()]),
            compression_type=site.app.conf.producer_compression_type,
            retry_backoff_ms=20,
        )

    @contextlib.asynccontextmanager
    async def open(self) -> AsyncIterator["Writer"]:
        try:
            async with asyncio.timeout(_START_TIMEOUT_S):
                await self._producer.start()
            yield self
        finally:
            await stop_producer(self._producer)

    async def commit(self, commit: Commit, more: Iterable[tuple[bytes, bytes]] = ()) -> int:
        """Write all of it or none, and return the changelog offset that follows it.

        `more` is for changelog entries that are too many to hold in memory.
        """
        site = self._site
        sizes, changelog, outputs = site.cluster.sizes, site.changelog, site.flow.graph.outputs
        routed: defaultdict[tuple[str, int], list[Fields]] = defaultdict(list)
        for topic, key, value, headers, partition in commit.outputs:
            if topic not in sizes:
                raise Halt(f"The topic {topic} was deleted. Start the worker again to create it.")
            if partition is None:
                partitioner = outputs[topic].partitioner if topic in outputs else "murmur2"
                partition = partition_of(key, sizes[topic], partitioner)
            routed[topic, partition % sizes[topic]].append((None, key, value, headers))
        for partition, time_ms, value in commit.parcels:
            routed[site.route, partition].append((time_ms, None, value, []))
        entries: Iterable[Fields] = chain(
            zip(repeat(None), commit.changes, commit.changes.values(), repeat([])),
            ((None, key, value, []) for key, value in more),
        )
        sends = [self._send(changelog, self._partition, entries)]
        sends += [self._send(*target, records) for target, records in routed.items()]
        async with asyncio.timeout(self._timeout_s):
            await self._producer.begin_transaction()
            # aiokafka would commit, and report success, after one of these had been rejected.
            ends = await asyncio.gather(*sends, return_exceptions=True)
            for end in ends:
                if isinstance(end, BaseException):
                    raise end
            await self._producer.commit_transaction()
        assert isinstance(ends[0], int)
        return ends[0]

    async def _send(self, topic: str, partition: int, records: Iterable[Fields]) -> int:
        producer, end = self._producer, 0
        if partition not in await producer.partitions_for(topic):  # the topic has grown
            await producer.client.force_metadata_update()
        for batch in self._batches(records):
            written = await (await producer.send_batch(batch, topic, partition=partition))
            end = written.offset + batch.record_count()
        return end

    def _batches(self, records: Iterable[Fields]) -> Iterator[Any]:
        batch = self._producer.create_batch()
        for time_ms, key, value, headers in records:
            # An empty batch takes a record of any size.
            while batch.append(timestamp=time_ms, key=key, value=value, headers=headers) is None:
                yield batch
                batch = self._producer.create_batch()
        yield batch
