"""Asks a running flow to release a key or to take dead letters in again."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import NamedTuple

import msgspec

from ingather.agents.clock import now_ms
from ingather.agents.cluster import Cluster
from ingather.agents.delivery import Consumer, Event
from ingather.agents.fetcher import Fetcher
from ingather.agents.producing import producing
from ingather.agents.restore import find_record
from ingather.agents.site import Site
from ingather.streams.backlog import StoredRecord
from ingather.streams.dead_letters import describe
from ingather.streams.keys import as_text
from ingather.streams.outcomes import DeadLetter
from ingather.streams.route import Forwarded, Redrive, Rekeyed, Release
from ingather.tables.layout import Position


class Posted(NamedTuple):
    id: str
    """Its partition and offset in the dead-letter topic."""
    time_ms: int
    letter: DeadLetter


class NotRedrivable(Exception):
    pass


@contextlib.asynccontextmanager
async def ordering(site: Site) -> AsyncIterator[Callable[[Redrive | Release], Awaitable[None]]]:
    """Orders go by the flow's own route topic, so no other consumer sees them."""

    async def give(order: Redrive | Release) -> None:
        partition = site.placement(0).owner(order.key)  # if that is wrong, its task passes it on
        await producer.send_and_wait(
            site.route, msgspec.msgpack.encode([order]), partition=partition
        )

    async with producing(site.cluster.settings, max_request_size=8 << 20) as producer:
        yield give


async def read_letters(cluster: Cluster, fetcher: Fetcher, topic: str) -> AsyncIterator[Posted]:
    """Those that are there now. What fails again is written behind them."""
    cluster.topics.add(topic)
    await cluster.refresh()
    spans = [await cluster.span((topic, number)) for number in range(cluster.sizes.get(topic, 0))]
    for number, (first, end) in enumerate(spans):
        async for records, _ in fetcher.read(Position(topic, number, first), end):
            for record in (record for record in records if record.offset < end):
                with contextlib.suppress(ValueError):  # someone else wrote it
                    letter = DeadLetter.model_validate_json(record.value or b"")
                    yield Posted(f"{number}:{record.offset}", record.timestamp or 0, letter)


async def as_order(site: Site, posted: Posted) -> Redrive:
    letter, graph = posted.letter, site.flow.graph
    name = f"{posted.id}:{posted.time_ms}"
    if letter.reason != "failed":
        raise NotRedrivable(f"it did not fail: it is {letter.reason}")
    if letter.resume and letter.routing_key is not None:
        step, value = letter.resume
        return Redrive(
            letter.routing_key, name, Rekeyed(step, letter.routing_key, now_ms(), value, None, 0)
        )
    if letter.origin is None:
        raise NotRedrivable("its group, call or request has ended")
    if letter.origin.topic in graph.provided:
        raise NotRedrivable("its caller was told that it failed, and is the one to send it again")
    if letter.origin.topic not in graph.sources:
        raise NotRedrivable(f"the flow no longer reads {letter.origin.topic}")
    record = await _original(site.cluster, site.fetcher, letter)
    where = letter.origin.topic, letter.origin.partition, letter.origin.offset
    return Redrive(
        letter.routing_key or "",
        name,
        Forwarded(*where, now_ms(), record.key, record.value, record.headers),
    )


async def as_event(
    cluster: Cluster, fetcher: Fetcher, consumer: Consumer, letter: DeadLetter
) -> Event:
    """For a sink, which is called from here."""
    assert letter.origin, "a sink's letters all come from its topic"
    record, topic = await _original(cluster, fetcher, letter), consumer.topic
    try:
        value = topic.decode(record.value or b"", record.headers)
        key = as_text(topic.key(value), "routing key")
    except ValueError:
        raise NotRedrivable("it still does not decode") from None
    return Event(value, key, letter.origin.partition, record, lambda _: None)


async def _original(cluster: Cluster, fetcher: Fetcher, letter: DeadLetter) -> StoredRecord:
    origin = letter.origin
    assert origin
    if not letter.truncated:
        return StoredRecord(
            origin.offset, origin.timestamp_ms, letter.key, letter.value, letter.headers
        )
    input = origin.topic, origin.partition
    first, end = await cluster.span(input)
    if first <= origin.offset < end:
        record = await find_record(fetcher, input, origin.offset, origin.offset + 1)
        if record and (record.offset, record.timestamp) == (origin.offset, origin.timestamp_ms):
            return StoredRecord(
                record.offset, record.timestamp, record.key, record.value, record.headers
            )
    raise NotRedrivable("it was cut short, and its topic no longer holds it")


async def deliver_once(consumer: Consumer, event: Event) -> None:
    try:
        async with asyncio.timeout(consumer.retry.timeout.total_seconds()):
            await consumer.call(event)
    except Exception as error:
        raise NotRedrivable(f"it failed again: {describe(error)}") from error
