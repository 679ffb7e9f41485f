"""A flow's call to a command: sends the request, and keeps the value until its reply comes."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ingather.streams import dead_letters
from ingather.streams.asking import encode_request, read_answer
from ingather.streams.command import Command, Reply
from ingather.streams.errors import RecordError
from ingather.streams.freezer import freeze
from ingather.streams.keys import Key, as_text
from ingather.streams.outcomes import Answer, Unanswered
from ingather.streams.step import StatefulStep
from ingather.streams.turn import Inlet, Turn
from ingather.tables.expiring import ExpiringEntries
from ingather.tables.layout import NEVER, side_prefix, stamp, unstamp

_RETURN_MS = 30_000


@dataclass(frozen=True)
class Call:
    """What the user asked for."""

    command: Command[Any, Any, Any]
    id: Callable[[Any], Key]
    request: Callable[[Any], Any]
    timeout_ms: int


class Caller(StatefulStep):
    """Its cell is the number of the key's calls that wait."""

    def __init__(
        self,
        name: str,
        turn: Turn,
        cell: int,
        stage: int,
        call: Call,
        emit: Inlet,
        unanswered: Inlet | None,
    ) -> None:
        super().__init__(name, turn, cell)
        self._call, self._emit, self._unanswered = call, emit, unanswered
        self._waiting = ExpiringEntries(turn.state, stage, side_prefix(cell, b"w"))
        self._address = f"{turn.placement.flow}/{name}@"

    def take(self, value: object, frozen: bytes | None) -> None:
        turn, call = self.turn, self._call
        frozen, id = freeze(value, frozen), as_text(call.id(value), "id")
        if waiting := self._waiting.get(turn.key, id, 0):
            if call.request(turn.freezer.thaw(unstamp(waiting)[1])) != call.request(value):
                raise RecordError(f"a call with the id {id!r} waits, with another request")
            self.count("duplicates")
            return
        due_ms = turn.now_ms + call.timeout_ms
        address = f"{turn.placement.partition}:{self._address}{due_ms}/{turn.key}"
        # It expires first, so that the reply to a command that ran has time to come back.
        expires_ms = due_ms - min(call.timeout_ms // 4, _RETURN_MS)
        turn.send(encode_request(call.command, call.request(value), id, address, expires_ms))
        self._waiting.put(turn.key, id, due_ms, stamp(due_ms, frozen))
        turn.row[self.cell] = (turn.row[self.cell] or 0) + 1

    def take_reply(self, reply: Reply, _: bytes | None) -> None:
        if not reply.reply_to.partition(":")[2].startswith(self._address):
            return  # it is for another step of this flow
        waiting = self._waiting.get(self.turn.key, reply.id or "", self.turn.time_ms)
        is_answer = reply.status in self._call.command.answers
        is_current = waiting and f"@{unstamp(waiting)[0]}/" in reply.reply_to
        if waiting and (is_answer or is_current):
            self._finish(reply, waiting)
        elif is_answer:
            dead_letters.report_late(self.turn, self.name, "no call waits for this reply", reply)
        else:
            self.count("replies to ended calls")

    def expire(self, entry: bytes, clock_ms: int) -> None:
        if found := self._waiting.expired(entry, clock_ms):
            turn = self.turn
            turn.key, id, turn.time_ms, waiting = found
            turn.row = turn.state.rows.get(turn.key)
            turn.state.rows.mark_dirty(turn.key, turn.row)
            self._finish(Reply(id, "unknown", error="no reply came in time"), waiting)

    def due(self, stored: int) -> int:
        return NEVER  # each call has a timer of its own

    def describe(self, stored: int) -> dict[str, Any]:
        return {"waiting": stored}

    def _finish(self, reply: Reply, waiting: bytes) -> None:
        turn, id = self.turn, reply.id or ""
        self._waiting.delete(turn.key, id)
        turn.row[self.cell] = turn.row[self.cell] - 1 or None

        def pass_on(asked: object, _: bytes | None) -> None:
            if reply.status == "accepted" or reply.status == "rejected":
                self._emit(Answer(asked=asked, reply=read_answer(self._call.command, reply)), None)
                return
            outcome = Unanswered(
                key=turn.key, id=id, asked=asked, reason=reply.status, error=reply.error
            )
            if self._unanswered:
                self._unanswered(outcome, None)
            else:
                dead_letters.report_outcome(turn, self.name, "unanswered", reply.status, outcome)

        self.replay(pass_on, unstamp(waiting)[1], turn.time_ms)
