"""Answers one command against one table, and remembers each answer under its id."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import msgspec

from ingather.streams import dead_letters
from ingather.streams.command import EXPIRES, ID, Command, Envelope, Reply, Request, Status
from ingather.streams.errors import RecordError
from ingather.streams.freezer import check_size, freeze
from ingather.streams.keys import as_text
from ingather.streams.projection import Projection
from ingather.streams.resequencer import Resequencer
from ingather.streams.step import StatefulStep
from ingather.streams.topic import Output
from ingather.streams.turn import Turn
from ingather.tables.expiring import ExpiringEntries
from ingather.tables.layout import NEVER, side_prefix, stamp, unstamp
from ingather.tables.pages import Pages

MAX_PARKED = 10_000
_MAX_REPLY_TO_CHARS = 2000


@dataclass(frozen=True)
class Service:
    """What the user asked for."""

    command: Command[Any, Any, Any]
    handler: Callable[[Any, Any], Any]
    remember_ms: int


class Parked(msgspec.Struct, array_like=True, gc=False):
    """Requests that wait for a gap in their key's events to close, each behind its time limit."""

    due_ms: int
    count: int
    requests: bytes


class _Kept(msgspec.Struct, array_like=True, gc=False):
    request: bytes
    status: Status
    answer: bytes
    error: str
    waits_until_ms: int = 0


_read_kept = msgspec.msgpack.Decoder(_Kept).decode


