"""The three questions of an aggregator, asked in turn: `gather`, `until`, and an algorithm."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import datetime, timedelta
from operator import attrgetter
from typing import TYPE_CHECKING, Any, Generic, Protocol, TypeVar

from ingather.streams.aggregator import Aggregator, Outlets, Rules
from ingather.streams.checks import accepts, check_duration, check_function, check_whole
from ingather.streams.completeness import Completeness
from ingather.streams.errors import FlowError
from ingather.streams.gate import Timing
from ingather.streams.graph import Named, Node
from ingather.streams.group import Group
from ingather.streams.keys import Key
from ingather.streams.outcomes import Incomplete, Late, Result
from ingather.streams.reducers import Aggregate, Best, Collect, First, Fold, Reducer, Using
from ingather.streams.wiring import Wiring, fan_out

if TYPE_CHECKING:
    from ingather.streams.stream import Stream

T = TypeVar("T", covariant=True)  # a member
O = TypeVar("O", covariant=True)  # noqa: E741 (an opener, or None)
L = TypeVar("L", covariant=True)  # what can be late: a member or an opener
R = TypeVar("R")
R_co = TypeVar("R_co", covariant=True)

MAX_MEMBERS = 100_000
_ALGORITHMS = ".lowest(), .highest(), .first(), .fold(), .collect() or .using()"


class Comparable(Protocol):
    def __lt__(self, other: Any, /) -> bool: ...


@dataclass(frozen=True)
class Gathered(Generic[R_co, T, O, L]):
    """An aggregator's streams. The last two go to the dead-letter topic unless they are read."""

    values: Stream[R_co]
    results: Stream[Result[R_co, O]]
    incomplete: Stream[Incomplete[T, O]]
    late: Stream[Late[L]]

    if not TYPE_CHECKING:

        def __getattr__(self, name):
            raise AttributeError(
                f"An aggregator has no {name!r}. Pick one of its streams first: .values, .results, "
                ".incomplete or .late."
            )


class _Unfinished:
    """Says what comes next to whoever uses half an aggregator as a stream."""

    _next: str

    if not TYPE_CHECKING:

        def __getattr__(self, name):
            raise AttributeError(f"This aggregator has no {name!r} yet. Go on with {self._next}.")


class _Correlation(_Unfinished):
    """The arguments of `gather`."""

    _next = f".until(...) and then {_ALGORITHMS}"

    def __init__(
        self,
        members: Stream[Any],
        name: str,
        remember: timedelta,
        opened_by: Stream[Any] | None,
        distinct: Callable[[Any], Key] | None,
        max_members: int,
        hold_for: timedelta | None,
    ) -> None:
        self._members, self._name, self._opened_by = members, name, opened_by
        self._remember, self._remember_ms = remember, check_duration(remember, "remember")
        self._hold_ms = check_duration(remember if hold_for is None else hold_for, "hold_for")
        self._distinct, self._max_members = distinct, max_members
        if distinct is not None:
            check_function(distinct, "distinct=", "member")
        if hold_for is not None and opened_by is None:
            raise FlowError("hold_for= is how long members wait for an opener. Add opened_by=.")
        check_whole(max_members, "max_members", 1)
        self._check_stream(opened_by, "opened_by")
        self._step = members._graph.add(Named(name, "gather", Group | int))
        self._step.unfinished = f"gather({name!r}) is unfinished. Go on with {self._next}."

    def _check_stream(self, stream: Stream[Any] | None, argument: str) -> None:
        if stream is not None and getattr(stream, "_graph", None) is not self._members._graph:
            raise FlowError(f"{argument}= needs a stream of this flow, such as flow.read(TOPIC).")

    def _until(
        self,
        signal: Stream[Any] | None = None,
        signal_all: Stream[Any] | None = None,
        **conditions: Any,
    ) -> Until[Any, Any, Any]:
        until = Completeness(has_opener=self._opened_by is not None, **conditions)
        self._check_stream(signal, "signal")
        self._check_stream(signal_all, "signal_all")
        if until.expect and self._distinct is None:
            raise FlowError(
                "expect= names senders, so gather() needs distinct= to tell a member's sender."
            )
        if signal_all is not None and not signal_all._node.sources:
            raise FlowError(
                "Every partition reads signal_all= for itself, so it cannot come from a named "
                "step. Pass flow.read(TOPIC), with filter() or map() if need be."
            )
        return Until(self, until, signal, signal_all)

    def _using(self, aggregate: Callable[..., Any], give_up_after: timedelta | None) -> Any:
        limit = self._remember if give_up_after is None else give_up_after
        return self._until(give_up_after=limit).using(aggregate)


