"""Where one flow lives in one app: its topics, its partition count and its folder."""

import asyncio
import contextlib
import fcntl
import logging
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Self

import faust

from ingather.agents.cluster import Cluster, Partition
from ingather.agents.errors import PASSING, halt_if_permanent
from ingather.agents.fetcher import Cursor, Fetcher
from ingather.agents.settings import connection_settings
from ingather.streams.flow import Flow
from ingather.streams.route import PARCEL_SIZE
from ingather.streams.turn import Placement
from ingather.tables.errors import Halt
from ingather.tables.layout import Position

log = logging.getLogger(__name__)

_CHANGELOG_CONFIG = {"cleanup.policy": "compact", "max.message.bytes": str(8 << 20)}
_ROUTE_CONFIG = {
    "cleanup.policy": "delete",
    "retention.ms": "-1",  # a task deletes what it has handled
    "retention.bytes": "-1",
    "segment.bytes": str(64 << 20),
    "max.message.bytes": str(8 << 20),
}
_MUST_MATCH = ("cleanup.policy", "retention.ms", "retention.bytes")
_DEFAULT_DELETE_RETENTION_MS = 86_400_000
_SETUP_TIMEOUT_S = 60


class Names:
    def __init__(self, app: faust.App, flow: Flow) -> None:
        self.group = f"{app.conf.id}-{flow.name}"
        self.progress = f"{self.group}-progress"
        self.dead_letters = f"{self.group}-dead-letters"
        self.assignment = f"{self.group}-assignment"
        """Always empty. It has the flow's partition count, and Faust assigns tasks by it."""

    def changelog(self, partitions: int) -> str:
        return f"{self.group}-changelog-{partitions}"

    def route(self, partitions: int) -> str:
        return f"{self.group}-route-{partitions}"


