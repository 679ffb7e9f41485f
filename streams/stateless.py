"""Steps that remember nothing."""

from collections.abc import Callable, Iterable, Mapping
from itertools import islice
from typing import Any

from pydantic import BaseModel

from ingather.streams.allowance import MAX_PARTS, Allowance
from ingather.streams.errors import RecordError
from ingather.streams.freezer import is_as_read
from ingather.streams.step import Step
from ingather.streams.topic import Topic
from ingather.streams.turn import Inlet, Turn


class Transform(Step):
    """Applies a user's function, and passes on what comes of it."""

    def __init__(self, name: str, turn: Turn, function: Callable[[Any], Any], emit: Inlet) -> None:
        super().__init__(name, turn)
        self._function, self._emit = function, emit

    def take(self, value: object, frozen: bytes | None) -> None:
        raise NotImplementedError


class Map(Transform):
    def take(self, value: object, frozen: bytes | None) -> None:
        self._emit(self._function(value), None)


class Filter(Transform):
    def take(self, value: object, frozen: bytes | None) -> None:
        if self._function(value):
            self._emit(value, frozen)
        else:
            self.count("filtered")


class Split(Transform):
    def take(self, value: object, frozen: bytes | None) -> None:
        turn, outer, empty = self.turn, self.turn.allowance, True
        outbox = turn.outbox
        allowance = turn.allowance = outer or Allowance(turn.unsealed_bytes + outbox.size_bytes)
        try:
            for part in check_parts(self._function(value)):
                empty = False
                allowance.spend(turn.unsealed_bytes + outbox.size_bytes)
                self._emit(part, None)
        finally:
            turn.allowance = outer
        if empty:
            self.count("empty")


def check_parts(parts: Iterable[Any]) -> Iterable[Any]:
    # All but None are iterable, but never meant so.
    if type(parts) is not list and isinstance(parts, BaseModel | Mapping | str | bytes | None):
        raise RecordError(f"split() needs a list of parts, and got a {type(parts).__name__}")
    return parts


def list_parts(parts: Iterable[Any]) -> list[Any]:
    """One more than is allowed is enough for the split to be refused."""
    return list(islice(check_parts(parts), MAX_PARTS + 1))


class Write(Step):
    def __init__(self, turn: Turn, topic: Topic[Any]) -> None:
        super().__init__(f"to({topic.name})", turn)
        self._topic = turn.placement.topic(topic)

    def take(self, value: object, frozen: bytes | None) -> None:
        self.turn.send(self._topic._encode(value, is_as_read(frozen)))


class Drop(Step):
    def take(self, value: object, frozen: bytes | None) -> None:
        self.count("dropped")
