"""Brings a store up to its changelog, and checks that Kafka still holds what a task relies on."""

import contextlib
import logging

from ingather.agents.clock import now_ms
from ingather.agents.cluster import Partition
from ingather.agents.errors import DataLost
from ingather.agents.fetcher import Fetcher
from ingather.agents.site import Site
from ingather.streams.backlog import Record
from ingather.tables.layout import BIRTH, CHECKPOINT, Checkpoint, Position
from ingather.tables.store import Store

log = logging.getLogger(__name__)


class ChangelogLost(DataLost):
    def __init__(self, changelog: Partition, how: str) -> None:
        super().__init__(
            f"State is missing from {changelog[0]} partition {changelog[1]}: {how}",
            "it writes the changelog anew from this worker's store if that is current, and "
            "otherwise starts the partition with no state",
        )


class InputLost(DataLost):
    def __init__(self, position: Position, how: str) -> None:
        super().__init__(
            f"{position.topic} partition {position.partition} was handled up to offset "
            f"{position.offset}, and {how}",
            "it moves on to the first record that the topic still holds",
        )


async def restore(site: Site, partition: int, store: Store) -> None:
    """The partition must be fenced first. The store is left empty if the flow has never run."""
    changelog = site.changelog, partition
    if changelog[0] not in site.cluster.sizes:
        raise ChangelogLost(changelog, "the topic was deleted")
    first, end = await site.cluster.span(changelog)
    birth = await find_record(site.fetcher, changelog, first, end, key=BIRTH)
    # Compaction keeps the birth record for ever, and anything else that deletes takes it first.
    if birth is None:
        if first > 0 or await find_record(site.fetcher, changelog, first, end):
            raise ChangelogLost(changelog, "its oldest records were deleted")
        # Group offsets outlive a changelog that was re-created, even if the disk is lost too.
        handled = await site.cluster.group_offsets(site.names.group)
        own = [input for input in site.inputs(partition) if input[1] % site.partitions == partition]
        if store.offset or any(handled[input][0] for input in own if input in handled):
            raise ChangelogLost(changelog, "the flow has run before, but the topic is empty")
        return
    if store.offset and (store.get(BIRTH) != birth.value or _missed_deletions(site, store, end)):
        log.warning("The store of %s partition %d is out of date: rebuilding it", *changelog)
        store.clear()
    if store.offset > end:
        raise ChangelogLost(changelog, f"it ends at offset {end}, and once reached {store.offset}")
    await replay(site, changelog, store, max(birth.offset, store.offset), end)


async def replay(site: Site, changelog: Partition, store: Store, start: int, end: int) -> None:
    async with contextlib.aclosing(site.fetcher.read(Position(*changelog, start), end)) as batches:
        async for records, offset in batches:
            changes = [(record.key or b"", record.value) for record in records]
            births = [index for index, (key, _) in enumerate(changes) if key == BIRTH]
            if births and (store.offset or births[-1]):  # a loss was accepted: state starts anew
                store.clear()
                del changes[: births[-1]]
            if changes:
                store.apply(changes, offset)


async def verify(site: Site, position: Position) -> None:
    """Raise unless the input still holds all that comes after a checkpointed position."""
    input = position.topic, position.partition
    if position.partition >= site.cluster.sizes.get(position.topic, 0):
        raise InputLost(position, "no longer exists")
    first, end = await site.cluster.span(input)
    if position.offset < first:
        raise InputLost(position, f"offsets {position.offset} to {first - 1} were deleted unread")
    if position.offset > end:
        raise InputLost(position, f"now ends at {end}: it was re-created or cut short")
    # This version of the protocol has no topic ids, so a log is known by its last handled record.
    if position.last_offset is not None and position.last_offset >= first:
        last = await find_record(
            site.fetcher, input, position.last_offset, position.last_offset + 1
        )
        still_there = last is not None and last.offset == position.last_offset  # or compacted
        if still_there and last and last.timestamp != position.last_timestamp_ms:
            raise InputLost(position, "now holds other records: it was re-created")


async def starting_positions(site: Site, partition: int, checkpoint: Checkpoint) -> list[Position]:
    """Where a task goes on in each of its inputs."""
    sources = site.flow.graph.sources
    known = {(position.topic, position.partition): position for position in checkpoint.positions}
    for position in known.values():
        if position.topic in sources or position.topic == site.route:
            await verify(site, position)
    for input in site.inputs(partition):
        if input not in known:
            first, end = await site.cluster.span(input)
            # Partitions that appear once the flow knows of a topic hold no history to skip.
            is_new = input[0] in sources and input[0] not in checkpoint.topics
            skips = is_new and sources[input[0]].start == "latest"
            known[input] = Position(*input, end if skips else first)
    return [known[input] for input in site.inputs(partition) if input in known]


def _missed_deletions(site: Site, store: Store, end: int) -> bool:
    """Compaction drops old tombstones, so a store that is far behind would keep deleted keys."""
    age_ms = now_ms() - Checkpoint.decode(store.get(CHECKPOINT)).written_ms
    return age_ms > site.delete_retention_ms and store.offset + 1 < end  # + 1 for the marker


async def find_record(
    fetcher: Fetcher, partition: Partition, start: int, end: int, key: bytes | None = None
) -> Record | None:
    """The first committed record between these offsets, or the first with this key."""
    async with contextlib.aclosing(fetcher.read(Position(*partition, start), end)) as batches:
        async for records, _ in batches:
            for record in records:
                if record.offset < end and key in (None, record.key):
                    return record
    return None
