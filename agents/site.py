"""Where one flow lives in one app: its topics, its partition count and its folder."""

import contextlib
import fcntl
import logging
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Self

import faust

from ingather.agents.cluster import Cluster, Partition
from ingather.agents.errors import keep_trying
from ingather.agents.fetcher import Cursor, Fetcher
from ingather.agents.needs import DEAD_LETTERS_CONFIG, READ, WRITE, Need, merged, provide
from ingather.agents.settings import connection_settings
from ingather.streams.flow import Flow
from ingather.streams.row_limit import CHANGELOG_BYTES
from ingather.streams.turn import Placement
from ingather.tables.errors import Halt
from ingather.tables.layout import Position

log = logging.getLogger(__name__)

_CHANGELOG_CONFIG = {
    "cleanup.policy": "compact",
    "segment.bytes": str(64 << 20),  # the open segment is never compacted
    "max.message.bytes": str(CHANGELOG_BYTES),
}
_ROUTE_CONFIG = {
    "cleanup.policy": "delete",
    "retention.ms": "-1",  # a task deletes what it has handled
    "retention.bytes": "-1",
    "segment.bytes": str(64 << 20),
    "max.message.bytes": str(8 << 20),
}
_MUST_MATCH = ("cleanup.policy", "retention.ms", "retention.bytes")
_DEFAULT_DELETE_RETENTION_MS = 86_400_000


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


def app_needs(app: faust.App) -> list[Need]:
    """Faust's own."""
    leader = Need("topic", f"{app.conf.id}-__assignor-__leader", READ, 1)
    return [Need("group", app.conf.id, READ), *[leader] * (not app.conf.topic_disable_leader)]


class Site:
    """`partitions` picks a count other than the flow's present one, which only a resize needs."""

    def __init__(self, app: faust.App, flow: Flow, partitions: int = 0) -> None:
        self.app, self.flow, self.names = app, flow, Names(app, flow)
        self.partitions, self.partitioner = partitions, flow.graph.partitioner
        self._is_counted = bool(partitions)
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

    @contextlib.asynccontextmanager
    async def look(self, *, must_exist: bool = True) -> AsyncIterator[Self]:
        """As `open`, for commands that run beside the workers. It creates and locks nothing."""
        async with contextlib.aclosing(self.cluster), contextlib.aclosing(self.fetcher):
            await self.cluster.client.bootstrap()
            self.partitions = await self._partition_count()
            if must_exist and self.names.assignment not in self.cluster.sizes:
                raise Halt(f"{self.flow.name} has never run on this cluster.")
            self.cluster.topics |= {self.changelog, self.route}
            await self.cluster.refresh()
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
            changelog=self.changelog,
        )

    def inputs(self, partition: int) -> list[Partition]:
        """The partitions that a task reads, as of the last refresh."""
        return self.flow.graph.inputs(self.placement(partition), self.cluster.sizes)

    def cursor(self, start: Position, notify: Callable[[], None]) -> AbstractContextManager[Cursor]:
        return self.fetcher.open(Cursor(start, notify, self.flow.graph.priority(start.topic)))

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
        await keep_trying(self._set_up, "the flow's topics were being set up")
        for name in self.flow.graph.sources.keys() - self.cluster.sizes.keys():
            log.warning("%s waits for the topic %s to be created", self.flow.name, name)

    def count_problem(self) -> str | None:
        if self.flow.partitions in (None, self.partitions):
            return None
        return (
            f"The flow asks for {self.flow.partitions} partitions, and its state has "
            f"{self.partitions}. Put the count back, or stop every worker and run "
            "`faust -A <app> resize`."
        )

    def needs(self) -> list[Need]:
        graph, names, count = self.flow.graph, self.names, self.partitions
        return [
            Need("topic", names.assignment, READ, count),
            Need("topic", self.changelog, READ + WRITE, count, _CHANGELOG_CONFIG),
            Need("topic", self.route, (*READ, *WRITE, "Delete"), count, _ROUTE_CONFIG),
            Need("topic", names.dead_letters, READ + WRITE, count, DEAD_LETTERS_CONFIG),
            *(Need("topic", name, WRITE, count) for name in graph.outputs),
            *(
                Need("topic", name, READ, count * (name in graph.provided))
                for name in graph.sources
            ),
            Need("group", names.group, READ),
            Need("group", names.progress, READ),
            Need("transactional-id", f"{names.group}-", ("Write",), is_prefix=True),
        ]

    async def provide(self, needs: list[Need]) -> None:
        conf = self.app.conf
        await provide(
            self.cluster, needs, conf.topic_replication_factor, may_create=conf.topic_allow_declare
        )

    async def _partition_count(self) -> int:
        """That of its state, or if it has none, the one that it would start with."""
        await self.cluster.refresh()
        sizes, flow = self.cluster.sizes, self.flow
        inputs = [sizes.get(name, 0) for name, source in flow.graph.sources.items() if source.keyed]
        inputs = inputs or [sizes.get(name, 0) for name in flow.graph.sources]
        wanted = flow.partitions or max(inputs) or self.app.conf.topic_partitions
        return sizes.get(self.names.assignment, wanted)

    async def _set_up(self) -> None:
        await self.cluster.client.bootstrap()
        if not self._is_counted:
            self.partitions = await self._partition_count()
            with contextlib.suppress(Halt):  # it is listed with the others below
                await self.provide(self.needs()[:1])
            self.partitions = await self._partition_count()  # of workers that race, one wins
            if problem := self.count_problem():
                raise Halt(problem)
        needs = list(merged([*self.needs(), *app_needs(self.app)]))
        await self.provide(needs)
        for topic in (self.changelog, self.route):
            if self.cluster.sizes[topic] != self.partitions:
                raise Halt(f"{topic} must have {self.partitions} partitions. Create it again.")
        await self._check_configs([need.name for need in needs if "DescribeConfigs" in need.rights])

    async def _check_configs(self, topics: list[str]) -> None:
        found = await self.cluster.configs(topics)
        for topic, config in found.items():
            if "max.message.bytes" in config:
                self.max_message_bytes[topic] = int(config["max.message.bytes"])
        for topic, wanted in {self.changelog: _CHANGELOG_CONFIG, self.route: _ROUTE_CONFIG}.items():
            for name in wanted.keys() & found[topic].keys() & set(_MUST_MATCH):
                if found[topic][name] != wanted[name]:
                    raise Halt(
                        f"{topic} has {name}={found[topic][name]}, so Kafka could delete what the "
                        f"flow needs. Set {name}={wanted[name]} on it."
                    )
        retention_ms = found[self.changelog].get("delete.retention.ms")
        self.delete_retention_ms = int(retention_ms or self.delete_retention_ms)
