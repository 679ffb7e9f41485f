"""What a group keeps beyond its counters: its members, its senders, and those that it holds."""

from typing import Any, NamedTuple

from ingather.streams.completeness import Computed
from ingather.streams.errors import RecordError
from ingather.streams.group import Group
from ingather.streams.turn import Turn
from ingather.tables.layout import side_prefix, stamp, unstamp
from ingather.tables.pages import Pages


class Terms(NamedTuple):
    """A memo of what the opener asked for, and of who has answered."""

    opener: Any
    expected: dict[str, None] | None
    senders: set[str]


class Roster:
    """Each method is about the group of the key that has the turn."""

    def __init__(
        self, turn: Turn, cell: int, max_members: int, expect: Computed | None, *, has_opener: bool
    ) -> None:
        self._turn, self.freezer = turn, turn.freezer
        self._max_members, self._expect, self._has_opener = max_members, expect, has_opener
        self._members, self._senders, self._held = (
            Pages(turn.state, side_prefix(cell, kind)) for kind in (b"m", b"s", b"h")
        )
        self._memo = turn.state.rows.add_memo()

    def add_member(self, group: Group, frozen: bytes) -> None:
        group.members = self._members.append(self._turn.key, group.members, frozen)

    def add_sender(self, group: Group, sender: str) -> None:
        self.terms(group).senders.add(sender)
        group.senders = self._senders.append(self._turn.key, group.senders, sender.encode())

    def hold(self, group: Group, frozen: bytes) -> None:
        if group.held_count >= self._max_members:
            raise self.full()
        item = stamp(self._turn.time_ms, frozen)
        group.held = self._held.append(self._turn.key, group.held, item)
        group.held_count += 1

    def take_held(self, group: Group) -> list[tuple[int, bytes]]:
        """Each with its own time."""
        items = self._held.read(self._turn.key, group.held)
        self._held.delete(self._turn.key, group.held)
        group.held, group.held_count = b"", 0
        return list(map(unstamp, items))

    def frozen_members(self, group: Group) -> list[bytes]:
        if group.opened:
            return self._members.read(self._turn.key, group.members)
        return [unstamp(item)[1] for item in self._held.read(self._turn.key, group.held)]

    def members(self, group: Group) -> list[Any]:
        return [self.freezer.thaw(frozen) for frozen in self.frozen_members(group)]

    def opener(self, group: Group) -> Any:
        return self.terms(group).opener if self._has_opener else None

    def missing(self, group: Group) -> list[str]:
        _, expected, senders = self.terms(group)
        return [sender for sender in expected or () if sender not in senders]

    def terms(self, group: Group) -> Terms:
        row = self._turn.row
        terms: Terms | None = row[self._memo]
        if terms is None:
            opener = None if group.opener is None else self.freezer.thaw(group.opener)
            expected = self._expect(opener) if self._expect and group.opened else None
            senders = {name.decode() for name in self._senders.read(self._turn.key, group.senders)}
            terms = row[self._memo] = Terms(opener, expected, senders)
        return terms

    def forget_terms(self) -> None:
        self._turn.row[self._memo] = None

    def discard(self, group: Group) -> None:
        key = self._turn.key
        self._members.delete(key, group.members)
        if group.senders or group.held:
            self._senders.delete(key, group.senders)
            self._held.delete(key, group.held)
        self._turn.row[self._memo] = None

    def full(self) -> RecordError:
        return RecordError(f"the group is full: max_members= is {self._max_members:,}")