class Site:
    """`partitions` picks a count other than the flow's present one, which only a resize needs."""

    def __init__(self, app: faust.App, flow: Flow, partitions: int = 0) -> None:
        self.app, self.flow, self.names = app, flow, Names(app, flow)
        self.partitions, self.partitioner = partitions, flow.graph.partitioner
        self.folder = Path(app.conf.tabledir, f"ingather-{flow.name}")
        self.cluster = Cluster(
            connection_settings(app), [*flow.graph.sources, self.names.assignment]
        )
        self.fetcher = Fetcher(self.cluster)
        self.max_message_bytes: dict[str, int] = {}
        self.delete_retention_ms = _DEFAULT_DELETE_RETENTION_MS

    @property
    def changelog(self) -> str:
        return self.names.changelog(self.partitions)

    @property
    def route(self) -> str:
        return self.names.route(self.partitions)

    @contextlib.asynccontextmanager
    async def open(self) -> AsyncIterator[Self]:
        with self._lock():
            async with contextlib.aclosing(self.cluster), contextlib.aclosing(self.fetcher):
                await self._connect()
                yield self

    def placement(self, partition: int) -> Placement:
        return Placement(
            self.flow.name,
            partition,
            self.partitions,
            self.partitioner,
            self.route,
            self.names.dead_letters,
            self.max_message_bytes,
        )

    def inputs(self, partition: int) -> list[Partition]:
        """The partitions that a task reads, as of the last refresh."""
        graph, placement = self.flow.graph, self.placement(partition)
        return [(self.route, partition)] * graph.is_routed + [
            (name, number)
            for name, source in graph.sources.items()
            for number in source.partitions_for(placement, self.cluster.sizes.get(name, 0))
        ]

    def cursor(self, start: Position, notify: Callable[[], None]) -> AbstractContextManager[Cursor]:
        return self.fetcher.open(start, notify, PARCEL_SIZE if start.topic == self.route else 1)

    @contextlib.contextmanager
    def _lock(self) -> Iterator[None]:
        self.folder.mkdir(parents=True, exist_ok=True)
        with (self.folder / "lock").open("w") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise Halt(
                    f"Another worker is using {self.folder}. Give each worker its own folder: "
                    "faust -A <app> --datadir <folder> worker"
                ) from None
            yield

    async def _connect(self) -> None:
        deadline = asyncio.get_running_loop().time() + _SETUP_TIMEOUT_S
        while True:
            try:
                await self.cluster.client.bootstrap()
                self.partitions = self.partitions or await self._partition_count()
                configs = self._topic_configs()
                await self.provide({name: (self.partitions, configs[name]) for name in configs})
                await self._check_configs(configs)
                break
            except PASSING as error:
                halt_if_permanent(error, "the flow's topics were being set up")
                if asyncio.get_running_loop().time() > deadline:
                    raise Halt(f"The flow's topics could not be set up: {error!r}") from error
                await asyncio.sleep(0.1)
        for name in self.flow.graph.sources.keys() - self.cluster.sizes.keys():
            log.warning("%s waits for the topic %s to be created", self.flow.name, name)

    async def _partition_count(self) -> int:
        await self.cluster.refresh()
        sizes, flow, assignment = self.cluster.sizes, self.flow, self.names.assignment
        inputs = [sizes.get(name, 0) for name, source in flow.graph.sources.items() if source.keyed]
        inputs = inputs or [sizes.get(name, 0) for name in flow.graph.sources]
        count = flow.partitions or max(inputs) or self.app.conf.topic_partitions
        await self._create({assignment: (count, {})})  # of workers that race, one wins
        count = self.cluster.sizes.get(assignment, count)
        if flow.partitions not in (None, count):
            raise Halt(
                f"The flow asks for {flow.partitions} partitions, and its state has {count}. Put "
                "the count back, or stop every worker and run `faust -A <app> resize`."
            )
        return count

    def _topic_configs(self) -> dict[str, Mapping[str, str]]:
        configs: dict[str, Mapping[str, str]] = {self.changelog: _CHANGELOG_CONFIG}
        if self.flow.graph.is_routed:
            configs[self.route] = _ROUTE_CONFIG
        graph = self.flow.graph
        plain = self.names.dead_letters, *graph.outputs, *sorted(graph.provided)
        return configs | {name: {} for name in plain}

    async def provide(self, topics: Mapping[str, tuple[int, Mapping[str, str]]]) -> None:
        """Create those that are missing, along with what Faust needs, or say how to."""
        needed = {self.names.assignment: (self.partitions, {}), **topics}
        if not self.app.conf.topic_disable_leader:
            needed[f"{self.app.conf.id}-__assignor-__leader"] = 1, {}
        if refused := await self._create(needed):
            raise Halt(
                "\n".join(["Create these topics with `kafka-topics.sh --create`:", *refused])
            )
        for topic in {self.changelog, self.route} & topics.keys():
            if self.cluster.sizes[topic] != self.partitions:
                raise Halt(f"{topic} must have {self.partitions} partitions. Create it again.")

    async def _create(self, topics: Mapping[str, tuple[int, Mapping[str, str]]]) -> list[str]:
        """Returns a line for each topic that Kafka refuses."""
        cluster, conf, refused = self.cluster, self.app.conf, []
        cluster.topics |= topics.keys()
        await cluster.refresh()
        for topic in [topic for topic in topics if topic not in cluster.sizes]:
            partitions, config = topics[topic]
            reason: str | None = "topic_allow_declare is off"
            if conf.topic_allow_declare:
                reason = await cluster.create(
                    topic, partitions, conf.topic_replication_factor, config
                )
            if reason:
                options = "".join(f" --config {name}={value}" for name, value in config.items())
                refused.append(f"  --topic {topic} --partitions {partitions}{options}  # {reason}")
        if not refused:
            await cluster.wait_until(lambda: topics.keys() <= cluster.sizes.keys())
        return refused

    async def _check_configs(self, wanted: Mapping[str, Mapping[str, str]]) -> None:
        found = await self.cluster.configs(wanted)
        for topic, config in found.items():
            if "max.message.bytes" in config:
                self.max_message_bytes[topic] = int(config["max.message.bytes"])
            for name in wanted[topic].keys() & config.keys() & set(_MUST_MATCH):
                if config[name] != wanted[topic][name]:
                    raise Halt(
                        f"{topic} has {name}={config[name]}, so Kafka could delete what the flow "
                        f"needs. Set {name}={wanted[topic][name]} on it."
                    )
        retention_ms = found[self.changelog].get("delete.retention.ms")
        self.delete_retention_ms = int(retention_ms or self.delete_retention_ms)
