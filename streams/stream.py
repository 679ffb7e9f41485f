"""Streams: the methods that add steps to a flow."""

from collections.abc import Callable, Iterable
from datetime import timedelta
from typing import TYPE_CHECKING, Any, Generic, Literal, TypeVar, overload

from ingather.streams.caller import Call, Caller
from ingather.streams.checks import check_duration, check_function, check_whole
from ingather.streams.command import Command
from ingather.streams.dedup import Dedup
from ingather.streams.errors import FlowError, RecordError
from ingather.streams.gate import Timing
from ingather.streams.gathering import MAX_MEMBERS, Gathered, Gathering, OpenedGathering
from ingather.streams.graph import Graph, Named, Node, Reader
from ingather.streams.keys import Key, as_text
from ingather.streams.numbering import Numbering
from ingather.streams.outcomes import Answer, Gap, Part, Unanswered
from ingather.streams.reducers import Rejoin
from ingather.streams.resequencer import Order, Resequencer, Sequence
from ingather.streams.stateless import Drop, Filter, Map, Split, Transform, Write, list_parts
from ingather.streams.topic import Topic
from ingather.streams.turn import Inlet, Turn

T_co = TypeVar("T_co", covariant=True)
R_co = TypeVar("R_co", covariant=True)
U = TypeVar("U")
Q = TypeVar("Q")  # a request
A = TypeVar("A")  # an acceptance
R = TypeVar("R")  # a rejection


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

    @overload
    def split(self, parts: Callable[[T_co], Iterable[U]]) -> "Stream[U]": ...
    @overload
    def split(
        self, parts: Callable[[T_co], Iterable[U]], *, id: Callable[[T_co], Key]
    ) -> "Parts[T_co, U]": ...

    def split(
        self, parts: Callable[[T_co], Iterable[U]], *, id: Callable[[T_co], Key] | None = None
    ) -> "Stream[Any]":
        """Replace each value with its parts. If one part fails, the whole record does.

        With the parent's `id`, each comes as a Part that knows its place, and can be rejoined.
        """
        if id is None:
            return self._transform(Split, "split", parts)
        check_function(parts, "split()", "value")
        check_function(id, "id=", "value")
        return Parts(self, lambda parent: list_parts(parts(parent)), id)

    def call(
        self,
        command: Command[Q, A, R],
        *,
        id: Callable[[T_co], Key],
        timeout: timedelta,
        request: Callable[[T_co], Q] | None = None,
        name: str | None = None,
    ) -> "Answers[T_co, A | R]":
        """Send a command for each value: the value itself, or what `request` makes of it.

        Each answer comes back under the value's routing key. The command expires after `timeout`.
        """
        if not isinstance(command, Command):
            raise FlowError(f"call() needs a Command, and got {command!r}.")
        ask: Callable[[Any], Any] = request or (lambda value: value)
        check_function(id, "id=", "value")
        check_function(ask, "request=", "value")
        call, graph = Call(command, id, ask, check_duration(timeout, "timeout")), self._graph
        step, answers = self._then(Named(name or f"call-{command.name}", "call", int))
        unanswered = Node(f"{step.name}.unanswered", step)
        step.build = lambda wiring: Caller(
            step.name,
            wiring.turn,
            wiring.cells[step.name],
            step.stage,
            call,
            wiring.inlet(answers),
            wiring.outlet(unanswered),
        )
        replies = graph.read([command.replies], graph.is_addressed_here)
        replies.readers.append(lambda wiring: wiring.step(step.name).take_reply)
        step.inputs.append(replies)
        graph.provided.add(command.replies.name)
        graph.write(answers, command.topic)
        return Answers(graph, answers, self._at(unanswered))

    def dedup(self, name: str, *, id: Callable[[T_co], Key], remember: timedelta) -> "Stream[T_co]":
        """Drop a value whose id came under the same routing key within `remember`."""
        check_function(id, "id=", "value")
        window_ms = check_duration(remember, "remember")
        step, fresh = self._then(Named(name, "dedup", bytes, timing=Timing(window_ms)))
        step.build = lambda wiring: Dedup(
            name, wiring.turn, wiring.cells[name], step.stage, id, window_ms, wiring.inlet(fresh)
        )
        return self._at(fresh)

    def key_by(self, name: str, key: Callable[[T_co], Key]) -> "Stream[T_co]":
        """Give each value a new routing key, and so send it to that key's owner."""
        check_function(key, "key_by()", "value")
        step, rekeyed = self._then(Named(name, "key_by"), is_hop=True)
        step.build = lambda wiring: wiring.hop(
            name, key, self._node, step.stage, wiring.inlet(rekeyed)
        )
        return self._at(rekeyed)

    def resequence(
        self,
        name: str,
        *,
        number: Callable[[T_co], int],
        gap_timeout: timedelta,
        remember: timedelta,
        first: int | None = 1,
        max_buffer: int = 100_000,
        on_gap: Literal["wait", "skip"] = "wait",
    ) -> "Resequenced[T_co]":
        """Put each key's events in the order of their numbers, and drop repeats.

        Numbers count up by one from `first`, or if that is None, from the first that comes. A gap
        that lasts `gap_timeout` is reported. A key that is quiet for `remember` is forgotten.
        """
        check_function(number, "number=", "event")
        if on_gap not in ("wait", "skip"):
            raise FlowError(f'on_gap= is {on_gap!r}. Give "wait" or "skip".')
        order = Order(
            number,
            None if first is None else check_whole(first, "first", 0),
            check_duration(gap_timeout, "gap_timeout"),
            check_duration(remember, "remember"),
            check_whole(max_buffer, "max_buffer", 1),
            skips=on_gap == "skip",
        )
        if remember <= gap_timeout:
            raise FlowError("remember= must be longer than gap_timeout=, or no gap is reported.")
        timing = Timing(order.gap_timeout_ms, order.skips)
        step, ordered = self._then(Named(name, "resequence", Sequence, timing=timing))
        gaps = Node(f"{name}.gaps", step)
        step.build = lambda wiring: Resequencer(
            name, wiring.turn, wiring.cells[name], order, wiring.inlet(ordered), wiring.outlet(gaps)
        )
        return Resequenced(self._graph, ordered, self._at(gaps))

    def numbered(self, name: str, into: Callable[[T_co, int], U], *, first: int = 1) -> "Stream[U]":
        """Replace each value with what `into` makes of it and its routing key's next number."""
        check_function(into, "numbered()", "value", "number")
        check_whole(first, "first", 0)
        step, numbered = self._then(Named(name, "numbered", int))
        step.build = lambda wiring: Numbering(
            name, wiring.turn, wiring.cells[name], into, first, wiring.inlet(numbered)
        )
        return self._at(numbered)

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
        self._graph.write(self._node, topic)

    def drop(self) -> None:
        """Count the values and let them go."""
        self._read(lambda wiring: Drop(self._node.label, wiring.turn).take)
        self._node.drops += 1

    if not TYPE_CHECKING:

        def rejoin(self, *args, **kwargs):
            raise FlowError("Call rejoin() on the very stream that split(parts, id=...) returned.")

    def _read(self, reader: Reader) -> None:
        self._graph.check_open()
        self._node.readers.append(reader)

    def _feed(self, step: Named, role: str, inlet: Callable[[Any], Inlet]) -> None:
        """Make this stream one of several inputs of a step."""
        node = self._node
        step.inputs.append(node)
        self._read(lambda wiring: wiring.level(step, node, role, inlet(wiring.step(step.name))))

    def _then(self, step: Named, *, is_hop: bool = False) -> tuple[Named, Node]:
        """Add a named step that reads this stream alone, and return it with the stream it makes."""
        self._graph.add(step, is_hop=is_hop).inputs.append(self._node)
        self._read(lambda wiring: wiring.step(step.name).take)
        node = Node(f"{step.kind}({step.name!r})", step)
        self._graph.must_be_read.append((node,))
        return step, node

    def _at(self, node: Node) -> "Stream[Any]":
        return Stream(self._graph, node)

    def _transform(self, step: type[Transform], verb: str, function: Any) -> "Stream[Any]":
        check_function(function, f"{verb}()", "value")
        parent = self._node
        label = f"{parent.label}.{verb}()"

        def build(turn: Turn, emit: Inlet) -> Inlet:
            return step(label, turn, function, emit).take

        node = Node(
            label,
            parent.maker,
            parent.sources,
            lambda turn, emit: parent.path(turn, build(turn, emit)),
        )
        self._read(lambda wiring: build(wiring.turn, wiring.inlet(node)))
        self._graph.must_be_read.append((node,))
        return self._at(node)


