"""A table at work: applies events to one key's state."""

import enum
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import Any, Final

from pydantic import BaseModel
from pydantic_core import from_json

from ingather.streams import dead_letters
from ingather.streams.codec import JsonCodec
from ingather.streams.errors import RecordError
from ingather.streams.freezer import check_size
from ingather.streams.shape import INVALID, parse_stored
from ingather.streams.step import StatefulStep
from ingather.streams.turn import Inlet, Turn
from ingather.tables.errors import IncompatibleState
from ingather.tables.layout import NEVER, stamp, unstamp

_UNDECLARED = "__pydantic_extra__", "__pydantic_private__"
_CONTENT = attrgetter("__dict__", *_UNDECLARED)


class Delete(enum.Enum):
    DELETE = enum.auto()


DELETE: Final = Delete.DELETE
"""What a handler returns in place of a state, to remove the key."""

Handler = Callable[[Any, Any], Any]


@dataclass(frozen=True)
class Schema:
    """What the user asked for."""

    model: type
    codec: JsonCodec[Any]
    initial: Callable[[], Any]
    remember_ms: int | None
    upgrade: Callable[[Any], Any] | None


class Projection(StatefulStep):
    """A cell is its expiry, then the state as JSON. The memo is the state, decoded from that."""

    def __init__(
        self, name: str, turn: Turn, cell: int, schema: Schema, emit: Inlet | None
    ) -> None:
        super().__init__(name, turn, cell)
        self._schema, self._emit = schema, emit
        self._memo = turn.state.rows.add_memo()
        is_pydantic = isinstance(schema.model, type) and issubclass(schema.model, BaseModel)
        self._content: Callable[[Any], object] = _CONTENT if is_pydantic else lambda state: state

    def inlet(self, handlers: Mapping[type, Handler]) -> Inlet:
        """For one stream. An event goes to the handler of its nearest class."""
        found: dict[type, Handler] = {}

        def take(event: object, frozen: bytes | None) -> None:
            kind = type(event)
            if kind not in found:
                nearest = next((base for base in kind.__mro__ if base in handlers), None)
                if nearest is None:
                    raise RecordError(f"the table {self.name} has no handler for {kind.__name__}")
                found[kind] = handlers[nearest]
            change = found[kind](self.borrow(), event)
            if type(change) is tuple:
                self.change(*change)
            else:
                self.change(change)

        return take

    def due(self, stored: bytes) -> int:
        return unstamp(stored)[0]

    def wake(self) -> None:
        self.turn.row[self.cell] = self.turn.row[self._memo] = None

    def describe(self, stored: bytes) -> Any:
        return from_json(unstamp(stored)[1])

    def tell(self, stored: bytes, limit: int) -> Any:
        return self.decode(stored)

    def decode(self, stored: bytes) -> Any:
        schema, document = self._schema, unstamp(stored)[1]
        try:
            try:
                return parse_stored(schema.codec.parse, document)
            except INVALID:
                if schema.upgrade is None:
                    raise
                return schema.codec.conform(schema.upgrade(from_json(document)))
        except Exception as error:
            raise IncompatibleState(
                f"The table {self.name} holds a state for {self.turn.key!r} that "
                f"{schema.model.__name__} does not accept. Give new fields a default, or convert "
                f"old states with flow.table(..., upgrade=). {type(error).__name__}: {error}"
            ) from error

    def borrow(self) -> Any:
        """The key's state, for a handler that may change it and then not return it."""
        turn, schema = self.turn, self._schema
        row = turn.row
        stored, state, row[self._memo] = row[self.cell], row[self._memo], None
        if stored is None or (schema.remember_ms and self.due(stored) <= turn.time_ms):
            return schema.initial()
        return self.decode(stored) if state is None else state

    def change(self, state: object, events: Sequence[object] = ()) -> None:
        turn, remember_ms = self.turn, self._schema.remember_ms
        row = turn.row
        if state is DELETE:
            row[self.cell] = row[self._memo] = None
        else:
            expires_ms = turn.time_ms + remember_ms if remember_ms else NEVER
            # An older event that comes later must not bring the expiry forward.
            if remember_ms and row[self.cell] and (was_ms := self.due(row[self.cell])) < NEVER:
                expires_ms = max(expires_ms, was_ms)
            row[self.cell] = stamp(expires_ms, self._encode(state))
        if events != ():
            self._publish(events)

    def _encode(self, state: object) -> bytes:
        """It is read back at once, so a state that would not restore fails its own event."""
        turn, schema, content = self.turn, self._schema, self._content
        if type(state) is not schema.model:
            raise RecordError(
                f"a handler returned {type(state).__name__}; it must return the new "
                f"{schema.model.__name__}, or DELETE"
            )
        parse = schema.codec.parse
        document = check_size(schema.codec.shape.write(state))
        try:
            restored = turn.row[self._memo] = parse(document)
        except INVALID as error:
            raise RecordError(
                f"the new state does not read back: {dead_letters.describe(error)}. A "
                "table's model must read the JSON that it writes, which has no infinity or NaN"
            ) from None
        if content(restored) != content(state) and not _differ_in_caches(restored, state):
            raise RecordError(
                f"this {schema.model.__name__} changes when it is written as JSON and read, as do "
                "private attributes, excluded fields, one-way aliases, and tuples or sets in a "
                "field of no such type"
            )
        turn.unsealed_bytes += len(document)
        return document

    def _publish(self, events: Sequence[object]) -> None:
        if not isinstance(events, (list, tuple)):
            raise RecordError("a handler emits events by returning (state, [event, ...])")
        for emitted in events:
            if self._emit is None:
                raise RecordError(
                    f"a handler emitted an event, but nothing reads {self.name}.events"
                )
            self._emit(emitted, None)


def _differ_in_caches(restored: object, state: object) -> bool:
    """Whether all that differs is cached properties, which need not come back."""
    if not isinstance(state, BaseModel):
        return False
    declared = attrgetter(*type(state).__pydantic_fields__, *_UNDECLARED)
    return bool(declared(restored) == declared(state))
