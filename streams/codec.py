"""Turns records into models and back: a body in JSON or another format, and fields in headers."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Generic, Protocol, TypeVar

import msgspec

from ingather.streams.errors import RecordError
from ingather.streams.shape import shape_of

T = TypeVar("T")
Headers = Sequence[tuple[str, bytes | None]]

_split_object = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_unwrap = msgspec.msgpack.Decoder(tuple[bytes, Headers]).decode


@dataclass(frozen=True)
class Header:
    """Marks a field that travels in a Kafka header: `id: Annotated[str, Header("ce_id")]`."""

    name: str


class Codec(Protocol):
    """A format other than JSON. Raise Unavailable if the record is not to blame."""

    def decode(self, body: bytes, headers: Headers) -> object:
        """Plain data, which is then validated as the topic's model."""

    def encode(self, data: Any, topic: str) -> bytes:
        """The body for a model's plain data."""


class JsonCodec(Generic[T]):
    """A document is a record's whole content as JSON: its body, with header fields merged in."""

    is_json = True

    def __init__(self, model: type[T]) -> None:
        self.model, self.shape = model, shape_of(model)
        self.parse, self.document = self.shape.parse, self.shape.to_json
        self._header_fields = {
            mark.name: field.name
            for field in self.shape.fields
            for mark in field.marks
            if isinstance(mark, Header)
        }
        self.has_headers = bool(self._header_fields)

    def merge_headers(self, body: bytes, headers: Headers) -> bytes:
        return msgspec.json.encode({**_split_object(body), **self._from_headers(headers)})

    def conform(self, value: object) -> T:
        """The value as the model. Raises if it is something else."""
        if type(value) is self.model:
            return value
        conformed: T = self.shape.convert(value)
        return conformed

    def encode(self, value: T, is_valid: bool = False) -> tuple[bytes, Headers]:
        document = self.document(value, is_valid)
        if not self._header_fields:
            return document, []
        body, headers = _split_object(document), []
        for name, field in self._header_fields.items():
            raw = bytes(body.pop(field, b"null"))
            if raw != b"null":
                headers.append(
                    (name, msgspec.json.decode(raw).encode() if raw[:1] == b'"' else raw)
                )
        return msgspec.json.encode(body), headers

    def _from_headers(self, headers: Headers) -> dict[str, str]:
        fields = self._header_fields
        try:
            return {
                fields[name]: value.decode()
                for name, value in headers
                if name in fields and value is not None
            }
        except UnicodeDecodeError as error:
            name = next(name for name, value in headers if value == error.object)
            raise RecordError(f"the header {name} is not UTF-8") from None


class OtherCodec(JsonCodec[T]):
    """Its document is the body and the headers as they came."""

    is_json = False

    def __init__(self, model: type[T], codec: Codec, topic: str) -> None:
        super().__init__(model)
        self._codec, self._topic = codec, topic
        self.parse, self.has_headers = self._parse, True

    def merge_headers(self, body: bytes, headers: Headers) -> bytes:
        return msgspec.msgpack.encode((body, headers))

    def encode(self, value: T, is_valid: bool = False) -> tuple[bytes, Headers]:
        data = self.shape.to_plain(value)
        _, headers = super().encode(value) if self._header_fields else (b"", [])
        for field in self._header_fields.values():
            data.pop(field, None)
        return self._codec.encode(data, self._topic), headers

    def _parse(self, document: bytes) -> T:
        body, headers = _unwrap(document)
        data = self._codec.decode(body, headers)
        if self._header_fields and isinstance(data, dict):
            data = data | self._from_headers(headers)
        return self.conform(data)