class Desk(StatefulStep):
    def __init__(
        self,
        name: str,
        turn: Turn,
        cell: int,
        stage: int,
        service: Service,
        table: Projection,
        order: Resequencer | None,
    ) -> None:
        super().__init__(name, turn, cell)
        self._service, self._command, self._table, self._order = (
            service,
            service.command,
            table,
            order,
        )
        self._kept = ExpiringEntries(turn.state, stage, side_prefix(cell, b"r"))
        self._parked = Pages(turn.state, side_prefix(cell, b"p"))
        if order:
            order.when_whole.append(self.wake)

    def take(self, request: Request, frozen: bytes | None, limit_ms: int | None = None) -> None:
        turn, envelope = self.turn, request.envelope
        if len(envelope.reply_to or "") > _MAX_REPLY_TO_CHARS:
            raise RecordError(f"the reply address is over {_MAX_REPLY_TO_CHARS:,} characters")
        error = turn.attempt(lambda *_: self._answer(request, frozen, limit_ms), None, None)
        if error is not None:
            dead_letters.report_failure(
                turn, error, self.name, None if turn.record else envelope.body
            )
            failure = _Kept(b"", "failed", b"null", dead_letters.describe(error))
            # Kept only for those who ask later. Nothing changed, so the id may be used again.
            turn.attempt(lambda *_: self._keep_unless_answered(envelope, failure), None, None)
            self._reply(envelope, failure)

    def due(self, stored: Parked) -> int:
        return stored.due_ms

    def wake(self) -> None:
        """Look at each parked request again."""
        turn = self.turn
        parked, turn.row[self.cell] = turn.row[self.cell], None
        if parked is not None:
            items = self._parked.read(turn.key, parked.requests)
            self._parked.delete(turn.key, parked.requests)
            for limit_ms, frozen in map(unstamp, items):
                self.replay(partial(self.take, limit_ms=limit_ms), frozen, turn.time_ms)

    def describe(self, stored: Parked) -> dict[str, Any]:
        return {"parked": stored.count, "deadline_ms": stored.due_ms}

    def _answer(self, request: Request, frozen: bytes | None, limit_ms: int | None) -> None:
        turn, envelope = self.turn, request.envelope
        if request.error:
            raise request.error
        kept = self._look_up(envelope)
        if envelope.query is not None:
            unknown = _Kept(b"", "unknown", b"null", "no outcome is stored under this id and key")
            self._reply(envelope, kept or unknown)
            return
        if kept and kept.request:
            parse = self._command.topic.codec.parse
            if kept.request != envelope.body and parse(kept.request) != request.value:
                raise RecordError("this id was used for a request with another body")
            self.count("retries")
            self._reply(envelope, kept)
            return
        limit_ms = self._expiry(envelope) if limit_ms is None else limit_ms
        waits_until_ms = kept.waits_until_ms if kept else 0
        if kept and limit_ms <= turn.now_ms < waits_until_ms:
            self._reply(envelope, kept)  # another request with this id may yet run
            return
        if limit_ms <= turn.now_ms:
            self.count("expired")
            kept = _Kept(b"", "expired", b"null", "it expired before its turn came")
        elif self._order and self._order.has_gap():
            limit_ms = min(limit_ms, turn.now_ms + self._service.remember_ms)
            self._park(freeze(request, frozen), limit_ms)
            note = "it waits for a gap in its key's events"
            self._keep(
                envelope, _Kept(b"", "unknown", b"null", note, max(limit_ms, waits_until_ms))
            )
            return
        else:
            status, answer = self._decide(request.value)
            document = self._command.answers[status].document(answer)
            kept = _Kept(check_size(envelope.body), status, check_size(document), "")
        self._keep(envelope, kept)
        self._reply(envelope, kept)

    def _decide(self, request: object) -> tuple[Status, object]:
        command, table = self._command, self._table
        decision = self._service.handler(table.borrow(), request)
        if isinstance(decision, command.rejected):
            return "rejected", decision
        if (
            type(decision) is not tuple
            or len(decision) not in (2, 3)
            or not isinstance(decision[1], command.ok)
        ):
            raise RecordError(
                f"a command handler returns {command.rejected.__name__}(...), or a pair of the "
                f"new state and {command.ok.__name__}(...)"
            )
        state, acceptance, *events = decision
        table.change(state, *events)
        return "accepted", acceptance

    def _park(self, frozen: bytes, limit_ms: int) -> None:
        turn = self.turn
        parked = turn.row[self.cell] or Parked(NEVER, 0, b"")
        if parked.count >= MAX_PARKED:
            raise RecordError(f"{MAX_PARKED:,} requests already wait for this key's missing event")
        requests = self._parked.append(turn.key, parked.requests, stamp(limit_ms, frozen))
        turn.row[self.cell] = Parked(min(parked.due_ms, limit_ms), parked.count + 1, requests)

    def _expiry(self, envelope: Envelope) -> int:
        if envelope.expires is None:
            return NEVER
        if not envelope.expires.isdecimal():
            raise RecordError(f"the header {EXPIRES} must be milliseconds since 1970")
        return int(envelope.expires)

    def _look_up(self, envelope: Envelope) -> _Kept | None:
        if envelope.id is None:
            raise RecordError(f"the header {ID} is missing")
        stored = self._kept.get(self.turn.key, as_text(envelope.id, "id"), self.turn.time_ms)
        return None if stored is None else _read_kept(stored)

    def _keep(self, envelope: Envelope, kept: _Kept) -> None:
        expires_ms = self.turn.now_ms + self._service.remember_ms
        self._kept.put(self.turn.key, envelope.id or "", expires_ms, msgspec.msgpack.encode(kept))

    def _keep_unless_answered(self, envelope: Envelope, failure: _Kept) -> None:
        kept = self._look_up(envelope)
        if envelope.query is None and not (kept and kept.request):
            self._keep(envelope, failure)

    def _reply(self, envelope: Envelope, kept: _Kept) -> None:
        address = envelope.reply_to
        if address is not None:
            reply = Reply(envelope.id, kept.status, msgspec.Raw(kept.answer), kept.error, address)
            partition = address.partition(":")[0]
            self.turn.send(
                Output(
                    self._command.replies.name,
                    address.encode(),
                    msgspec.json.encode(reply),
                    [],
                    int(partition) if partition.isdecimal() else None,
                )
            )
