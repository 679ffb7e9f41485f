"""A flow's description: its streams, and who reads each."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from graphlib import CycleError, TopologicalSorter
from typing import TYPE_CHECKING, Any, Literal, Self

from ingather.streams.backlog import Priority
from ingather.streams.checks import check_name
from ingather.streams.command import Reply
from ingather.streams.errors import FlowError
from ingather.streams.freezer import tag_of
from ingather.streams.gate import Timing
from ingather.streams.keys import Partitioner
from ingather.streams.route import PARCEL_SIZE
from ingather.streams.step import Step
from ingather.streams.topic import Topic
from ingather.streams.turn import Inlet, Placement, Turn

if TYPE_CHECKING:
    from ingather.streams.wiring import Wiring

Reader = Callable[["Wiring"], Inlet]
"""Sets up a step that reads a stream, and returns its inlet."""
Path = Callable[[Turn, Inlet], Inlet]
"""Sets up the stateless steps from a source to a stream, in front of a given inlet."""


@dataclass(eq=False)
class Node:
    """One stream."""

    label: str
    maker: "Named | None" = None
    """The nearest named step before it."""
    sources: tuple["Source", ...] = ()
    """If there is none, the topics that feed it."""
    path: Path = lambda _, inlet: inlet
    readers: list[Reader] = field(default_factory=list)
    drops: int = 0
    """How many of the readers only drop it."""

    @property
    def stage(self) -> int:
        return self.maker.stage if self.maker else 0


@dataclass(eq=False)
class Source:
    topic: Topic[Any]
    where: Callable[[Any], object] | None
    start: Literal["earliest", "latest"]
    tombstones: Literal["fail", "skip"]
    streams: list[Node] = field(default_factory=list)
    keyed: bool = False
    """Its records reach a stateful step under their own key, so only its owner may handle them."""
    signals: list[tuple[str, Path]] = field(default_factory=list)
    """The aggregators for which it is `signal_all=`. Every task then reads all of it."""

    def partitions_for(self, placement: Placement, partitions: int) -> range:
        """Which of the topic's partitions a task reads."""
        if self.signals:
            return range(partitions)
        return range(placement.partition, partitions, placement.partitions)


@dataclass(eq=False)
class Named:
    """A stateful step, or a `key_by`. One whose kind has changed cannot open what it stored."""

    name: str
    kind: str
    cell_type: Any = None
    build: Callable[["Wiring"], Step] | None = None
    inputs: list[Node] = field(default_factory=list)
    unfinished: str | None = None
    """What the user has yet to add."""
    stage: int = 0
    timing: Timing = field(default_factory=Timing)


class Graph:
    def __init__(self, name: str) -> None:
        self.name = name
        self.sources: dict[str, Source] = {}
        self.outputs: dict[str, Topic[Any]] = {}
        self.writes: list[tuple[Node, str]] = []
        self.provided: set[str] = set()
        """Inputs that the flow creates: the topics of commands."""
        self.steps: dict[str, Named] = {}
        self.hops: dict[str, Named] = {}
        self.retired: set[str] = set()
        self.must_be_read: list[tuple[Node, ...]] = []
        """Of each of these, one stream at least."""
        self.stages = 0
        self._sealed = False

    @property
    def partitioner(self) -> Partitioner:
        """The one that saves the most hops. A flow keeps the one that it first ran with."""
        votes = Counter(s.topic.partitioner for s in self.sources.values() if s.keyed)
        return "crc32" if votes["crc32"] > votes["murmur2"] else "murmur2"

    def is_urgent(self, topic: str) -> bool:
        """Whether it carries the flow's own calls or replies.

        They are always newer than the backlog that makes them, and would time out behind it.
        """
        return topic in self.provided and (topic in self.outputs or topic.endswith("-replies"))

    def inputs(self, placement: Placement, sizes: Mapping[str, int]) -> list[tuple[str, int]]:
        """The partitions that a task reads, given each topic's count."""
        return [(placement.route, placement.partition)] + [
            (name, number)
            for name, source in self.sources.items()
            for number in source.partitions_for(placement, sizes.get(name, 0))
        ]

    def priority(self, topic: str) -> Priority:
        """How one of those takes its turn among the others."""
        return Priority(1 if topic in self.sources else PARCEL_SIZE, self.is_urgent(topic))

    def check_open(self) -> None:
        if self._sealed:
            raise FlowError("This flow is in use. Add every step before attach() or Simulation().")

    def read(
        self,
        topics: Sequence[Topic[Any]],
        where: Callable[[Any], object] | None = None,
        start: Literal["earliest", "latest"] = "earliest",
        tombstones: Literal["fail", "skip"] = "fail",
    ) -> Node:
        self.check_open()
        sources = []
        for topic in topics:
            asked = topic, where, start, tombstones
            source = self.sources.setdefault(topic.name, Source(*asked))
            if (source.topic, source.where, source.start, source.tombstones) != asked:
                raise FlowError(
                    f"{topic.name} is read twice, in different ways. Read it once, keep the "
                    "stream in a variable, and branch from that with filter()."
                )
            sources.append(source)
        node = Node(f"read({' | '.join(topic.name for topic in topics)})", None, tuple(sources))
        for source in sources:
            source.streams.append(node)
        self.must_be_read.append((node,))
        return node

    def write(self, node: Node, topic: Topic[Any]) -> None:
        self.outputs[topic.name] = topic
        self.writes.append((node, topic.name))

    def is_addressed_here(self, reply: Reply) -> bool:
        return reply.reply_to.partition(":")[2].startswith(f"{self.name}/")

    def add(self, step: Named, *, is_hop: bool = False) -> Named:
        self.check_open()
        if check_name(step.name, "step") in {*self.steps, *self.hops, *self.retired}:
            raise FlowError(f"Two steps are named {step.name!r}. Give each its own name.")
        (self.hops if is_hop else self.steps)[step.name] = step
        return step

    def seal(self) -> Self:
        """Check that the description is whole, and work out its stages."""
        if not self._sealed:
            for problem in self._problems():
                raise FlowError(problem)
            self._set_stages()
            for step in self.steps.values():
                for source in (source for node in step.inputs for source in node.sources):
                    source.keyed = True
            self._sealed = True
        return self

    def _problems(self) -> Iterator[str]:
        if not self.sources:
            yield "The flow reads nothing. Start it with flow.read(TOPIC)."
        if len(set(map(tag_of, self.sources))) < len(self.sources):
            yield f"Two of {sorted(self.sources)} have names with one checksum. Rename either."
        yield from (step.unfinished for step in self.steps.values() if step.unfinished)
        for nodes in self.must_be_read:
            if not any(node.readers for node in nodes):
                yield (
                    f"Nothing reads {nodes[0].label}, so its records would vanish. "
                    "End it with .to(TOPIC), or with .drop() if that is meant."
                )

    def _set_stages(self) -> None:
        named = [*self.steps.values(), *self.hops.values()]
        makers = {step: [node.maker for node in step.inputs if node.maker] for step in named}
        try:
            for step in TopologicalSorter(makers).static_order():
                step.stage = max((maker.stage for maker in makers[step]), default=0)
                step.stage += step.name in self.hops
        except CycleError as error:
            raise FlowError(
                f"The flow has a loop: {' > '.join(step.name for step in error.args[1])}. "
                "Write the stream to a topic with .to(), and read that topic."
            ) from None
        self.stages = 1 + max((step.stage for step in named), default=0)
