"""Values as steps store them: a tag, then the topic's own document or what `values` makes.

A value that comes straight from a topic is never encoded again. Steps pass it on together with
its frozen form, or with None once a user's function has made a new value.
"""

import contextlib
import zlib
from collections.abc import Callable, Sequence
from typing import Any

import msgspec
from pydantic_core import ValidationError, from_json, to_json

from ingather.streams.errors import RecordError, Unavailable
from ingather.streams.shape import parse_stored
from ingather.streams.topic import Topic
from ingather.tables import values
from ingather.tables.errors import IncompatibleState

MAX_VALUE_BYTES = 1 << 20
# Checks that a record can pass when it comes and fail when it is needed.
_FICKLE = {"date_future", "datetime_future", "value_error", "assertion_error"}
_TAG_BYTES = 4
_PICKLED = bytes(_TAG_BYTES)


def tag_of(topic: str) -> bytes:
    return (zlib.crc32(topic.encode()) or 1).to_bytes(_TAG_BYTES)


def is_as_read(frozen: bytes | None) -> bool:
    """Whether the value is a topic's record, which has been validated."""
    return frozen is not None and not frozen.startswith(_PICKLED)


def check_size(data: bytes) -> bytes:
    if len(data) > MAX_VALUE_BYTES:
        raise RecordError(
            f"a value of {len(data):,} bytes cannot be stored; the limit is {MAX_VALUE_BYTES:,}"
        )
    return data


def freeze(value: object, frozen: bytes | None = None) -> bytes:
    if frozen is not None and len(frozen) <= MAX_VALUE_BYTES:
        return frozen
    return check_size(frozen or _PICKLED + values.dump(value))


class Freezer:
    def __init__(self, topics: Sequence[Topic[Any]]) -> None:
        self._json_tags = {tag_of(topic.name) for topic in topics if topic.codec.is_json}
        self._parsers: dict[bytes, Callable[[bytes], Any]] = {_PICKLED: values.load}
        self._parsers |= {tag_of(topic.name): topic.codec.parse for topic in topics}

    def thaw(self, frozen: bytes) -> Any:
        parse = self._parsers.get(frozen[:_TAG_BYTES])
        if parse is None:
            raise IncompatibleState(
                "A step holds a record from a topic that the flow no longer reads. Keep reading "
                "that topic until its groups have closed and its buffers are empty."
            )
        try:
            return parse_stored(parse, frozen[_TAG_BYTES:])
        except Unavailable:
            raise
        except Exception as error:
            if (
                isinstance(error, ValidationError)
                and {e["type"] for e in error.errors()} <= _FICKLE
            ):
                raise  # the record is to blame, not the code
            raise IncompatibleState(
                "A step holds a value that the flow's models no longer accept. Give new fields a "
                "default, and keep old classes importable, until such values have been passed "
                f"on. {type(error).__name__}: {error}"
            ) from error

    def as_json(self, frozen: bytes) -> bytes:
        if frozen[:_TAG_BYTES] not in self._json_tags:
            with contextlib.suppress(ValidationError):
                return to_lenient_json(self.thaw(frozen))
        return frozen[_TAG_BYTES:]


def _plain(value: object) -> object:
    if isinstance(value, msgspec.Raw):
        return from_json(bytes(value))
    return msgspec.structs.asdict(value) if isinstance(value, msgspec.Struct) else repr(value)


def to_lenient_json(value: object) -> bytes:
    """JSON for people to read, whatever the value."""
    try:
        return to_json(value, bytes_mode="base64", inf_nan_mode="strings", fallback=_plain)
    except (ValueError, RecursionError):
        try:
            return to_json(ascii(value))
        except (ValueError, RecursionError) as error:
            return to_json(f"a {type(value).__name__} that cannot be shown: {error}")
