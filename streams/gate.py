"""Keeps a stage from running ahead of records that other tasks have yet to send it.

In a backlog, tasks reach different times. Handled at once, a task's own newer records would close
groups that older forwarded ones belong to. So records wait, on disk, until the frontier nears them:
the time of the oldest record that any task has not dealt with. A caught-up flow has no wait.
"""

from collections.abc import Sequence
from typing import NamedTuple

from ingather.streams.route import Forwarded, Rekeyed, encode_item
from ingather.streams.turn import Turn
from ingather.tables.layout import NEVER

CAUGHT_UP_MS = 3000


class Timing(NamedTuple):
    """How much time matters to a step."""

    shortest_ms: int = NEVER
    """Of its fixed durations."""
    is_exact: bool = False
    """Time defines its answers, and does not only guard it."""

    @property
    def slack_ms(self) -> int:
        """How far out of order records may reach it. For a guard, a tenth is near enough."""
        return (
            0 if self.is_exact else NEVER if self.shortest_ms == NEVER else self.shortest_ms // 10
        )


class Gate:
    def __init__(self, turn: Turn, stage: int, timings: Sequence[Timing]) -> None:
        self._turn, self._stage, self._clocks_ms = turn, stage, turn.state.checkpoint.clocks_ms
        self._slack_ms = min([NEVER, *(timing.slack_ms for timing in timings)])
        self._caught_up_ms = min([CAUGHT_UP_MS, *(timing.shortest_ms for timing in timings)])
        self.room = turn.state.rooms[stage]
        self.frontier_ms = self.clock_ms
        self.is_releasing = False
        self._next_clock_ms, self._last_place_ms = 0, 0

    @property
    def clock_ms(self) -> int:
        return self._clocks_ms[self._stage]

    @property
    def can_hold(self) -> bool:
        return self._slack_ms < NEVER

    @property
    def due_until_ms(self) -> int:
        """Records up to this time need not wait for the frontier."""
        if self._turn.now_ms - self.frontier_ms < self._caught_up_ms:
            return NEVER - 1
        return min(self.frontier_ms + self._slack_ms, NEVER - 1)

    @property
    def open_until_ms(self) -> int:
        """A record with a later time must wait. None may overtake those that do."""
        if self.is_releasing:
            return NEVER
        return self.due_until_ms if self.room.next_ms == NEVER else -1

    def time_of(self, timestamp_ms: int | None) -> int:
        """A record's time is its timestamp, no later than now and no earlier than the clock."""
        now_ms, clock_ms = self._turn.now_ms, self._clocks_ms[self._stage]
        if not timestamp_ms or timestamp_ms > now_ms:
            return now_ms
        return timestamp_ms if timestamp_ms > clock_ms else clock_ms

    def follow(self, arrived_ms: int) -> None:
        """All that was written by this time has arrived. The clock follows once that has gone in.

        A record can wait behind one with a later time, so the first that waits tells nothing.
        """
        if self.room.next_ms > self._last_place_ms:
            reached_ms = arrived_ms if self.room.next_ms == NEVER else self._next_clock_ms
            self._clocks_ms[self._stage] = max(self.clock_ms, reached_ms)
            self._next_clock_ms, self._last_place_ms = arrived_ms, self.room.last_ms

    def hold(self, lane: str | None, time_ms: int, item: Forwarded | Rekeyed) -> None:
        turn = self._turn
        data = encode_item(item, turn.outbox.room_bytes)
        self.room.add(lane, time_ms, data)
        turn.unsealed_bytes += len(data)
