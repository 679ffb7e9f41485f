"""A flow's description: its streams, who reads each, and how to wire them into an engine."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from ingather.streams.checks import check_name
from ingather.streams.errors import FlowError
from ingather.streams.step import StatefulStep
from ingather.streams.topic import Topic
from ingather.streams.turn import Inlet, Placement, Turn

Reader = Callable[["Wiring"], Inlet]
"""Sets up a step that reads a stream, and returns its inlet."""
Path = Callable[[Turn, Inlet], Inlet]
"""Sets up the stateless steps from a source to a stream, in front of a given inlet."""

MAX_NAMES = 100  # steps and topics are stored as one-byte numbers, which are never used again


@dataclass(eq=False)
class Node:
    """One stream."""

    label: str
    sources: tuple["Source", ...] = ()
    """The topics that feed it through stateless steps alone."""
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
    """Its records reach a stateful step, so only their key's owner may handle them."""
    signals: list[tuple[str, Path]] = field(default_factory=list)
    """The aggregators for which it is `signal_all=`. Every task then reads all of it."""

    def partitions_for(self, placement: Placement, partitions: int) -> range:
        """Which of the topic's partitions a task reads."""
        if self.signals:
            return range(partitions)
        return range(placement.partition, partitions, placement.partitions)


@dataclass
class Table:
    """A stateful step. One whose kind has changed cannot open what it stored."""

    kind: str
    cell_type: Any
    build: Callable[["Wiring", int], StatefulStep]


class Graph:
    def __init__(self) -> None:
        self.sources: dict[str, Source] = {}
        self.outputs: set[str] = set()
        self.tables: dict[str, Table | None] = {}
        """None while a `gather` has not been given its algorithm."""
        self.retired: set[str] = set()
        self.must_be_read: list[tuple[Node, ...]] = []
        """Of each of these, one stream at least."""
        self.sealed = False

    def check_open(self) -> None:
        if self.sealed:
            raise FlowError("This flow is in use. Add every step before attach() or Simulation().")

    def claim(self, name: str, *inputs: Node) -> None:
        self.check_open()
        if check_name(name, "step") in self.tables or name in self.retired:
            raise FlowError(f"Two steps are named {name!r}. Give each stateful step its own name.")
        self.tables[name] = None
        self.key(*inputs)

    def key(self, *inputs: Node) -> None:
        for node in inputs:
            for source in node.sources:
                source.keyed = True

    def seal(self) -> Mapping[str, Table]:
        """Check that the description is whole, and return its stateful steps."""
        if not self.sources:
            raise FlowError("The flow reads nothing. Start it with flow.read(TOPIC).")
        if max(len(self.sources), len(self.tables)) > MAX_NAMES:
            raise FlowError(f"A flow can read {MAX_NAMES} topics and have as many stateful steps.")
        tables = {name: table for name, table in self.tables.items() if table}
        for name in self.tables.keys() - tables.keys():
            raise FlowError(
                f"gather({name!r}) is unfinished. Go on with .until(...) and then .lowest(), "
                ".highest(), .first(), .fold(), .collect() or .using()."
            )
        for nodes in self.must_be_read:
            if not any(node.readers for node in nodes):
                raise FlowError(
                    f"Nothing reads {nodes[0].label}, so its records would vanish. "
                    "End it with .to(TOPIC), or with .drop() if that is meant."
                )
        self.sealed = True
        return tables


class Wiring:
    """Sets up each step once for one engine."""

    def __init__(self, turn: Turn, tables: Mapping[str, Table], cells: Mapping[str, int]) -> None:
        self.turn, self._tables, self._cells = turn, tables, cells
        self._steps: dict[str, StatefulStep] = {}
        self._inlets: dict[Node, Inlet] = {}

    def step(self, name: str) -> Any:
        if name not in self._steps:
            self._steps[name] = self._tables[name].build(self, self._cells[name])
        return self._steps[name]

    def inlet(self, node: Node) -> Inlet:
        if node not in self._inlets:
            self._inlets[node] = fan_out([reader(self) for reader in node.readers])
        return self._inlets[node]


def fan_out(inlets: list[Inlet]) -> Inlet:
    if len(inlets) == 1:
        return inlets[0]

    def take(value: object, frozen: bytes | None) -> None:
        for inlet in inlets:
            inlet(value, frozen)

    return take