class Gathering(_Correlation, Generic[T]):
    """Groups that start with their first member."""

    def until(
        self,
        *,
        count: int | Callable[[T], int] | None = None,
        expect: Iterable[Key] | Callable[[T], Iterable[Key]] | None = None,
        timeout: timedelta | Callable[[T], timedelta] | None = None,
        idle: timedelta | Callable[[T], timedelta] | None = None,
        at: datetime | Callable[[T], datetime] | None = None,
        match: Callable[[T], object] | None = None,
        signal: Stream[object] | None = None,
        signal_all: Stream[object] | None = None,
        give_up_after: timedelta | Callable[[T], timedelta] | None = None,
        give_up_if: Callable[[T], object] | None = None,
    ) -> Until[T, None, T]:
        """Say when a group closes. The first condition met wins, and one must be a limit in time.

        Counts, senders and times can be functions of the first member.
        """
        return self._until(**_arguments(locals()))

    def using(
        self, aggregate: Callable[[], Aggregate[T, R]], *, give_up_after: timedelta | None = None
    ) -> Gathered[R, T, None, T]:
        """Let a class decide. A group gives up after `remember`, unless told otherwise."""
        gathered: Gathered[R, T, None, T] = self._using(aggregate, give_up_after)
        return gathered


class OpenedGathering(_Correlation, Generic[T, O]):
    """Groups that a control message opens."""

    def until(
        self,
        *,
        count: int | Callable[[O], int] | None = None,
        expect: Iterable[Key] | Callable[[O], Iterable[Key]] | None = None,
        timeout: timedelta | Callable[[O], timedelta] | None = None,
        idle: timedelta | Callable[[O], timedelta] | None = None,
        at: datetime | Callable[[O], datetime] | None = None,
        match: Callable[[T, O], object] | None = None,
        signal: Stream[object] | None = None,
        signal_all: Stream[object] | None = None,
        give_up_after: timedelta | Callable[[O], timedelta] | None = None,
        give_up_if: Callable[[T, O], object] | None = None,
    ) -> Until[T, O, T | O]:
        """Say when a group closes. The first condition met wins, and one must be a limit in time.

        Counts, senders and times can be functions of the opener.
        """
        return self._until(**_arguments(locals()))

    def using(
        self,
        aggregate: Callable[[], Aggregate[T, R]] | Callable[[O], Aggregate[T, R]],
        *,
        give_up_after: timedelta | None = None,
    ) -> Gathered[R, T, O, T | O]:
        """Let a class decide. A group gives up after `remember`, unless told otherwise."""
        gathered: Gathered[R, T, O, T | O] = self._using(aggregate, give_up_after)
        return gathered


def _arguments(given: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in given.items() if name != "self"}