class Resequenced(Stream[T_co]):
    def __init__(self, graph: Graph, node: Node, gaps: Stream[Gap]) -> None:
        super().__init__(graph, node)
        self.gaps = gaps
        """Goes to the dead-letter topic unless it is read."""


class Answers(Stream[Answer[T_co, R_co]]):
    def __init__(self, graph: Graph, node: Node, unanswered: Stream[Unanswered[T_co]]) -> None:
        super().__init__(graph, node)
        self.unanswered = unanswered
        """Goes to the dead-letter topic unless it is read."""


class Parts(Stream[Part[R_co]], Generic[T_co, R_co]):
    """The parts of parents of the first type."""

    def __init__(
        self, parents: Stream[Any], parts: Callable[[Any], list[Any]], id: Callable[[Any], Key]
    ) -> None:
        def placed(parent: object) -> list[Part[Any]]:
            values, name = parts(parent), as_text(id(parent), "id")
            return [
                Part(value=value, parent=name, index=index, total=len(values))
                for index, value in enumerate(values)
            ]

        super().__init__(parents._graph, parents.split(placed)._node)
        self._parents, self._parts, self._id = parents, parts, id
        self._splitter = parents._node.readers[-1]

    def rejoin(
        self, name: str, done: Stream[Part[U]], *, give_up_after: timedelta, remember: timedelta
    ) -> Gathered[list[U], Part[U], T_co, Part[U] | T_co]:
        """Gather what became of each parent's parts into a list, in their first order.

        The parent opens the group, under its id as the routing key. One with no parts gets [].
        """
        parents = self._parents.key_by(f"{name}.parents", self._id)
        readers = self._parents._node.readers
        # Just ahead of the split, as a part that came before its parent would have to be held.
        readers.insert(readers.index(self._splitter), readers.pop())
        group = done.key_by(f"{name}.parts", _parent_of).gather(
            name, opened_by=parents, distinct=lambda part: part.index, remember=remember
        )
        until = group.until(
            expect=lambda parent: range(len(self._parts(parent))), give_up_after=give_up_after
        )
        return until._finish(Rejoin())


def _parent_of(part: object) -> str:
    if not isinstance(part, Part):
        raise RecordError(
            f"rejoin() got a {type(part).__name__}, which does not know its parent. Return "
            "part.holding(value) in place of the value."
        )
    return part.parent
