"""Typed topics."""

from collections.abc import Callable
from typing import Any, Generic, NamedTuple, TypeVar

from pydantic import BaseModel

from ingather.streams.checks import check_function, check_name
from ingather.streams.codec import Codec, Headers, JsonCodec, OtherCodec
from ingather.streams.errors import FlowError
from ingather.streams.keys import Key, Partitioner, as_text

T = TypeVar("T")
U = TypeVar("U")
T_co = TypeVar("T_co", covariant=True)


class Output(NamedTuple):
    """A record to write."""

    topic: str
    key: bytes
    value: bytes
    headers: Headers
    partition: int | None = None
    """None to place it by its key."""


class Topics(Generic[T_co]):
    """Topics that are read as one stream: `SENT | PROCESSED`."""

    def __init__(self, *topics: "Topic[Any]") -> None:
        self.topics = tuple(dict.fromkeys(topics))

    def __or__(self, other: "Topics[U]") -> "Topics[T_co | U]":
        return Topics(*self.topics, *other.topics)


class Topic(Topics[T]):
    """A Kafka topic, the model of its records, and where in a record the routing key is.

    `partitioner` is how its producers place keys. A wrong one costs speed, never a result.
    """

    def __init__(
        self,
        name: str,
        model: type[T],
        *,
        key: Callable[[T], Key],
        partitioner: Partitioner = "murmur2",
        codec: Codec | None = None,
    ) -> None:
        super().__init__(self)
        self.name = check_name(name, "topic")
        if isinstance(model, BaseModel):
            raise FlowError(f"A model is a class. Write {type(model).__name__}, with no ().")
        if hasattr(model, "__is_model__"):
            raise FlowError("A faust.Record cannot be a model. Make it a pydantic BaseModel.")
        if codec is not None and not (hasattr(codec, "decode") and hasattr(codec, "encode")):
            raise FlowError("codec= needs an object with decode() and encode(), such as Avro(url).")
        check_function(key, "key=", "record")
        if partitioner not in ("murmur2", "crc32"):
            raise FlowError(f'partitioner= is {partitioner!r}. Give "murmur2" or "crc32".')
        self.key, self.partitioner, self._key_role = key, partitioner, f"key for {name}"
        self.codec = JsonCodec(model) if codec is None else OtherCodec(model, codec, name)
        self.plain = self if codec is None else Topic(name, model, key=key, partitioner=partitioner)
        """Its twin in JSON, for work that must not reach a schema registry."""

    def __repr__(self) -> str:
        return f"Topic({self.name!r})"

    def encode(self, value: T) -> Output:
        """The key, body and headers that a producer should send for this value."""
        return self._encode(value, False)

    def decode(self, body: bytes, headers: Headers = ()) -> T:
        """The value in a record that a consumer read."""
        if self.codec.has_headers:
            body = self.codec.merge_headers(body, headers)
        value: T = self.codec.parse(body)
        return value

    def _encode(self, value: T, is_valid: bool) -> Output:
        codec, key_of = self.codec, self.key
        if type(value) is not codec.model:
            value = codec.conform(value)
        body, headers = codec.encode(value, is_valid)
        key = as_text(key_of(value), self._key_role).encode()
        return Output._make((self.name, key, body, headers, None))
