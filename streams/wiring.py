"""Builds a flow's steps for one engine, and joins each to those that read it."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ingather.streams.gate import Gate
from ingather.streams.graph import Graph, Named, Node
from ingather.streams.keys import Key
from ingather.streams.rekey import Places, Rekey
from ingather.streams.step import StatefulStep, Step
from ingather.streams.turn import Inlet, Turn
from ingather.tables.layout import NEVER


class Wiring:
    """Sets up each step once for one engine."""

    def __init__(
        self, turn: Turn, graph: Graph, cells: Mapping[str, int], places: Sequence[Places]
    ) -> None:
        self.graph, self._places = graph, places
        self.turn, self.cells, self._named = turn, cells, graph.steps | graph.hops
        # A key's order is kept across a hop, so a later stage's need for order is this one's too.
        self.gates = [
            Gate(turn, stage, [step.timing for step in graph.steps.values() if step.stage >= stage])
            for stage in range(len(turn.state.rooms))
        ]
        self.hops: dict[str, Rekey] = {}
        self._steps: dict[str, Step] = {}
        self._inlets: dict[Node, Inlet] = {}

    def step(self, name: str) -> Any:
        if name not in self._steps:
            build = self._named[name].build
            assert build, "a sealed flow has no unfinished step"
            step = self._steps[name] = build(self)
            if isinstance(step, StatefulStep) and step.reentry:
                self.hop(name, self._same_key, None, self._named[name].stage, step.reentry)
        return self._steps[name]

    def inlet(self, node: Node) -> Inlet:
        if node not in self._inlets:
            self._inlets[node] = fan_out([reader(self) for reader in node.readers])
        return self._inlets[node]

    def hop(
        self, name: str, key: Callable[[Any], Key], source: Node | None, stage: int, emit: Inlet
    ) -> Rekey:
        """The way into a stage, through the route topic."""
        gate = self.gates[stage]
        is_sorted = source and source.maker and source.stage < stage and gate.can_hold
        places = self._places[source.stage] if source and is_sorted else None
        self.hops[name] = Rekey(name, self.turn, key, gate, places, emit)
        return self.hops[name]

    def level(self, step: Named, node: Node, role: str, inlet: Inlet) -> Inlet:
        """An input from an earlier stage takes a hop too, so that it passes this stage's gate."""
        twins = [other for other in step.inputs if other.label == node.label]
        name = f"{step.name} {role} {twins.index(node)}"
        hop = self.hop(name, self._same_key, node, step.stage, inlet)
        return hop.take if node.stage < step.stage and step.timing.slack_ms < NEVER else inlet

    def outlet(self, node: Node) -> Inlet | None:
        """For a side stream, which may have no reader."""
        return self.inlet(node) if node.readers else None

    def _same_key(self, _: object) -> str:
        return self.turn.key


def fan_out(inlets: list[Inlet]) -> Inlet:
    if len(inlets) == 1:
        return inlets[0]

    def take(value: object, frozen: bytes | None) -> None:
        for inlet in inlets:
            inlet(value, frozen)

    return take
