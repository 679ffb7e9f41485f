"""Reads the keys of a topic's latest records."""

import contextlib
from collections import Counter
from collections.abc import Mapping
from typing import Any

from ingather.agents.cluster import Cluster
from ingather.agents.fetcher import Fetcher
from ingather.tables.layout import Position


async def sample_keys(
    settings: Mapping[str, Any], topic: str, limit: int
) -> list[Counter[bytes | None]]:
    """For each partition, how often each key came. Empty if there is no such topic.

    Each partition gives the same fraction of what it holds, so that the counts can be compared.
    """
    cluster = Cluster(settings, [topic])
    async with contextlib.aclosing(cluster), contextlib.aclosing(Fetcher(cluster)) as fetcher:
        await cluster.client.bootstrap()
        await cluster.refresh()
        spans = [await cluster.span((topic, n)) for n in range(cluster.sizes.get(topic, 0))]
        fraction = min(1, limit / (sum(end - first for first, end in spans) or 1))
        counts: list[Counter[bytes | None]] = [Counter() for _ in spans]
        for number, (first, end) in enumerate(spans):
            start = Position(topic, number, end - round((end - first) * fraction))
            async for records, _ in fetcher.read(start, end):
                counts[number].update(record.key for record in records if record.offset < end)
        return counts
