"""Values as steps store them: a tag byte, then the topic's own document or a pickle.

A value that comes straight from a topic is never encoded again. Steps pass it on together with
its frozen form, or with None once a user's function has made a new value.
"""

from collections.abc import Mapping
from typing import Any

from pydantic_core import to_json

from ingather.streams.errors import RecordError
from ingather.streams.topic import Topic
from ingather.tables import values
from ingather.tables.errors import IncompatibleState

MAX_VALUE_BYTES = 1 << 20
_PICKLED = 0


class Freezer:
    def __init__(self, topics: Mapping[str, Topic[Any]], tagged: list[str]) -> None:
        """`tagged` lists the topics that have ever had a tag, and gains the new ones."""
        tagged += [name for name in topics if name not in tagged]
        self._tagged = tagged
        self._parsers = {self.tag(name)[0]: topic.codec.parse for name, topic in topics.items()}

    def tag(self, topic: str) -> bytes:
        return bytes([self._tagged.index(topic) + 1])

    def freeze(self, value: object, frozen: bytes | None) -> bytes:
        if frozen is None:
            frozen = bytes([_PICKLED]) + values.dump(value)
        if len(frozen) > MAX_VALUE_BYTES:
            raise RecordError(
                f"a value of {len(frozen):,} bytes cannot be stored; "
                f"the limit is {MAX_VALUE_BYTES:,}"
            )
        return frozen

    def thaw(self, frozen: bytes) -> Any:
        tag = frozen[0]
        if tag != _PICKLED and tag not in self._parsers:
            raise IncompatibleState(
                f"An open group holds a record from {self._tagged[tag - 1]}, which the flow no "
                "longer reads. Keep reading that topic until its groups have closed."
            )
        try:
            return values.load(frozen[1:]) if tag == _PICKLED else self._parsers[tag](frozen[1:])
        except Exception as error:
            raise IncompatibleState(
                "An open group holds a value that the flow's models no longer accept. Give new "
                "fields a default, and keep old classes importable, until such groups have "
                f"closed. {type(error).__name__}: {error}"
            ) from error

    def as_json(self, frozen: bytes) -> bytes:
        return to_lenient_json(self.thaw(frozen)) if frozen[0] == _PICKLED else frozen[1:]


def to_lenient_json(value: object) -> bytes:
    """JSON for people to read, whatever the value."""
    try:
        return to_json(value, bytes_mode="base64", fallback=repr)
    except ValueError:
        return to_json(ascii(value))
