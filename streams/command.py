"""Commands: requests that can be rejected, and how they and their replies look on the wire."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, Literal, TypeVar

import msgspec

from ingather.streams.checks import check_name
from ingather.streams.codec import Headers, JsonCodec
from ingather.streams.errors import (
    FlowError,
    RecordError,
)
from ingather.streams.keys import Key, as_text
from ingather.streams.topic import Topic

Q = TypeVar("Q")  # the request
A = TypeVar("A")  # an acceptance
R = TypeVar("R")  # a rejection

ID, REPLY_TO, EXPIRES, QUERY = _MARKS = (
    "ingather-id",
    "ingather-reply-to",
    "ingather-expires",
    "ingather-query",
)

Status = Literal["accepted", "rejected", "failed", "expired", "unknown"]


class Envelope(msgspec.Struct, array_like=True, omit_defaults=True, gc=False):
    """A request as it came, with what its headers said."""

    body: bytes
    id: str | None
    reply_to: str | None
    expires: str | None
    query: str | None
    """The routing key, if this only asks for the outcome of an earlier request."""
    problem: str | None = None
    """Why its headers could not be read."""


@dataclass(slots=True)
class Request:
    envelope: Envelope
    key: str
    value: Any = None
    error: Exception | None = None
    """A request that makes no sense still gets as far as an answer."""


class Reply(msgspec.Struct, omit_defaults=True, gc=False):
    id: str | None
    status: Status
    body: msgspec.Raw = msgspec.Raw(b"null")
    error: str = ""
    reply_to: str = ""


_decode_reply = msgspec.json.Decoder(Reply).decode


def read_reply(document: bytes) -> Reply:
    """Whatever the bytes, it raises only ValueError."""
    try:
        return _decode_reply(document)
    except RecursionError:
        raise ValueError("the reply is nested too deeply") from None


class _RequestCodec:
    """Stands in for a JsonCodec. Its document is the envelope."""

    has_headers, is_json = True, False
    model, shape = bytes, JsonCodec(bytes).shape

    def __init__(self, topic: Topic[Any]) -> None:
        self._topic = topic
        self._decode = msgspec.msgpack.Decoder(Envelope).decode

    def merge_headers(self, body: bytes, headers: Headers) -> bytes:
        found: dict[str, str] = {}
        codec, problem = self._topic.codec, None
        for name, value in headers:
            if value is not None and name in _MARKS:
                try:
                    found[name] = value.decode()
                except UnicodeError:  # mended, two ids could become one
                    found[name] = value.decode(errors="replace")
                    problem = f"the header {name} is not UTF-8"
        if codec.has_headers and QUERY not in found:
            try:
                body = codec.merge_headers(body, headers)
            except RecursionError:
                problem = "the request is nested past the recursion limit"
            except (ValueError, RecordError) as error:
                problem = f"not a valid request: {error}"
        id, reply_to, expires, query = map(found.get, _MARKS)
        return msgspec.msgpack.encode(Envelope(body, id, reply_to, expires, query, problem))

    def parse(self, document: bytes) -> Request:
        envelope = self._decode(document)
        try:
            if envelope.problem:
                raise RecordError(envelope.problem)
            if envelope.query is not None:
                return Request(envelope, as_text(envelope.query, "routing key"))
            value = self._topic.codec.parse(envelope.body)
            return Request(envelope, as_text(self._topic.key(value), "routing key"), value)
        except Exception as error:
            return Request(envelope, "", error=error)


class _ReplyCodec:
    has_headers, is_json = False, True
    model, shape = bytes, JsonCodec(bytes).shape
    parse = staticmethod(read_reply)


def _routing_key(reply: Reply) -> str:
    """A flow's reply address is <partition>:<flow>/<step>@<deadline>/<routing key>."""
    parts = reply.reply_to.split("/", 2)
    if len(parts) < 3:
        raise RecordError("the reply's address names no routing key")
    return parts[2]


def _wire_topic(name: str, codec: Any, key: Callable[[Any], Key]) -> Topic[Any]:
    topic = Topic(name, bytes, key=key)
    topic.codec = codec
    return topic


class Command(Generic[Q, A, R]):
    """A request, and the two answers that it can have. `key` is the routing key of its table."""

    def __init__(
        self,
        name: str,
        request: type[Q],
        *,
        ok: type[A],
        rejected: type[R],
        key: Callable[[Q], Key],
    ) -> None:
        self.name = check_name(name, "command")
        if not (isinstance(ok, type) and isinstance(rejected, type)):
            raise FlowError("ok= and rejected= each take one model.")
        if issubclass(ok, rejected) or issubclass(rejected, ok):
            raise FlowError("ok= and rejected= must be unrelated classes, to be told apart.")
        self.ok, self.rejected = ok, rejected
        self.topic = Topic(f"{name}-commands", request, key=key)
        self.answers: dict[Status, JsonCodec[Any]] = {
            "accepted": JsonCodec(ok),
            "rejected": JsonCodec(rejected),
        }
        self.requests = _wire_topic(self.topic.name, _RequestCodec(self.topic), lambda r: r.key)
        self.replies = _wire_topic(f"{name}-replies", _ReplyCodec(), _routing_key)

    def __repr__(self) -> str:
        return f"Command({self.name!r})"