class Until(_Unfinished, Generic[T, O, L]):
    """An aggregator that lacks only its algorithm."""

    _next = _ALGORITHMS

    def __init__(
        self,
        correlation: _Correlation,
        until: Completeness,
        signal: Stream[Any] | None,
        signal_all: Stream[Any] | None,
    ) -> None:
        self._correlation, self._until = correlation, until
        self._signal, self._signal_all = signal, signal_all

    def lowest(self, score: Callable[[T], Comparable]) -> Gathered[T, T, O, L]:
        """The member with the lowest score. A tie keeps the earlier one."""
        check_function(score, "lowest()", "member")
        return self._finish(Best("lowest", score))

    def highest(self, score: Callable[[T], Comparable]) -> Gathered[T, T, O, L]:
        """The member with the highest score. A tie keeps the earlier one."""
        check_function(score, "highest()", "member")
        return self._finish(Best("highest", score))

    def first(self) -> Gathered[T, T, O, L]:
        """The first member."""
        return self._finish(First())

    def fold(self, initial: R, function: Callable[[R, T], R]) -> Gathered[R, T, O, L]:
        """A total. Each group starts from its own copy of `initial`."""
        check_function(function, "fold()", "total", "member")
        return self._finish(Fold(initial, function))

    def collect(self) -> Gathered[list[T], T, O, L]:
        """All members, in the order they came."""
        return self._finish(Collect())

    def using(
        self, aggregate: Callable[[], Aggregate[T, R]] | Callable[[O], Aggregate[T, R]]
    ) -> Gathered[R, T, O, L]:
        """What a class with `add`, `is_complete` and `result` makes of the members."""
        create: Callable[..., Any] = aggregate
        if isinstance(create, type):
            for method in ("add", "is_complete", "result"):
                if not hasattr(create, method):
                    raise FlowError(f"using() needs {create.__name__} to have {method}().")
        if self._correlation._opened_by is not None and not accepts(create, 0):
            check_function(create, "using()", "opener")
            return self._finish(Using(create))
        check_function(create, "using()")
        return self._finish(Using(lambda _: create()))

    def _finish(self, reducer: Reducer) -> Gathered[Any, Any, Any, Any]:
        given, signal, signal_all = self._correlation, self._signal, self._signal_all
        name, members, opened_by = given._name, given._members, given._opened_by
        graph, step = members._graph, given._step
        if not step.unfinished:
            raise FlowError(f"gather({name!r}) has its algorithm. Gather again under another name.")
        values, results, incomplete, _ = nodes = [
            Node(f"{name}.{x}", step) for x in Outlets._fields
        ]

        def build(wiring: Wiring) -> Aggregator:
            rules = Rules(
                has_opener=opened_by is not None,
                distinct=given._distinct,
                remember_ms=given._remember_ms,
                hold_ms=given._hold_ms,
                max_members=given._max_members,
                until=self._until,
                reducer=reducer,
                heeds_all=signal_all is not None,
                reports_incomplete=not 0 < incomplete.drops == len(incomplete.readers),
            )
            outlets = Outlets(*map(wiring.outlet, nodes))
            return Aggregator(name, wiring.turn, wiring.cells[name], rules, outlets)

        # Open groups lack what these need, so adding one later is a change of kind.
        traits = {
            "opened_by": opened_by,
            "distinct": given._distinct,
            "computed expect": self._until.needs_opener and opened_by is None,
            "signal_all": signal_all,
        }
        kind = ", ".join([f"gather, {reducer.kind}", *(trait for trait in traits if traits[trait])])
        step.kind, step.build, step.unfinished = kind, build, None
        shortest_ms = min(self._until.shortest_ms, given._remember_ms, given._hold_ms)
        step.timing = Timing(shortest_ms, bool(self._until.answers_by_time or signal or signal_all))
        graph.must_be_read.append((values, results))
        # If one stream is several of these, a value opens its group, then joins it, then ends it.
        for role, stream in {"opener": opened_by, "member": members, "signal": signal}.items():
            if stream is not None:
                stream._feed(step, role, attrgetter(f"take_{role}"))
        if signal_all is not None:
            signal_all._read(lambda _: fan_out([]))
            for source in signal_all._node.sources:
                source.signals.append((name, signal_all._node.path))
        return Gathered(*map(members._at, nodes))
