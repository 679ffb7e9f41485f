"""The way on after Kafka has lost a flow's state or input, taken only when an operator asks."""

import uuid

import faust

from ingather.agents.clock import now_ms
from ingather.agents.offline import Say, hold, wait_until_stopped
from ingather.agents.restore import ChangelogLost, InputLost, replay, restore, verify
from ingather.agents.site import Site
from ingather.agents.writer import Writer
from ingather.streams.engine import Commit
from ingather.streams.flow import Flow
from ingather.tables.layout import BIRTH, CHECKPOINT, Checkpoint, Position
from ingather.tables.store import Store


async def mend(app: faust.App, flow: Flow, say: Say) -> None:
    async with Site(app, flow).open() as site:
        await wait_until_stopped(site)
        for partition in range(site.partitions):
            async with hold(site, partition) as (store, writer):
                await _mend(site, partition, store, writer, say)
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
        await writer.commit(Commit(changes={CHECKPOINT: checkpoint.encode()}))


async def _rewrite_changelog(site: Site, partition: int, store: Store, writer: Writer) -> bool:
    changelog = site.changelog, partition
    first, end = await site.cluster.span(changelog)
    if 0 < first <= store.offset + 1 <= end:  # what is left carries on from the store
        await replay(site, changelog, store, max(first, store.offset), end)
    checkpoint = Checkpoint.decode(store.get(CHECKPOINT))
    own = {(position.topic, position.partition): position for position in checkpoint.positions}
    copied = await site.cluster.group_offsets(site.names.group)
    handled = [
        Position(*input, copied[input][0]) for input in site.inputs(partition) if input in copied
    ]
    is_current = bool(own) and all(
        own[at.topic, at.partition].offset >= at.offset
        for at in handled
        if (at.topic, at.partition) in own and at.partition % site.partitions == partition
    )
    if not is_current:
        store.clear()
        checkpoint = Checkpoint(positions=handled, partitioner=checkpoint.partitioner)
    checkpoint.written_ms = now_ms()
    store.apply([(BIRTH, uuid.uuid4().bytes), (CHECKPOINT, checkpoint.encode())], store.offset)
    store.apply([], await writer.commit(Commit(), store.items()))  # the birth record sorts first
    return is_current
