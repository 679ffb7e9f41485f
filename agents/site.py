"""Where one flow lives in one app: its topics, its partition count and its folder."""

import asyncio
import contextlib
import fcntl
import logging
from collections.abc import AsyncIterator, Iterator
from pathlib import Path
from typing import Self

import faust

from ingather.agents.cluster import Cluster, connection_settings
from ingather.agents.errors import PASSING, halt_if_permanent
from ingather.agents.fetcher import Fetcher
from ingather.streams.flow import Flow
from ingather.streams.turn import Placement
from ingather.tables.errors import Halt

log = logging.getLogger(__name__)

CHANGELOG_CONFIG = {"cleanup.policy": "compact", "max.message.bytes": str(8 << 20)}
_DEFAULT_DELETE_RETENTION_MS = 86_400_000
_SETUP_TIMEOUT_S = 60


class Names:
    def __init__(self, app: faust.App, flow: Flow) -> None:
        self.group = f"{app.conf.id}-{flow.name}"
        self.changelog = f"{self.group}-changelog"
        self.dead_letters = f"{self.group}-dead-letters"
        self.assignment = f"{self.group}-assignment"
        """Always empty. Whoever Faust assigns a partition of it runs that task."""


class Site:
    partitions: int

    def __init__(self, app: faust.App, flow: Flow) -> None:
        self.app, self.flow, self.names = app, flow, Names(app, flow)
        names = self.names
        self.folder = Path(app.conf.tabledir, f"ingather-{flow.name}")
        self._written = {names.changelog, names.dead_letters, *flow.graph.outputs}
        self._leader = f"{app.conf.id}-__assignor-__leader"  # Faust's own
        topics = {*flow.graph.sources, *self._written, names.assignment, self._leader}
        self.cluster = Cluster(connection_settings(app), topics)
        self.fetcher = Fetcher(self.cluster)
        self.max_message_bytes: dict[str, int] = {}
        self.delete_retention_ms = _DEFAULT_DELETE_RETENTION_MS

    @contextlib.asynccontextmanager
    async def open(self) -> AsyncIterator[Self]:
        with self._lock():
            try:
                await self._connect()
                yield self
            finally:
                await self.cluster.client.close()

    def placement(self, partition: int) -> Placement:
        return Placement(
            self.flow.name,
            partition,
            self.partitions,
            self.names.dead_letters,
            self.max_message_bytes,
        )

    def inputs(self, partition: int) -> list[tuple[str, int]]:
        """The input partitions that a task reads, as of the last refresh."""
        return [
            (name, number)
            for name, source in self.flow.graph.sources.items()
            for number in source.partitions_for(
                self.placement(partition), self.cluster.sizes.get(name, 0)
            )
        ]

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
                await self._provide_topics()
                await self._read_configs()
                break
            except PASSING as error:
                halt_if_permanent(error, "the flow's topics were being set up")
                if asyncio.get_running_loop().time() > deadline:
                    raise Halt(f"The flow's topics could not be set up: {error!r}") from error
                await asyncio.sleep(0.1)
        for name in self.flow.graph.sources.keys() - self.cluster.sizes.keys():
            log.warning("%s waits for the topic %s to be created", self.flow.name, name)

    async def _provide_topics(self) -> None:
        cluster, names, conf = self.cluster, self.names, self.app.conf
        await cluster.refresh()
        self.partitions = self._partition_count()
        needed = dict.fromkeys([names.assignment, *sorted(self._written)], self.partitions)
        needed |= {} if conf.topic_disable_leader else {self._leader: 1}
        refused = []
        for topic in [topic for topic in needed if topic not in cluster.sizes]:
            config = CHANGELOG_CONFIG if topic == names.changelog else {}
            reason: str | None = "topic_allow_declare is off"
            if conf.topic_allow_declare:
                replicas = conf.topic_replication_factor
                reason = await cluster.create(topic, needed[topic], replicas, config)
            if reason:
                options = "".join(f" --config {name}={value}" for name, value in config.items())
                refused.append(
                    f"  --topic {topic} --partitions {needed[topic]}{options}  # {reason}"
                )
        if refused:
            raise Halt(
                "\n".join(["Create these topics with `kafka-topics.sh --create`:", *refused])
            )
        async with asyncio.timeout(10):
            while needed.keys() - cluster.sizes.keys():
                await asyncio.sleep(0.05)
                await cluster.refresh()
        self.partitions = self._partition_count()  # another worker may have been first

    def _partition_count(self) -> int:
        sizes, names = self.cluster.sizes, self.names
        fixed = {name: sizes[name] for name in (names.changelog, names.assignment) if name in sizes}
        if self.flow.partitions:
            fixed["the flow"] = self.flow.partitions
        if len(set(fixed.values())) > 1:
            found = ", ".join(f"{name} has {count}" for name, count in fixed.items())
            raise Halt(
                f"A flow's partition count is fixed when it first runs, but {found}. Put the "
                "count back, or rename the flow to start afresh."
            )
        sources = self.flow.graph.sources
        inputs = [sizes.get(name, 0) for name in sources if sources[name].keyed]
        inputs = inputs or [sizes.get(name, 0) for name in sources]
        return max(fixed.values(), default=0) or max(inputs) or self.app.conf.topic_partitions

    async def _read_configs(self) -> None:
        configs = await self.cluster.configs(self._written)
        for topic, config in configs.items():
            if "max.message.bytes" in config:
                self.max_message_bytes[topic] = int(config["max.message.bytes"])
        changelog = configs[self.names.changelog]
        if changelog.get("cleanup.policy", "compact") != "compact":
            raise Halt(
                f"{self.names.changelog} has cleanup.policy={changelog['cleanup.policy']}, so "
                "retention would delete state. Set cleanup.policy=compact on it."
            )
        self.delete_retention_ms = int(
            changelog.get("delete.retention.ms", self.delete_retention_ms)
        )
