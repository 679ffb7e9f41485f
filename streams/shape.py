"""One face for the kinds of model: whatever pydantic validates, and msgspec Structs."""

import dataclasses
import typing
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from datetime import date, datetime, time
from decimal import Decimal
from enum import Enum
from typing import Any, NamedTuple, Protocol
from uuid import UUID

import msgspec
from pydantic import BaseModel, PydanticUserError, TypeAdapter, ValidationError
from pydantic_core import SchemaValidator

from ingather.streams.errors import FlowError, RecordError

INVALID = (ValidationError, msgspec.DecodeError)

_CONVERTERS = "function-before", "function-wrap", "function-plain", "json"
_ONE_WAY = "serialization_exclude", "computed_fields", "ser_json_", "val_json_"


class Field(NamedTuple):
    name: str
    """As it is spelled in JSON that is read."""
    annotation: Any
    marks: tuple[object, ...]
    required: bool


class Shape(Protocol):
    parse: Callable[[bytes], Any]
    fields: list[Field]

    def convert(self, data: object) -> Any:
        """The model, from plain data or an object with its attributes. Text counts as a number."""

    def write(self, value: Any) -> bytes:
        """As JSON, unchecked."""

    def check(self, value: Any, document: bytes) -> None:
        """Raises if the value breaks its model, as one can that was changed after it was made."""

    def to_plain(self, value: Any) -> Any: ...


def shape_of(model: Any) -> Shape:
    try:
        is_struct = isinstance(model, type) and issubclass(model, msgspec.Struct)
        return _Struct(model) if is_struct else _Pydantic(model)
    except (PydanticUserError, NameError, TypeError) as error:
        raise FlowError(f"{model!r} cannot be a model: {error}") from error


def parse_stored(parse: Callable[[bytes], Any], document: bytes) -> Any:
    """msgspec nests as deep as the stack allows, which may be less than when this was stored."""
    try:
        return parse(document)
    except RecursionError:
        with ThreadPoolExecutor(1) as empty_stack:
            return empty_stack.submit(parse, document).result()


class _Pydantic:
    def __init__(self, model: Any) -> None:
        adapter: TypeAdapter[Any] = TypeAdapter(model)
        adapter.rebuild()
        # Looking each text value up in pydantic's cache costs more than making it.
        self._validator = SchemaValidator(adapter.core_schema, {"cache_strings": "keys"})
        self._serializer, self._to_json = adapter.serializer, adapter.serializer.to_json
        self._reads_its_own = _is_symmetric(adapter.core_schema)
        self.parse: Callable[[bytes], Any] = self._validator.validate_json
        self.fields = []
        if isinstance(model, type) and issubclass(model, BaseModel):
            for name, field in model.model_fields.items():
                marks, alias = tuple(field.metadata), field.validation_alias
                self.fields.append(
                    Field(
                        alias if isinstance(alias, str) else name,
                        field.annotation,
                        marks,
                        field.is_required(),
                    )
                )
        elif dataclasses.is_dataclass(model):
            hints = typing.get_type_hints(model, include_extras=True)
            for member in dataclasses.fields(model):
                required = member.default is member.default_factory is dataclasses.MISSING
                self.fields.append(_field(member.name, hints[member.name], required))

    def convert(self, data: object) -> Any:
        try:
            return self._validator.validate_python(data, from_attributes=True)
        except ValidationError as error:
            if any(
                problem["loc"] or problem["type"].endswith("_error") for problem in error.errors()
            ):
                raise
            raise RecordError(
                f"expected {error.title}, not {type(data).__name__}; convert it with map()"
            ) from None

    def write(self, value: Any) -> bytes:
        return self._to_json(value, by_alias=True, warnings=False, fallback=msgspec.to_builtins)

    def check(self, value: Any, document: bytes) -> None:
        if self._reads_its_own:
            try:
                self._validator.validate_json(document, strict=True)
                return
            except ValidationError:
                self.parse(document)  # which would take "5" for an int, so check types as well
        self._to_json(value, warnings="error", fallback=msgspec.to_builtins)

    def to_plain(self, value: Any) -> Any:
        return _without_enums(self._serializer.to_python(value, by_alias=True, warnings="error"))


class _Struct:
    def __init__(self, model: type[msgspec.Struct]) -> None:
        self._model = model
        self.parse: Callable[[bytes], Any] = msgspec.json.Decoder(model, strict=False).decode
        self.fields = [
            _field(f.encode_name, f.type, f.required) for f in msgspec.structs.fields(model)
        ]

    def convert(self, data: object) -> Any:
        return msgspec.convert(data, self._model, strict=False, from_attributes=True)

    def write(self, value: Any) -> bytes:
        return msgspec.json.encode(value)

    def check(self, value: Any, document: bytes) -> None:
        self.parse(document)

    def to_plain(self, value: Any) -> Any:
        return msgspec.to_builtins(
            value, builtin_types=(bytes, datetime, date, time, Decimal, UUID)
        )


def _is_symmetric(schema: object) -> bool:
    """Whether a pydantic core schema reads the JSON that it writes."""
    if isinstance(schema, list | tuple):
        return all(map(_is_symmetric, schema))
    if not isinstance(schema, dict):
        return True
    return (
        schema.get("type") not in _CONVERTERS
        and "serialization" not in schema
        and schema.get("serialization_alias") == schema.get("validation_alias")
        and not any(str(name).startswith(_ONE_WAY) and value for name, value in schema.items())
        and all(map(_is_symmetric, schema.values()))
    )


def _without_enums(data: Any) -> Any:
    if isinstance(data, dict):
        return {_without_enums(key): _without_enums(value) for key, value in data.items()}
    if isinstance(data, list | tuple | set | frozenset):
        return [_without_enums(item) for item in data]
    return data.value if isinstance(data, Enum) else data


def _field(name: str, hint: Any, required: bool) -> Field:
    annotation, *marks = (
        typing.get_args(hint) if typing.get_origin(hint) is typing.Annotated else (hint,)
    )
    return Field(name, annotation, tuple(marks), required)
