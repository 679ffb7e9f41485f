"""Reads a topic's latest records."""

from collections import Counter, deque
from collections.abc import Mapping
from typing import Any

from ingather.agents.cluster import Cluster
from ingather.agents.fetcher import Fetcher, reading
from ingather.streams.backlog import Record
from ingather.tables.layout import Position


async def sample_keys(
    settings: Mapping[str, Any], topic: str, limit: int
) -> list[Counter[bytes | None]]:
    """For each partition, how often each key came. Empty if there is no such topic.

    Each partition gives the same fraction of what it holds, so that the counts can be compared.
    """
    async with reading(settings, [topic]) as (cluster, fetcher):
        spans = [await cluster.span((topic, n)) for n in range(cluster.sizes.get(topic, 0))]
        fraction = min(1, limit / (sum(end - first for first, end in spans) or 1))
        counts: list[Counter[bytes | None]] = [Counter() for _ in spans]
        for number, (first, end) in enumerate(spans):
            start = Position(topic, number, end - round((end - first) * fraction))
            async for records, _ in fetcher.read(start, end):
                counts[number].update(record.key for record in records if record.offset < end)
        return counts


async def latest_records(
    cluster: Cluster, fetcher: Fetcher, topic: str, count: int, ends: dict[int, int] | None = None
) -> list[tuple[int, Record]]:
    """The last committed records and their partitions, oldest first. It fills in `ends`."""
    found: list[tuple[int, Record]] = []
    for number in range(cluster.sizes.get(topic, 0)):
        first, end = await cluster.span((topic, number), committed=True)
        if ends is not None:
            ends[number] = end
        kept: deque[Record] = deque(maxlen=count)
        start, reach = end, 2 * count
        while len(kept) < count and start > first:  # markers and aborted records take offsets too
            start, reach = max(first, end - reach), 4 * reach
            kept.clear()
            async for records, _ in fetcher.read(Position(topic, number, start), end):
                kept += (record for record in records if record.offset < end)
        found += [(number, record) for record in kept]
        found.sort(key=lambda item: item[1].timestamp or 0)
        del found[: max(0, len(found) - count)]
    return found
