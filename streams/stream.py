"""Streams: the methods that add steps to a flow."""

from collections.abc import Callable, Iterable
from datetime import timedelta
from typing import Any, Generic, TypeVar, overload

from ingather.streams.checks import check_duration, check_function
from ingather.streams.dedup import Dedup
from ingather.streams.errors import FlowError
from ingather.streams.gathering import MAX_MEMBERS, Gathering, OpenedGathering
from ingather.streams.graph import Graph, Node, Reader, Table
from ingather.streams.keys import Key
from ingather.streams.stateless import Drop, Filter, Map, Split, Transform, Write
from ingather.streams.topic import Topic
from ingather.streams.turn import Inlet, Turn

T_co = TypeVar("T_co", covariant=True)
U = TypeVar("U")


class Stream(Generic[T_co]):
    """Values, each under the routing key of the record that it came from.

    A stream can be read by several steps. They get each value in the order they were added.
    """

    def __init__(self, graph: Graph, node: Node) -> None:
        self._graph, self._node = graph, node

    def map(self, function: Callable[[T_co], U]) -> "Stream[U]":
        """Replace each value with what the function returns."""
        return self._transform(Map, "map", function)

    def filter(self, keep: Callable[[T_co], object]) -> "Stream[T_co]":
        """Keep the values for which the function is true, and count the others."""
        return self._transform(Filter, "filter", keep)

    def only(self, kind: type[U]) -> "Stream[U]":
        """Keep the values of one type."""
        return self._transform(Filter, "only", lambda value: isinstance(value, kind))

    def split(self, parts: Callable[[T_co], Iterable[U]]) -> "Stream[U]":
        """Replace each value with its parts. If one part fails, the whole record does."""
        return self._transform(Split, "split", parts)

    def dedup(self, name: str, *, id: Callable[[T_co], Key], remember: timedelta) -> "Stream[T_co]":
        """Drop a value whose id came under the same routing key within `remember`."""
        check_function(id, "id=", "value")
        window_ms = check_duration(remember, "remember")
        self._graph.claim(name, self._node)
        fresh = Node(f"dedup({name!r})")
        self._graph.must_be_read.append((fresh,))
        self._graph.tables[name] = Table(
            "dedup",
            bytes,
            lambda wiring, cell: Dedup(name, wiring.turn, cell, id, window_ms, wiring.inlet(fresh)),
        )
        self._read(lambda wiring: wiring.step(name).take)
        return self._at(fresh)

    @overload
    def gather(
        self,
        name: str,
        *,
        remember: timedelta,
        distinct: Callable[[T_co], Key] | None = None,
        max_members: int = MAX_MEMBERS,
    ) -> Gathering[T_co]: ...

    @overload
    def gather(
        self,
        name: str,
        *,
        remember: timedelta,
        opened_by: "Stream[U]",
        distinct: Callable[[T_co], Key] | None = None,
        max_members: int = MAX_MEMBERS,
        hold_for: timedelta | None = None,
    ) -> OpenedGathering[T_co, U]: ...

    def gather(
        self,
        name: str,
        *,
        remember: timedelta,
        opened_by: "Stream[Any] | None" = None,
        distinct: Callable[[T_co], Key] | None = None,
        max_members: int = MAX_MEMBERS,
        hold_for: timedelta | None = None,
    ) -> Gathering[T_co] | OpenedGathering[T_co, Any]:
        """Group the values by routing key.

        A closed group is remembered for `remember`, and what comes for it meanwhile is late.
        With `opened_by`, a value of that stream opens the group, and members that come before it
        are held for `hold_for` (by default, `remember`). With `distinct`, only the first member
        from each sender counts. A group stores up to `max_members`.
        """
        kind = Gathering if opened_by is None else OpenedGathering
        return kind(self, name, remember, opened_by, distinct, max_members, hold_for)

    def to(self: "Stream[U]", topic: Topic[U]) -> None:
        """Write each value to a topic, under that topic's key."""
        if not isinstance(topic, Topic):
            raise FlowError(f"to() needs one Topic(name, Model, key=...), and got {topic!r}.")
        self._read(lambda wiring: Write(wiring.turn, topic).take)
        self._graph.outputs.add(topic.name)

    def drop(self) -> None:
        """Count the values and let them go."""
        self._read(lambda wiring: Drop(self._node.label, wiring.turn).take)
        self._node.drops += 1

    def _read(self, reader: Reader) -> None:
        self._graph.check_open()
        self._node.readers.append(reader)

    def _at(self, node: Node) -> "Stream[Any]":
        return Stream(self._graph, node)

    def _transform(self, step: type[Transform], verb: str, function: Any) -> "Stream[Any]":
        check_function(function, f"{verb}()", "value")
        parent = self._node
        label = f"{parent.label}.{verb}()"

        def build(turn: Turn, emit: Inlet) -> Inlet:
            return step(label, turn, function, emit).take

        node = Node(label, parent.sources, lambda turn, emit: parent.path(turn, build(turn, emit)))
        self._read(lambda wiring: build(wiring.turn, wiring.inlet(node)))
        self._graph.must_be_read.append((node,))
        return self._at(node)
