"""Questions to Kafka that aiokafka's consumer answers only from a cache, or by creating topics."""

import asyncio
import contextlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from aiokafka import errors as kafka
from aiokafka.admin.config_resource import ConfigResourceType
from aiokafka.client import AIOKafkaClient, ConnectionGroup, CoordinationType
from aiokafka.protocol.admin import (
    CreateTopicsRequest,
    DeleteRecordsRequest,
    DeleteTopicsRequest,
    DescribeConfigsRequest,
    DescribeGroupsRequest,
)
from aiokafka.protocol.commit import OffsetCommitRequest, OffsetFetchRequest
from aiokafka.protocol.metadata import MetadataRequest
from aiokafka.protocol.offset import OffsetRequest

from ingather.agents.errors import PASSING, check

Partition = tuple[str, int]

REQUEST_TIMEOUT_MS = 10_000
_SECOND_OPINIONS = 4

FIRST, HIGH_WATERMARK = -2, -1


def by_topic(items: Iterable[tuple[Partition, tuple[object, ...]]]) -> list[tuple[str, list[Any]]]:
    """The nesting that Kafka's requests use."""
    topics = defaultdict(list)
    for (topic, partition), fields in items:
        topics[topic].append((partition, *fields))
    return list(topics.items())


class Cluster:
    def __init__(self, settings: Mapping[str, Any], topics: Iterable[str]) -> None:
        self.settings = settings
        self.client = AIOKafkaClient(**settings)
        self.topics = set(topics)
        self.sizes: dict[str, int] = {}
        """How many partitions each of the topics had at the last refresh, if it existed."""
        self.leaders: dict[Partition, int] = {}
        self.brokers = 0

    async def aclose(self) -> None:
        await self.client.close()

    async def wait_until(self, condition: Callable[[], bool]) -> None:
        """For a change to topics, which brokers hear of a little after it is made."""
        async with asyncio.timeout(REQUEST_TIMEOUT_MS / 1000):
            await self.refresh()
            while not condition():
                await asyncio.sleep(0.05)
                await self.refresh()

    async def refresh_forever(self) -> None:
        while True:
            await asyncio.sleep(1)
            if self.topics:
                with contextlib.suppress(*PASSING):
                    await self.refresh()

    async def refresh(self) -> None:
        # Brokers hear of a new topic at different moments, so one's word that it is gone won't do.
        for _ in range(_SECOND_OPINIONS):
            if await self._refresh(trusting=False):
                return
            await asyncio.sleep(0.2)
        await self._refresh(trusting=True)

    async def _refresh(self, *, trusting: bool) -> bool:
        response = await self._ask(
            MetadataRequest(sorted(self.topics), allow_auto_topic_creation=False)
        )
        if not response.brokers:
            raise kafka.BrokerNotAvailableError
        sizes: dict[str, int] = {}
        leaders: dict[Partition, int] = {}
        for code, topic, _, partitions in response.topics:
            if code != kafka.UnknownTopicOrPartitionError.errno:
                check(code, topic)
                sizes[topic] = len(partitions)
                leaders |= {(topic, p[1]): p[2] for p in partitions if p[2] >= 0}
        if not trusting and any(sizes.get(topic, 0) < size for topic, size in self.sizes.items()):
            return False
        self.sizes, self.leaders, self.brokers = sizes, leaders, len(response.brokers)
        response.topics = []  # the client needs only the brokers, and logs each missing topic
        self.client.cluster.update_metadata(response)
        return True

    async def offsets(
        self, partitions: Iterable[Partition], which: int, *, committed: bool = False
    ) -> dict[Partition, int]:
        """Leaves out the partitions that have no leader to answer for them."""
        asked = self._by_leader(dict.fromkeys(partitions, which))

        async def ask(node: int) -> list[Any]:
            request = OffsetRequest(-1, int(committed), asked[node])
            try:
                return list((await self._ask(request, node)).topics)
            except PASSING:
                return []

        return {
            (topic, partition): offset
            for topics in await asyncio.gather(*map(ask, asked))
            for topic, answers in topics
            for partition, code, _, offset in answers
            if not code
        }

    async def span(self, partition: Partition, *, committed: bool = False) -> tuple[int, int]:
        """A log's first offset and its high watermark, or with `committed` its last stable one."""
        first, end = [
            await self.offsets([partition], which, committed=committed)
            for which in (FIRST, HIGH_WATERMARK)
        ]
        if not (first and end):
            raise kafka.LeaderNotAvailableError(partition)
        return first[partition], end[partition]

    async def configs(self, topics: Iterable[str]) -> dict[str, dict[str, str]]:
        """Empty for a topic whose settings this client has no right to see."""
        request = DescribeConfigsRequest(
            [(ConfigResourceType.TOPIC, name, None) for name in topics]
        )
        configs = {}
        for code, _, _, topic, entries in (await self._ask(request)).resources:
            if code != kafka.TopicAuthorizationFailedError.errno:
                check(code, topic)
            configs[topic] = {name: value for name, value, *_ in entries}
        return configs

    async def create(
        self, topic: str, partitions: int, replicas: int, config: Mapping[str, str]
    ) -> str | None:
        """Returns Kafka's reason if it refuses."""
        new = (topic, partitions, replicas, (), list(config.items()))
        response = await self._ask(CreateTopicsRequest([new], REQUEST_TIMEOUT_MS, False))
        _, code, message = response.topic_errors[0]
        if code in (0, kafka.TopicAlreadyExistsError.errno):
            return None
        if kafka.for_code(code).retriable:
            check(code, topic)
        return str(message or kafka.for_code(code).__name__)

    async def delete(self, topics: list[str]) -> None:
        self.topics.update(topics)
        response = await self._ask(DeleteTopicsRequest(topics, REQUEST_TIMEOUT_MS))
        for topic, code in response.topic_error_codes:
            if code != kafka.UnknownTopicOrPartitionError.errno:
                check(code, topic)
        await self.wait_until(lambda: self.sizes.keys().isdisjoint(topics))

    async def delete_before(self, offsets: Mapping[Partition, int]) -> None:
        for node, topics in self._by_leader(offsets).items():
            response = await self._ask(DeleteRecordsRequest(topics, REQUEST_TIMEOUT_MS), node)
            for topic, answers, *_ in response.topics:
                for _, _, code, *_ in answers:
                    check(code, topic)

    async def has_members(self, group: str) -> bool:
        response = await self._ask(DescribeGroupsRequest([group]), await self._coordinator(group))
        code, _, _, _, _, members, *_ = response.groups[0]
        check(code, group)
        return bool(members)

    async def group_offsets(self, group: str) -> dict[Partition, tuple[int, str]]:
        """Each with its metadata."""
        response = await self._ask(OffsetFetchRequest(group, None), await self._coordinator(group))
        check(response.error_code, group)
        return {
            (topic, partition): (offset, metadata)
            for topic, answers in response.topics
            for partition, offset, metadata, _ in answers
            if offset >= 0
        }

    async def commit_offsets(
        self, group: str, offsets: Mapping[Partition, tuple[int, str]]
    ) -> None:
        topics = by_topic(offsets.items())
        request = OffsetCommitRequest(group, -1, "", -1, topics)  # from outside any membership
        for topic, answers in (await self._ask(request, await self._coordinator(group))).topics:
            for _, code in answers:
                check(code, topic)

    def _by_leader(self, values: Mapping[Partition, int]) -> dict[int, list[tuple[str, list[Any]]]]:
        led = defaultdict(list)
        for partition, value in values.items():
            if partition in self.leaders:
                led[self.leaders[partition]].append((partition, (value,)))
        return {node: by_topic(items) for node, items in led.items()}

    async def _coordinator(self, group: str) -> int:
        return int(await self.client.coordinator_lookup(CoordinationType.GROUP, group))

    async def _ask(self, request: Any, node: int | None = None) -> Any:
        # On a connection of its own, since a broker answers in order and a fetch may be waiting.
        node = self.client.get_random_node() if node is None else node
        return await self.client.send(node, request, group=ConnectionGroup.COORDINATION)
