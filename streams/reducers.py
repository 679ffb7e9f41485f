"""The algorithms that make one answer of a group's members.

Each is given a memo: what it returned for this group last time, or None if that has been lost.
It must be able to rebuild the memo from the group.
"""

import operator
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, Protocol, TypeVar

from ingather.streams.errors import FlowError, RecordError
from ingather.streams.freezer import freeze
from ingather.streams.group import Group
from ingather.streams.roster import Roster
from ingather.tables import values

T_contra = TypeVar("T_contra", contravariant=True)
R_co = TypeVar("R_co", covariant=True)

_MAX_UNFOLDED_BYTES = 64 << 10
_SMALL_TOTAL_BYTES = 64


class Aggregate(Protocol[T_contra, R_co]):
    """A user's own algorithm. One instance serves one group."""

    def add(self, member: T_contra, /) -> object: ...
    def is_complete(self) -> bool: ...
    def result(self) -> R_co: ...


class Reducer(ABC):
    kind: str
    needs_members = False
    answers_when_empty = True
    answers_with_value = False
    """The group's `value` is the frozen form of its answer."""
    is_complete: Callable[[Any], bool] | None = None

    @abstractmethod
    def add(self, roster: Roster, group: Group, memo: Any, value: Any, frozen: bytes | None) -> Any:
        """Take a member that the group does not hold yet, and return the new memo."""

    @abstractmethod
    def result(self, roster: Roster, group: Group, memo: Any) -> Any: ...


class First(Reducer):
    kind = "first"
    answers_when_empty, answers_with_value = False, True

    def add(self, roster: Roster, group: Group, memo: Any, value: Any, frozen: bytes | None) -> Any:
        if group.value is None:
            group.value = freeze(value, frozen)

    def result(self, roster: Roster, group: Group, memo: Any) -> Any:
        assert group.value is not None
        return roster.freezer.thaw(group.value)


class Best(First):
    """Keeps the first member until a strictly better one comes. The memo is its score."""

    def __init__(self, kind: str, score: Callable[[Any], Any]) -> None:
        self.kind, self._score = kind, score
        self._beats = operator.lt if kind == "lowest" else operator.gt

    def add(self, roster: Roster, group: Group, memo: Any, value: Any, frozen: bytes | None) -> Any:
        score_of, beats = self._score, self._beats
        score = score_of(value)
        if score is None or score != score:  # as the first member, either could never be beaten
            raise RecordError(f"{self.kind}() cannot rank a member whose score is {score}")
        if group.value is not None:
            if memo is None:
                memo = score_of(roster.freezer.thaw(group.value))
            if not beats(score, memo):
                return memo
        group.value = freeze(value, frozen)
        return score


class Fold(Reducer):
    """The memo is the total, in a list of one.

    Storing a large total anew for each member would be quadratic. So the members since it was
    last stored are kept beside it, until they weigh as much as it does.
    """

    kind = "fold"

    def __init__(self, initial: object, function: Callable[[Any, Any], Any]) -> None:
        self._function = function
        if isinstance(initial, type):
            raise FlowError(
                f"fold() starts from a value. Write {initial.__name__}(), not the class."
            )
        try:
            self._initial = values.dump(initial)
        except Exception as error:
            raise FlowError(f"fold() takes the starting value first. {error}") from error

    def add(self, roster: Roster, group: Group, memo: Any, value: Any, frozen: bytes | None) -> Any:
        total = self.result(roster, group, memo)
        room_bytes = min(len(group.value or b""), _MAX_UNFOLDED_BYTES)
        if room_bytes > _SMALL_TOTAL_BYTES:
            group.unfolded += (freeze(value, frozen),)
            room_bytes -= sum(map(len, group.unfolded))
        had_total, total = total is not None, self._function(total, value)
        if had_total and total is None:
            raise RecordError("fold()'s function returned None; it must return the new total")
        if room_bytes <= _SMALL_TOTAL_BYTES:
            group.value, group.unfolded = freeze(total), ()
        return [total]

    def result(self, roster: Roster, group: Group, memo: Any) -> Any:
        if memo is not None:
            return memo[0]
        thaw = roster.freezer.thaw
        total = values.load(self._initial) if group.value is None else thaw(group.value)
        for member in group.unfolded:
            total = self._function(total, thaw(member))
        return total


class Collect(Reducer):
    kind = "collect"
    needs_members = True

    def add(self, roster: Roster, group: Group, memo: Any, value: Any, frozen: bytes | None) -> Any:
        return None

    def result(self, roster: Roster, group: Group, memo: Any) -> Any:
        return roster.members(group)


class Rejoin(Collect):
    kind = "rejoin"

    def result(self, roster: Roster, group: Group, memo: Any) -> Any:
        return [part.value for part in sorted(roster.members(group), key=lambda part: part.index)]


class Using(Reducer):
    """The memo is the user's object. It is never stored: a new one is given the members again."""

    kind = "using"
    needs_members = True

    def __init__(self, create: Callable[[Any], Aggregate[Any, Any]]) -> None:
        self._create = create
        self.is_complete = operator.methodcaller("is_complete")

    def add(self, roster: Roster, group: Group, memo: Any, value: Any, frozen: bytes | None) -> Any:
        aggregate = self._revive(roster, group, memo)
        aggregate.add(value)
        return aggregate

    def result(self, roster: Roster, group: Group, memo: Any) -> Any:
        return self._revive(roster, group, memo).result()

    def _revive(self, roster: Roster, group: Group, memo: Any) -> Any:
        if memo is None:
            memo = self._create(roster.opener(group))
            for member in roster.members(group):
                memo.add(member)
        return memo
