"""Where workers post their tasks' progress for each other.

It is the metadata of a consumer group's offsets: Kafka keeps the latest for each partition, and it
needs no topic and no transaction. A report follows its commit, so a stale one is still true.
"""

import json
import zlib
from collections.abc import Mapping

from ingather.agents.site import Site
from ingather.streams.engine import Times


class Board:
    def __init__(self, site: Site) -> None:
        self._site, graph = site, site.flow.graph
        # A report from code that reads other topics, or has other hops, vouches for nothing here.
        shape = site.partitions, graph.stages, sorted(graph.sources), sorted(graph.hops)
        self._shape = zlib.crc32(json.dumps(shape).encode())
        self._known = [[Times()] * graph.stages for _ in range(site.partitions)]

    @property
    def least(self) -> list[Times]:
        """For each stage, the time by which every task has sent it all that it will."""
        return [Times(*map(min, *stage, stage[0])) for stage in zip(*self._known, strict=True)]

    @property
    def slowest(self) -> int:
        """The partition that holds the clocks back."""
        return self._known.index(min(self._known))

    async def exchange(self, own: Mapping[int, list[Times]]) -> None:
        site = self._site
        for partition, report in own.items():
            self._learn(partition, report)
        if not own or len(own) == site.partitions:
            return
        topic, group = site.names.assignment, site.names.progress
        notes = {(topic, p): (0, json.dumps([self._shape, *self._known[p]])) for p in own}
        await site.cluster.commit_offsets(group, notes)
        for (_, partition), (_, note) in (await site.cluster.group_offsets(group)).items():
            shape, *report = json.loads(note)
            if shape == self._shape:
                self._learn(partition, report)

    def _learn(self, partition: int, report: list[Times]) -> None:
        stages = zip(self._known[partition], report, strict=False)  # the last stage feeds none
        self._known[partition] = [Times(*map(max, old, new)) for old, new in stages]
