"""Puts one key's events in the order of their numbers.

An event ahead of its turn waits in a buffer: in the row while that is small, and beyond it in an
entry of its own. An event that fails further on is not passed over, so it holds its key.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import msgspec
from msgspec.structs import replace

from ingather.streams import dead_letters
from ingather.streams.errors import RecordError
from ingather.streams.freezer import freeze
from ingather.streams.outcomes import Gap
from ingather.streams.route import Release
from ingather.streams.step import StatefulStep
from ingather.streams.turn import Inlet, Turn
from ingather.tables.layout import NEVER, side_key, side_prefix, stamp, unstamp
from ingather.tables.pages import MAX_BYTES

_IN_ROW_BYTES = 4096
_MAX_SKIPS = 100


@dataclass(frozen=True)
class Order:
    """What the user asked for."""

    number: Callable[[Any], int]
    first: int | None
    gap_timeout_ms: int
    remember_ms: int
    max_buffer: int
    skips: bool


class Sequence(msgspec.Struct, array_like=True, omit_defaults=True, gc=False):
    """Copied before each change. The order of the fields is part of the stored format."""

    next: int
    last_ms: int
    gap_due_ms: int = NEVER
    waiting: int = 0
    waiting_bytes: int = 0
    in_row: dict[int, bytes] | None = None
    """Waiting events by number, each behind its own time."""
    skipped: tuple[tuple[int, int], ...] = ()
    """The latest ranges that were never delivered, so that such an event is not called a repeat."""


class Resequencer(StatefulStep):
    def __init__(
        self, name: str, turn: Turn, cell: int, order: Order, emit: Inlet, gaps: Inlet | None
    ) -> None:
        super().__init__(name, turn, cell)
        self._order, self._emit, self._gaps = order, emit, gaps
        self._prefix = side_prefix(cell, b"b")
        self.reentry = self.take
        self.when_whole: list[Callable[[], None]] = []
        """Called when the key that has the turn no longer has a gap."""

    def has_gap(self) -> bool:
        stored = self.turn.row[self.cell]
        return stored is not None and stored.waiting > 0

    def take(self, value: object, frozen: bytes | None) -> None:
        turn, order = self.turn, self._order
        number_of, time_ms = order.number, turn.time_ms
        number = number_of(value)
        if type(number) is not int or not 0 <= number < NEVER:
            raise RecordError(f"the event number is {number!r}; it must be an int from 0 to 2**62")
        stored = turn.row[self.cell]
        if stored is None or (not stored.waiting and time_ms >= stored.last_ms + order.remember_ms):
            sequence = Sequence(number if order.first is None else order.first, time_ms)
            if order.first is None:
                sequence.skipped = ((0, number),)
        else:
            sequence = replace(stored)
            if time_ms > sequence.last_ms:
                sequence.last_ms = time_ms
        if number == sequence.next:
            emit = self._emit
            emit(value, frozen)
            sequence.next += 1
            if sequence.waiting:
                self._drain(sequence)
        elif number < sequence.next or (sequence.waiting and self._peek(sequence, number)):
            self._refuse(sequence, number, value)
            return
        else:
            self._hold(sequence, number, freeze(value, frozen))
        turn.row[self.cell] = sequence
        if self.when_whole:
            self._announce()

    def due(self, stored: Sequence) -> int:
        forgotten_ms = stored.last_ms + self._order.remember_ms
        return forgotten_ms if forgotten_ms < stored.gap_due_ms else stored.gap_due_ms

    def wake(self) -> None:
        turn = self.turn
        sequence: Sequence = replace(turn.row[self.cell])
        if sequence.gap_due_ms > turn.time_ms:
            self._forget(sequence)
            return
        resumes = self._lowest_waiting(sequence)
        seen_ms, _ = unstamp(self._peek(sequence, resumes))
        sequence.gap_due_ms = seen_ms + self._order.gap_timeout_ms
        if sequence.gap_due_ms > turn.time_ms:  # the gap that set this timer has closed
            turn.row[self.cell] = sequence
            return
        if self._order.skips:
            self._skip(sequence, resumes)
        else:
            self._report(sequence, resumes, "waiting")
            sequence.gap_due_ms = NEVER
            turn.row[self.cell] = sequence

    def release(self, order: Release) -> bool:
        sequence: Sequence = replace(self.turn.row[self.cell])
        if order.skip not in (None, sequence.next) or not (
            sequence.waiting or order.skip is not None
        ):
            return False
        self._skip(
            sequence, self._lowest_waiting(sequence) if order.skip is None else order.skip + 1
        )
        return True

    def tell(self, stored: Sequence, limit: int) -> dict[str, Any]:
        items = (self._peek(stored, number) for number in self._numbers(stored, limit))
        return self.describe(stored) | {
            "members": [self.turn.freezer.thaw(unstamp(item)[1]) for item in items]
        }

    def describe(self, stored: Sequence) -> dict[str, Any]:
        return {
            "next": stored.next,
            "waiting": stored.waiting,
            "gap": [stored.next, self._lowest_waiting(stored) - 1] if stored.waiting else None,
            "expires_ms": stored.last_ms + self._order.remember_ms,
        }

    def _skip(self, sequence: Sequence, resumes: int) -> None:
        turn = self.turn
        self._report(sequence, resumes, "skipped")
        sequence.skipped = (*sequence.skipped[1 - _MAX_SKIPS :], (sequence.next, resumes))
        sequence.next, sequence.last_ms = resumes, max(sequence.last_ms, turn.time_ms)
        sequence.gap_due_ms = NEVER
        self._drain(sequence)
        turn.row[self.cell] = sequence
        self._announce()

    def _announce(self) -> None:
        if not self.has_gap():
            for listener in self.when_whole:
                listener()

    def _refuse(self, sequence: Sequence, number: int, value: object) -> None:
        first = self._order.first
        if first is not None and number < first:
            raise RecordError(f"the event number is {number}, and first= is {first}")
        if any(start <= number < end for start, end in sequence.skipped):
            dead_letters.report_late(self.turn, self.name, "skipped", value)
        else:
            self.count("repeats")

    def _hold(self, sequence: Sequence, number: int, frozen: bytes) -> None:
        if sequence.waiting >= self._order.max_buffer or sequence.waiting_bytes >= MAX_BYTES:
            raise RecordError(
                f"the buffer is full: {sequence.waiting:,} events of {sequence.waiting_bytes:,} "
                f"bytes wait for number {sequence.next}"
            )
        item = stamp(self.turn.time_ms, frozen)
        if not sequence.waiting:
            sequence.gap_due_ms = self.turn.time_ms + self._order.gap_timeout_ms
        sequence.waiting += 1
        sequence.waiting_bytes += len(item)
        if sequence.waiting_bytes <= _IN_ROW_BYTES:
            sequence.in_row = sequence.in_row.copy() if sequence.in_row else {}
            sequence.in_row[number] = item
        else:
            self.turn.state.put(self._entry(number), item)

    def _drain(self, sequence: Sequence) -> None:
        """Pass on the waiting events whose turn has come."""
        time_ms, due_ms = self.turn.time_ms, sequence.gap_due_ms
        while sequence.waiting and (item := self._pop(sequence, sequence.next)):
            own_ms, frozen = unstamp(item)
            time_ms = own_ms if own_ms > time_ms else time_ms
            if not self.replay(self._emit, frozen, time_ms):
                break
            sequence.next += 1
        # The next gap is as old as the event behind it, which is looked up when this falls due.
        sequence.gap_due_ms = NEVER
        if sequence.waiting:
            sequence.gap_due_ms = self.turn.time_ms if due_ms == NEVER else due_ms

    def _forget(self, sequence: Sequence) -> None:
        if sequence.waiting:
            self._report(sequence, self._lowest_waiting(sequence), "abandoned")
            error = RecordError(f"number {sequence.next} never came")
            for number in self._numbers(sequence, sequence.waiting):
                self.report_stored(error, unstamp(self._pop(sequence, number))[1])
        self.turn.row[self.cell] = None

    def _report(
        self, sequence: Sequence, resumes: int, status: Literal["waiting", "skipped", "abandoned"]
    ) -> None:
        turn = self.turn
        gap = Gap(
            key=turn.key,
            first=sequence.next,
            last=resumes - 1,
            waiting=sequence.waiting,
            status=status,
        )
        if self._gaps is None:
            dead_letters.report_outcome(turn, self.name, "gap", status, gap)
        elif error := turn.attempt(self._gaps, gap, None):
            dead_letters.report_failure(turn, error, self.name, gap.model_dump_json().encode())

    def _peek(self, sequence: Sequence, number: int) -> bytes:
        """The waiting event with this number, or nothing."""
        in_row = sequence.in_row or {}
        if number in in_row or sequence.waiting == len(in_row):
            return in_row.get(number, b"")
        return self.turn.state.entries.get(self._entry(number)) or b""

    def _pop(self, sequence: Sequence, number: int) -> bytes:
        if (in_row := sequence.in_row) and number in in_row:
            in_row = in_row.copy()
            item, sequence.in_row = in_row.pop(number), in_row or None
        elif item := self._peek(sequence, number):
            self.turn.state.put(self._entry(number), None)
        else:
            return item
        sequence.waiting -= 1
        sequence.waiting_bytes -= len(item)
        return item

    def _lowest_waiting(self, sequence: Sequence) -> int:
        return self._numbers(sequence, 1)[0]

    def _numbers(self, sequence: Sequence, limit: int) -> list[int]:
        numbers = list(sequence.in_row or ())
        if sequence.waiting > len(numbers):
            prefix = side_key(self._prefix, self.turn.key, b"")
            entries = self.turn.state.entries.scan(prefix, self._entry(sequence.next), limit)
            numbers += [int.from_bytes(key[len(prefix) :]) for key, _ in entries]
        return sorted(numbers)[:limit]

    def _entry(self, number: int) -> bytes:
        return side_key(self._prefix, self.turn.key, number.to_bytes(8))
