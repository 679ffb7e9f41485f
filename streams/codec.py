"""Turns records into models and back: JSON in the body, and chosen fields in headers."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import msgspec
from pydantic import BaseModel, PydanticUserError, TypeAdapter, ValidationError

from ingather.streams.errors import FlowError, RecordError

T = TypeVar("T")
Headers = Sequence[tuple[str, bytes | None]]

_split_object = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


@dataclass(frozen=True)
class Header:
    """Marks a field that travels in a Kafka header: `id: Annotated[str, Header("ce_id")]`."""

    name: str


class JsonCodec(Generic[T]):
    """A document is a record's whole content as JSON: its body, with header fields merged in."""

    def __init__(self, model: type[T]) -> None:
        self._model = model
        try:
            adapter = TypeAdapter(model)
            adapter.rebuild()
        except (PydanticUserError, NameError) as error:
            raise FlowError(f"{model!r} cannot be a model: {error}") from error
        self._validator, self._serializer = adapter.validator, adapter.serializer
        self.parse = self._validator.validate_json
        is_model = isinstance(model, type) and issubclass(model, BaseModel)
        fields: dict[str, Any] = model.model_fields if is_model else {}  # type: ignore[attr-defined]
        self.header_fields = {
            mark.name: field.alias or name
            for name, field in fields.items()
            for mark in field.metadata
            if isinstance(mark, Header)
        }

        self.has_headers = bool(self.header_fields)

    def merge_headers(self, body: bytes, headers: Headers) -> bytes:
        document: dict[str, object] = dict(_split_object(body))
        for name, value in headers:
            if name in self.header_fields and value is not None:
                document[self.header_fields[name]] = value.decode()
        return msgspec.json.encode(document)

    def conform(self, value: object) -> T:
        """The value as the topic's model. Raises if it is something else."""
        if type(value) is self._model:
            return value
        try:
            conformed: T = self._validator.validate_python(value, from_attributes=True)
        except ValidationError as error:
            if any(problem["loc"] for problem in error.errors()):
                raise
            raise RecordError(f"a {error.title} was expected, not {type(value).__name__}") from None
        return conformed

    def document(self, value: T) -> bytes:
        return self._serializer.to_json(value, by_alias=True, warnings="error")

    def encode(self, value: T) -> tuple[bytes, Headers]:
        document = self.document(value)
        if not self.header_fields:
            return document, []
        body, headers = _split_object(document), []
        for name, field in self.header_fields.items():
            raw = bytes(body.pop(field))
            if raw != b"null":
                headers.append(
                    (name, msgspec.json.decode(raw).encode() if raw[:1] == b'"' else raw)
                )
        return msgspec.json.encode(body), headers
