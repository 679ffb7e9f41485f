"""Flows: descriptions of what to do with records. Defining one does no I/O."""

from collections.abc import Callable
from typing import Literal, TypeVar

from ingather.streams.checks import check_function, check_name
from ingather.streams.errors import FlowError
from ingather.streams.graph import Graph, Node, Source
from ingather.streams.stream import Stream
from ingather.streams.topic import Topics

T = TypeVar("T")


class Flow:
    """Its name identifies its state, so a renamed flow starts afresh.

    `partitions` is fixed when the flow first runs. By default it is that of the inputs.
    """

    def __init__(self, name: str, *, partitions: int | None = None) -> None:
        self.name = check_name(name, "flow")
        if partitions is not None and (type(partitions) is not int or partitions < 1):
            raise FlowError(f"partitions= is {partitions!r}. Give a positive whole number.")
        self.partitions = partitions
        self.graph = Graph()

    def __repr__(self) -> str:
        return f"Flow({self.name!r})"

    def read(
        self,
        topics: Topics[T],
        *,
        where: Callable[[T], object] | None = None,
        start: Literal["earliest", "latest"] = "earliest",
        tombstones: Literal["fail", "skip"] = "fail",
    ) -> Stream[T]:
        """The records of one topic, or of several: `read(A | B)`.

        `where` drops records before their key is taken. `start` applies only when the flow first
        reads a topic. A record with no value is a dead letter, unless `tombstones` is "skip".
        """
        if not isinstance(topics, Topics):
            raise FlowError(f"read() needs a Topic(name, Model, key=...), and got {topics!r}.")
        if where is not None:
            check_function(where, "where=", "record")
        if start not in ("earliest", "latest"):
            raise FlowError(f'start= is {start!r}. Give "earliest" or "latest".')
        if tombstones not in ("fail", "skip"):
            raise FlowError(f'tombstones= is {tombstones!r}. Give "fail" or "skip".')
        self.graph.check_open()
        sources = []
        for topic in topics.topics:
            asked = topic, where, start, tombstones
            source = self.graph.sources.setdefault(topic.name, Source(*asked))
            if (source.topic, source.where, source.start, source.tombstones) != asked:
                raise FlowError(
                    f"{topic.name} is read twice, in different ways. Read it once, keep the "
                    "stream in a variable, and branch from that with filter()."
                )
            sources.append(source)
        node = Node(f"read({' | '.join(topic.name for topic in topics.topics)})", tuple(sources))
        for source in sources:
            source.streams.append(node)
        self.graph.must_be_read.append((node,))
        return Stream(self.graph, node)

    def retire(self, name: str) -> None:
        """Delete the state of a step that the flow no longer has, open groups included."""
        self.graph.check_open()
        if check_name(name, "step") in self.graph.tables:
            raise FlowError(f"{name!r} cannot be retired while the flow has a step of that name.")
        self.graph.retired.add(name)
