"""The conditions that close a group, checked once when the flow is defined."""

from collections.abc import Callable, Iterable
from datetime import UTC, datetime, timedelta
from typing import Any

from ingather.streams.checks import (
    MILLISECOND,
    accepts,
    check_duration,
    check_function,
    check_whole,
)
from ingather.streams.errors import FlowError
from ingather.streams.group import Group
from ingather.streams.keys import as_text
from ingather.streams.outcomes import Reason
from ingather.tables.layout import NEVER

EPOCH = datetime.fromtimestamp(0, UTC)

Computed = Callable[[Any], Any]
"""A function of the opener. In a group that starts by itself, of the first member."""
Test = Callable[[Any, Any], object]
"""A function of a member and the opener."""


class Completeness:
    def __init__(
        self,
        *,
        has_opener: bool,
        count: object = None,
        expect: object = None,
        timeout: object = None,
        idle: object = None,
        at: object = None,
        give_up_after: object = None,
        match: Callable[..., object] | None = None,
        give_up_if: Callable[..., object] | None = None,
    ) -> None:
        self._count = _computed(count, "count", lambda count, name: check_whole(count, name, 0))
        self.expect = _computed(expect, "expect", _check_senders)
        self._idle = _computed(idle, "idle", check_duration)
        self._at = _computed(at, "at", _check_moment)
        self._timeout = _computed(timeout, "timeout", check_duration)
        self._give_up_after = _computed(give_up_after, "give_up_after", check_duration)
        self.match = _test(match, "match", has_opener)
        self.give_up_if = _test(give_up_if, "give_up_if", has_opener)
        self.can_give_up = bool(self._give_up_after or self.give_up_if)
        fixed = [limit for limit in (timeout, idle, give_up_after) if isinstance(limit, timedelta)]
        self.shortest_ms = min(fixed) // MILLISECOND if fixed else NEVER
        self.answers_by_time = bool(
            self._timeout or self._idle or self._at or callable(give_up_after)
        )
        self.needs_opener = has_opener or callable(expect)
        if not (self._timeout or self._idle or self._at or self._give_up_after):
            raise FlowError(
                "until() needs a limit in time, or a group could stay open for ever. Add "
                "give_up_after= if running out of time is an error, else timeout=, idle= or at=."
            )
        if count == 0:
            raise FlowError("count=0 would close every group before its first member.")

    def apply(self, group: Group, opener: object, start_ms: int) -> None:
        """Set an opening group's target and deadlines. In a tie, an answer beats giving up."""
        if self._count:
            group.target = self._count(opener)
        if self._at:
            group.limit(self._at(opener), "at")
        if self._timeout:
            group.limit(start_ms + self._timeout(opener), "timeout")
        if self._give_up_after:
            group.limit(start_ms + self._give_up_after(opener), "give_up_after")
        group.due_ms = group.limit_ms
        if self._idle:
            group.idle_ms = self._idle(opener)
            group.due_ms = min(group.limit_ms, start_ms + group.idle_ms)


def _computed(given: object, name: Reason, check: Callable[[Any, str], Any]) -> Computed | None:
    if given is None:
        return None
    if callable(given) and not isinstance(given, Iterable):  # an Enum class is both
        check_function(given, f"{name}=", "opener")
        return lambda opener: check(given(opener), name)
    fixed = check(given, name)
    return lambda _: fixed


def _test(given: Callable[..., object] | None, name: Reason, has_opener: bool) -> Test | None:
    if given is None:
        return None
    if has_opener and accepts(given, 2):
        check_function(given, f"{name}=", "member", "opener")
        return given
    check_function(given, f"{name}=", "member")
    return lambda member, _: given(member)


def _check_senders(senders: object, name: str) -> dict[str, None]:
    if isinstance(senders, str | bytes) or not isinstance(senders, Iterable):
        raise FlowError(f"{name}= is {senders!r}. Give a list of the senders to wait for.")
    return dict.fromkeys(as_text(sender, "expected sender") for sender in senders)


def _check_moment(moment: object, name: str) -> int:
    if not isinstance(moment, datetime) or moment.utcoffset() is None:
        raise FlowError(f"{name}= is {moment!r}. Give a datetime with a time zone.")
    return max(0, (moment - EPOCH) // MILLISECOND)
