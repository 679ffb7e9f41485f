"""A flow's description: its streams, who reads each, and how to wire them into an engine."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from graphlib import CycleError, TopologicalSorter
from typing import Any, Literal, Self

from ingather.streams.checks import check_name
from ingather.streams.errors import FlowError
from ingather.streams.freezer import tag_of
from ingather.streams.keys import Partitioner
from ingather.streams.step import Step
from ingather.streams.topic import Topic
from ingather.streams.turn import Inlet, Placement, Turn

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


class Graph:
    def __init__(self) -> None:
        self.sources: dict[str, Source] = {}
        self.outputs: dict[str, Topic[Any]] = {}
        self.steps: dict[str, Named] = {}
        self.hops: dict[str, Named] = {}
        self.retired: set[str] = set()
        self.must_be_read: list[tuple[Node, ...]] = []
        """Of each of these, one stream at least."""
        self.stages = 0
        self._sealed = False

    @property
    def is_routed(self) -> bool:
        return bool(self.steps or self.hops)

    @property
    def partitioner(self) -> Partitioner:
        """The one that saves the most hops. A flow keeps the one that it first ran with."""
        votes = Counter(s.topic.partitioner for s in self.sources.values() if s.keyed)
        return "crc32" if votes["crc32"] > votes["murmur2"] else "murmur2"

    def check_open(self) -> None:
        if self._sealed:
            raise FlowError("This flow is in use. Add every step before attach() or Simulation().")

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


class Wiring:
    """Sets up each step once for one engine."""

    def __init__(self, turn: Turn, graph: Graph, cells: Mapping[str, int]) -> None:
        self.turn, self.cells, self._named = turn, cells, graph.steps | graph.hops
        self._steps: dict[str, Step] = {}
        self._inlets: dict[Node, Inlet] = {}

    def step(self, name: str) -> Any:
        if name not in self._steps:
            build = self._named[name].build
            assert build, "a sealed flow has no unfinished step"
            self._steps[name] = build(self)
        return self._steps[name]

    def inlet(self, node: Node) -> Inlet:
        if node not in self._inlets:
            self._inlets[node] = fan_out([reader(self) for reader in node.readers])
        return self._inlets[node]

    def outlet(self, node: Node) -> Inlet | None:
        """For a side stream, which may have no reader."""
        return self.inlet(node) if node.readers else None


def fan_out(inlets: list[Inlet]) -> Inlet:
    if len(inlets) == 1:
        return inlets[0]

    def take(value: object, frozen: bytes | None) -> None:
        for inlet in inlets:
            inlet(value, frozen)

    return take
