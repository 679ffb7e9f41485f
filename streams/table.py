"""Tables: a state for each routing key, kept up to date by events."""

from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any, Generic, TypeAlias, TypeVar, overload

from ingather.streams.checks import check_duration, check_function
from ingather.streams.codec import JsonCodec
from ingather.streams.command import Command
from ingather.streams.desk import Desk, Parked, Service
from ingather.streams.errors import FlowError
from ingather.streams.gate import Timing
from ingather.streams.graph import Graph, Named, Node
from ingather.streams.projection import Delete, Handler, Projection, Schema
from ingather.streams.stream import Resequenced, Stream
from ingather.tables.layout import NEVER

S = TypeVar("S")  # the state
E = TypeVar("E")  # an event that handlers emit
T = TypeVar("T")  # an event that handlers take
Q = TypeVar("Q")  # a request
A = TypeVar("A")  # an acceptance
R = TypeVar("R")  # a rejection

Change: TypeAlias = S | Delete | tuple[S | Delete, Sequence[E]]
Decorator: TypeAlias = Callable[[Callable[[S, T], Change[S, E]]], Callable[[S, T], Change[S, E]]]
Decide: TypeAlias = Callable[[S, Q], tuple[S | Delete, A] | tuple[S | Delete, A, Sequence[E]] | R]


class Table(Generic[S, E]):
    def __init__(
        self,
        graph: Graph,
        name: str,
        model: type[S],
        emits: object,
        initial: Callable[[], S] | None,
        remember: timedelta | None,
        upgrade: Callable[[Any], object] | None,
    ) -> None:
        self.name, self._graph = name, graph
        remember_ms = None if remember is None else check_duration(remember, "remember")
        schema = Schema(model, JsonCodec(model), initial or model, remember_ms, upgrade)
        if upgrade is not None:
            check_function(upgrade, "upgrade=", "old")
        if initial is not None:
            check_function(initial, "initial=")
        try:
            schema.initial()
        except Exception as error:
            raise FlowError(
                f"A key's first event starts from {model.__name__}(), which fails. Give its fields "
                "defaults, or pass initial=lambda: ..."
            ) from error
        self._step = graph.add(Named(name, "table", bytes))
        self._step.timing = Timing(remember_ms or NEVER)
        self._step.unfinished = (
            f"The table {name!r} has no handler. Add one with @table.on(stream)."
        )
        events = Node(f"{name}.events", self._step)
        self._step.build = lambda wiring: Projection(
            name, wiring.turn, wiring.cells[name], schema, wiring.outlet(events)
        )
        if emits is not None:
            graph.must_be_read.append((events,))
        self.events: Stream[E] = Stream(graph, events)
        """What handlers return beside the state."""
        self._handlers: dict[Node, dict[type, Handler]] = {}

    @overload
    def on(self, stream: Stream[T]) -> Decorator[S, T, E]: ...
    @overload
    def on(self, stream: Stream[object], kind: type[T]) -> Decorator[S, T, E]: ...

    def on(self, stream: Stream[Any], kind: type = object) -> Decorator[S, Any, E]:
        """Add a handler for a stream's events, or for those of one type.

        It takes the key's state and an event. It returns the new state or DELETE, and to emit
        events, a pair of that and a list.
        """
        if not isinstance(stream, Stream) or stream._graph is not self._graph:
            raise FlowError("on() needs a stream of this flow, such as flow.read(TOPIC).")
        if not isinstance(kind, type):
            raise FlowError(f"on() takes one class after the stream, and got {kind!r}.")

        def register(handler: Handler) -> Handler:
            check_function(handler, "A handler", "state", "event")
            self._graph.check_open()
            handlers = self._handlers.setdefault(stream._node, {})
            if kind in handlers:
                raise FlowError(f"{self.name} has two handlers for {kind.__name__} on one stream.")
            if not handlers:
                stream._feed(self._step, stream._node.label, lambda table: table.inlet(handlers))
            handlers[kind], self._step.unfinished = handler, None
            return handler

        return register

    def handles(
        self,
        command: Command[Q, A, R],
        *,
        remember: timedelta,
        wait_for: Resequenced[Any] | None = None,
    ) -> Callable[[Decide[S, Q, A, E, R]], Decide[S, Q, A, E, R]]:
        """Add the handler of a command. It takes the key's state and the request.

        It returns a rejection, or the new state and an acceptance, and then a list of events if it
        emits any. The answer is stored under the request's id for `remember`. With `wait_for`, a
        request waits while its key has a known gap in that stream.
        """
        graph, remember_ms = self._graph, check_duration(remember, "remember")
        if not isinstance(command, Command):
            raise FlowError(f"handles() needs a Command, and got {command!r}.")
        if wait_for is not None and not (
            isinstance(wait_for, Resequenced) and wait_for._graph is graph
        ):
            raise FlowError("wait_for= needs what resequence() returned, in this flow.")
        order = wait_for._node.maker if wait_for else None

        def register(handler: Decide[S, Q, A, E, R]) -> Decide[S, Q, A, E, R]:
            check_function(handler, "A command handler", "state", "request")
            if command.topic.name in graph.sources:
                raise FlowError(f"The command {command.name} has two handlers.")
            step = graph.add(Named(f"{self.name}.{command.name}", "command", Parked))
            step.build = lambda wiring: Desk(
                step.name,
                wiring.turn,
                wiring.cells[step.name],
                step.stage,
                Service(command, handler, remember_ms),
                wiring.step(self.name),
                wiring.step(order.name) if order else None,
            )
            requests = graph.read([command.requests])
            requests.readers.append(lambda wiring: wiring.step(step.name).take)
            step.inputs.append(requests)
            self._step.inputs.append(Node(step.name, step))
            self._step.unfinished = None
            graph.provided.add(command.topic.name)
            graph.write(Node(step.name, step), command.replies)
            return handler

        return register
