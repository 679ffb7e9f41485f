"""The Aggregator: the life of one key's group.

    nothing --first member or opener--> open --condition or deadline--> closed --remember--> nothing
    nothing --early member or signal--> waiting --opener--> open
                                        waiting --hold_for--> closed

A record is judged by its own time, and a deadline fires only by the clock. So a member can be late
for a group that is still open, while older members are on their way. Those can move an `idle=`
deadline, so a member past one is held until it fires.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from operator import itemgetter
from typing import Any, NamedTuple

from msgspec.structs import replace

from ingather.streams import dead_letters
from ingather.streams.completeness import Completeness, Computed
from ingather.streams.freezer import freeze, to_lenient_json
from ingather.streams.group import Group
from ingather.streams.keys import as_text
from ingather.streams.outcomes import Incomplete, Late, LateReason, Reason, Result
from ingather.streams.reducers import Reducer
from ingather.streams.roster import Roster
from ingather.streams.route import Release
from ingather.streams.signals import Signals
from ingather.streams.step import StatefulStep
from ingather.streams.turn import Inlet, Turn
from ingather.tables.layout import NEVER

_GIVING_UP = {"give_up_after", "give_up_if", "never_opened", "given_up"}


@dataclass(frozen=True)
class Rules:
    """What the user asked for."""

    has_opener: bool
    distinct: Computed | None
    remember_ms: int
    hold_ms: int
    max_members: int
    until: Completeness
    reducer: Reducer
    heeds_all: bool
    reports_incomplete: bool


class Outlets(NamedTuple):
    """None where nothing reads the stream."""

    values: Inlet | None
    results: Inlet | None
    incomplete: Inlet | None
    late: Inlet | None


class Aggregator(StatefulStep):
    def __init__(self, name: str, turn: Turn, cell: int, rules: Rules, outlets: Outlets) -> None:
        super().__init__(name, turn, cell)
        state, until = turn.state, rules.until
        self._rules, self._outlets, self._reducer = rules, outlets, rules.reducer
        self._reducer_memo = state.rows.add_memo()
        self._roster = Roster(
            turn, cell, rules.max_members, until.expect, has_opener=rules.has_opener
        )
        self._signals = Signals(state, cell)
        self.chore_ms = self._signals.first_from(0)
        self.reentry = self.take_member
        self._keeps_members = rules.reducer.needs_members or (
            until.can_give_up and rules.reports_incomplete
        )
        self._max_count = rules.max_members if self._keeps_members or rules.distinct else NEVER
        self._is_choosy = bool(
            until.match or until.give_up_if or until.expect or rules.reducer.is_complete
        )

    # What comes in

    def take_member(self, value: object, frozen: bytes | None) -> None:
        group = self._enter()
        if group is None:
            self._turn_away(value, frozen)
            return
        if not group.opened and not self._start_with(group, value, frozen):
            return
        turn, roster, memo = self.turn, self._roster, self._reducer_memo
        row = turn.row
        if group.count >= self._max_count:  # first, as a refusal drops the memos that follow
            raise roster.full()
        if self._rules.distinct and not self._admit_sender(group, value):
            return
        if self._keeps_members:
            frozen = freeze(value, frozen)  # before a user's function can change it
        row[memo] = self._reducer.add(roster, group, row[memo], value, frozen)
        if self._keeps_members:
            assert frozen is not None
            roster.add_member(group, frozen)
        group.count = count = group.count + 1
        reason = self._verdict(group, value) if self._is_choosy else None
        if reason is None and group.target is not None and count >= group.target:
            reason = "count"
        if reason is not None:
            held = roster.take_held(group) if group.held else None
            self._close(group, reason, turn.time_ms)
            if held:
                self._replay_held(held)
            return
        if group.idle_ms:
            group.due_ms = min(group.limit_ms, max(group.due_ms, turn.time_ms + group.idle_ms))
        row[self.cell] = group

    def take_opener(self, value: object, frozen: bytes | None) -> None:
        turn, group = self.turn, self._enter()
        if group is None or group.opened:
            self._refuse(value, "closed" if group is None else "already_open")
            return
        held = self._roster.take_held(group)
        # Counted from now: after an outage, the requests may only now be going out.
        self._open(group, value, frozen, turn.now_ms)
        turn.row[self.cell] = group
        if group.target == 0 or self._roster.terms(group).expected == {}:
            self._close(group, "count" if group.target == 0 else "expect", turn.time_ms)
        self._replay_held(held)

    def take_signal(self, value: object, frozen: bytes | None) -> None:
        group = self._enter()
        if group is None:
            self.count("signals after closing")
            return
        group.limit(self.turn.time_ms, "signal")
        if group.opened or not self._rules.has_opener:
            group.due_ms = min(group.due_ms, group.limit_ms)
        self.turn.row[self.cell] = group

    def signal_all(self, time_ms: int) -> None:
        self._signals.add(time_ms)
        self.chore_ms = self._signals.first_from(0)

    # What the engine asks

    def due(self, stored: Group | int) -> int:
        if isinstance(stored, int):
            return stored
        return self._deadline(stored)[0] if self._signals.times else stored.due_ms

    def wake(self) -> None:
        turn = self.turn
        stored = turn.row[self.cell]
        if isinstance(stored, int):
            turn.row[self.cell] = None
            return
        due_ms, reason = self._deadline(stored)
        group = turn.row[self.cell] = replace(stored)
        held = self._roster.take_held(group) if group.opened and group.held else []
        held.sort(key=itemgetter(0))
        if not held or held[0][0] >= due_ms:
            record, turn.record = turn.record, None
            error = turn.attempt(lambda *_: self._close(group, reason, due_ms), None, None)
            if error is not None:
                self._abandon(group, due_ms, error)
            turn.record = record
        self._replay_held(held)

    def chore(self, limit: int) -> list[str]:
        keys = self._signals.next_open(limit)
        self.chore_ms = self._signals.first_from(0)
        return keys

    def describe(self, stored: Group | int) -> dict[str, Any]:
        if isinstance(stored, int):
            return {"status": "closed", "expires_ms": stored}
        due_ms, reason = self._deadline(stored)
        return {
            "status": "open" if stored.opened else "waiting",
            "count": stored.count,
            "held": stored.held_count,
            "missing": self._roster.missing(stored),
            "deadline_ms": due_ms,
            "deadline_reason": reason,
        }

    def tell(self, stored: Group | int, limit: int) -> dict[str, Any]:
        told = self.describe(stored)
        if isinstance(stored, Group):
            thaw = self.turn.freezer.thaw
            told["members"] = [
                thaw(frozen) for frozen in self._roster.frozen_members(stored)[:limit]
            ]
            told["awaited"], told["opener"] = stored.target, self._roster.opener(stored)
            told["kept"] = None if stored.value is None or stored.members else thaw(stored.value)
        return told

    def release(self, order: Release) -> bool:
        turn = self.turn
        if not isinstance(turn.row[self.cell], Group):
            return False
        group: Group = replace(turn.row[self.cell])
        held = self._roster.take_held(group) if group.opened else []
        answers = group.opened and (order.answer or self._deadline(group)[1] not in _GIVING_UP)
        self._close(group, "released" if answers else "given_up", turn.time_ms)
        self._replay_held(held)
        return True

    # From nothing to open

    def _enter(self) -> Group | None:
        """A copy of the key's group as it stands at the record's time, or None if it is closed."""
        time_ms = self.turn.time_ms
        stored = self.turn.row[self.cell]
        if type(stored) is Group:
            if time_ms < stored.due_ms and not self._signals.times:
                return replace(stored)
            due_ms, reason = self._deadline(stored)
            # A member and the signal behind it are often sent within one millisecond.
            if time_ms < due_ms or (time_ms == due_ms and reason in ("signal", "signal_all")):
                return replace(stored)
            if time_ms < max(due_ms, stored.began_ms) + self._rules.remember_ms:
                return None
            self.wake()  # a backlog has carried the key past the whole life of this group
            return self._enter()
        if stored is not None and time_ms < stored:
            return None
        if self._rules.has_opener:
            return Group(time_ms, time_ms + self._rules.hold_ms)
        return Group(time_ms)

    def _turn_away(self, member: object, frozen: bytes | None) -> None:
        stored = self.turn.row[self.cell]
        if isinstance(stored, Group) and self._deadline(stored)[1] == "idle":
            self._hold(replace(stored), member, frozen)
        else:
            self._refuse(member, "closed")

    def _start_with(self, group: Group, member: object, frozen: bytes | None) -> bool:
        """Returns whether the group is now open for its first member."""
        if self._rules.has_opener:
            self._hold(group, member, frozen)
            return False
        self._open(group, member, frozen, self.turn.time_ms)
        if group.limit_reason == "at" and group.limit_ms <= self.turn.time_ms:
            self._discard(group)
            self._refuse(member, "closed")
            return False
        return True

    def _open(self, group: Group, opener: object, frozen: bytes | None, start_ms: int) -> None:
        rules = self._rules
        if rules.until.needs_opener:
            group.opener = freeze(opener, frozen)
        rules.until.apply(group, opener, start_ms)
        group.opened, group.began_ms = True, self.turn.time_ms
        self._roster.forget_terms()
        if rules.heeds_all:
            self._signals.opened(self.turn.key)

    def _hold(self, group: Group, value: object, frozen: bytes | None) -> None:
        self._roster.hold(group, freeze(value, frozen))
        self.turn.row[self.cell] = group

    def _replay_held(self, held: Iterable[tuple[int, bytes]]) -> None:
        for time_ms, member in held:
            self.replay(self.take_member, member, time_ms)

    # While open

    def _admit_sender(self, group: Group, value: object) -> bool:
        assert self._rules.distinct
        sender = as_text(self._rules.distinct(value), "distinct= value")
        opener, expected, senders = self._roster.terms(group)
        if sender in senders:
            self.count("duplicates")
            return False
        if expected is not None and sender not in expected:
            give_up_if = self._rules.until.give_up_if
            if not (give_up_if and give_up_if(value, opener)):  # bad news needs no invitation
                if group.count == 0 and not self._rules.has_opener:  # a stranger starts no group
                    self._discard(group)
                self._refuse(value, "unexpected")
                return False
        self._roster.add_sender(group, sender)
        return True

    def _verdict(self, group: Group, value: object) -> Reason | None:
        until, is_complete = self._rules.until, self._reducer.is_complete
        opener, expected, senders = self._roster.terms(group)
        if until.give_up_if and until.give_up_if(value, opener):
            return "give_up_if"
        if until.match and until.match(value, opener):
            return "match"
        if is_complete and is_complete(self.turn.row[self._reducer_memo]):
            return "is_complete"
        if expected is not None and len(senders) >= len(expected) and senders >= expected.keys():
            return "expect"
        return None

    def _deadline(self, group: Group) -> tuple[int, Reason]:
        if not group.opened:
            return group.due_ms, "never_opened" if self._rules.has_opener else "signal"
        signal_ms = self._signals.first_from(group.began_ms)
        if signal_ms < group.due_ms:
            return signal_ms, "signal_all"
        if group.due_ms < group.limit_ms:
            return group.due_ms, "idle"
        return group.due_ms, group.limit_reason

    # Closing

    def _close(self, group: Group, reason: Reason, time_ms: int) -> None:
        turn = self.turn
        time_ms = time_ms if time_ms > group.began_ms else group.began_ms
        outer_ms, turn.time_ms = turn.time_ms, time_ms
        try:
            if reason not in _GIVING_UP and (
                group.count or (reason in ("count", "expect") and self._reducer.answers_when_empty)
            ):
                self._answer(group, reason)
            else:
                self._give_up(group, reason)
        finally:
            turn.time_ms = outer_ms
        self._discard(group)
        turn.row[self.cell] = time_ms + self._rules.remember_ms

    def _answer(self, group: Group, reason: Reason) -> None:
        values, results, _, _ = self._outlets
        value = self._reducer.result(self._roster, group, self.turn.row[self._reducer_memo])
        if values:
            values(value, group.value if self._reducer.answers_with_value else None)
        if results:
            result: Result[Any] = Result(
                key=self.turn.key,
                value=value,
                reason=reason,
                count=group.count,
                missing=self._roster.missing(group),
                opener=self._roster.opener(group),
            )
            results(result, None)

    def _give_up(self, group: Group, reason: Reason) -> None:
        outcome: Incomplete[Any] = Incomplete(
            key=self.turn.key,
            members=self._roster.members(group),
            reason=reason,
            missing=self._roster.missing(group),
            opener=self._roster.opener(group),
        )
        if self._outlets.incomplete:
            self._outlets.incomplete(outcome, None)
        else:
            dead_letters.report_outcome(self.turn, self.name, "incomplete", reason, outcome)

    def _abandon(self, group: Group, time_ms: int, error: Exception) -> None:
        """Closing at the deadline failed. Each thing that the group held becomes a dead letter."""
        held = self._roster.frozen_members(group) or [group.value or b"", *group.unfolded]
        documents = [self.turn.freezer.as_json(frozen) for frozen in held if frozen]
        if self._rules.has_opener and group.opener:
            documents.insert(0, self.turn.freezer.as_json(group.opener))
        for document in documents or [to_lenient_json(None)]:
            dead_letters.report_failure(self.turn, error, self.name, document)
        self._discard(group)
        self.turn.row[self.cell] = max(time_ms, group.began_ms) + self._rules.remember_ms

    def _discard(self, group: Group) -> None:
        self._roster.discard(group)
        if self._rules.heeds_all:
            self._signals.closed(self.turn.key)
        self.turn.row[self._reducer_memo] = None

    def _refuse(self, value: object, reason: LateReason) -> None:
        if self._outlets.late:
            self._outlets.late(Late(key=self.turn.key, value=value, reason=reason), None)
        else:
            dead_letters.report_late(self.turn, self.name, reason, value)
