"""The way on after Kafka has lost a flow's state or input, taken only when an operator asks."""

import asyncio
import uuid
from collections.abc import Callable, Iterator

import faust

from ingather.agents.restore import ChangelogLost, InputLost, now_ms, replay, restore, verify
from ingather.agents.site import Site
from ingather.agents.writer import Writer
from ingather.streams.flow import Flow
from ingather.tables.layout import BIRTH, CHECKPOINT, Checkpoint, Position
from ingather.tables.store import Store

_TIMEOUT_S = 900  # a broker's default limit; a whole store may be written in one transaction

Say = Callable[[str], None]


async def mend(app: faust.App, flow: Flow, say: Say) -> None:
    async with Site(app, flow).open() as site:
        fetching = asyncio.create_task(site.fetcher.run())
        try:
            for partition in range(site.partitions):
                store = Store(site.folder / str(partition))
                try:
                    async with Writer(site, partition, _TIMEOUT_S).open() as writer:
                        await _mend(site, partition, store, writer, say)
                finally:
                    store.close()
        finally:
            fetching.cancel()
    say(f"{flow.name} can be started.")


async def _mend(site: Site, partition: int, store: Store, writer: Writer, say: Say) -> None:
    try:
        await restore(site, partition, store)
    except ChangelogLost:
        kept = await _rewrite_changelog(site, partition, store, writer)
        how = "was written anew from this worker's store" if kept else "starts with no state"
        say(f"{site.flow.name} partition {partition} {how}.")
    checkpoint = Checkpoint.decode(store.get(CHECKPOINT))
    kept_positions = []
    for position in checkpoint.positions:
        try:
            await verify(site, position)
            kept_positions.append(position)
        except InputLost:  # with no position, it is read from its first record
            say(f"{position.topic} partition {position.partition} goes on from its first record.")
    if kept_positions != checkpoint.positions:
        checkpoint.positions = kept_positions
        await writer.commit([], [(CHECKPOINT, checkpoint.encode())])


async def _rewrite_changelog(site: Site, partition: int, store: Store, writer: Writer) -> bool:
    changelog = site.names.changelog, partition
    first, end = await site.cluster.span(changelog)
    if 0 < first <= store.offset + 1 <= end:  # what is left carries on from the store
        await replay(site, changelog, store, max(first, store.offset), end)
    checkpoint = Checkpoint.decode(store.get(CHECKPOINT))
    own = {(position.topic, position.partition): position for position in checkpoint.positions}
    copied = await site.cluster.group_offsets(site.names.group)
    handled = [
        Position(*input, copied[input]) for input in site.inputs(partition) if input in copied
    ]
    is_current = bool(own) and all(
        own[at.topic, at.partition].offset >= at.offset
        for at in handled
        if (at.topic, at.partition) in own and at.partition % site.partitions == partition
    )
    if not is_current:
        store.clear()
        checkpoint = Checkpoint(positions=handled)
    checkpoint.written_ms = now_ms()
    store.apply([(BIRTH, uuid.uuid4().bytes), (CHECKPOINT, checkpoint.encode())], store.offset)
    store.apply([], await writer.commit([], _entries(store)))
    return is_current


def _entries(store: Store) -> Iterator[tuple[bytes, bytes]]:
    """In order of key, which puts the birth record first."""
    cursor = b""
    while entries := store.scan(b"", cursor, 1000):
        yield from entries
        cursor = entries[-1][0] + b"\0"
