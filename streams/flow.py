"""Flows: descriptions of what to do with records. Defining one does no I/O."""

from collections.abc import Callable
from datetime import timedelta
from typing import Any, Literal, Never

from typing_extensions import TypeVar

from ingather.streams.checks import check_function, check_name, check_whole
from ingather.streams.errors import FlowError
from ingather.streams.graph import Graph
from ingather.streams.stream import Stream
from ingather.streams.table import Table
from ingather.streams.topic import Topics

T = TypeVar("T")
S = TypeVar("S")
E = TypeVar("E", default=Never)


class Flow:
    """Its name identifies its state, so a renamed flow starts afresh.

    `partitions` is by default that of the inputs. Changing it later takes a resize.
    """

    def __init__(self, name: str, *, partitions: int | None = None) -> None:
        self.name = check_name(name, "flow")
        self.partitions = None if partitions is None else check_whole(partitions, "partitions", 1)
        self.graph = Graph(name)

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
            raise FlowError(
                f"read() needs a Topic(name, Model, key=...), or A | B, and got {topics!r}."
            )
        if where is not None:
            check_function(where, "where=", "record")
        if start not in ("earliest", "latest"):
            raise FlowError(f'start= is {start!r}. Give "earliest" or "latest".')
        if tombstones not in ("fail", "skip"):
            raise FlowError(f'tombstones= is {tombstones!r}. Give "fail" or "skip".')
        return Stream(self.graph, self.graph.read(topics.topics, where, start, tombstones))

    def table(
        self,
        name: str,
        model: type[S],
        *,
        emits: type[E] | None = None,
        initial: Callable[[], S] | None = None,
        remember: timedelta | None = None,
        upgrade: Callable[[Any], object] | None = None,
    ) -> Table[S, E]:
        """A state for each routing key, which starts as `model()` or `initial()`.

        `emits` is the type of the table's `events`. With `remember`, a key is deleted that long
        after its last event. `upgrade` converts the JSON of a state that the model now rejects.
        """
        return Table(self.graph, name, model, emits, initial, remember, upgrade)

    def retire(self, name: str) -> None:
        """Give up a step or a topic that the flow no longer has.

        A step's state is deleted, open groups included. Records on their way become dead letters.
        """
        graph = self.graph
        graph.check_open()
        if check_name(name, "step") in {*graph.steps, *graph.hops}:
            raise FlowError(f"{name!r} cannot be retired while the flow has a step of that name.")
        graph.retired.add(name)
