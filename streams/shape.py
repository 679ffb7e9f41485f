"""One face for the kinds of model: whatever pydantic validates, and msgspec Structs."""

import dataclasses
import re
import typing
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from datetime import date, datetime, time
from decimal import Decimal
from enum import Enum
from typing import Any, Literal, NamedTuple, Protocol
from uuid import UUID

import msgspec
from pydantic import BaseModel, PydanticUserError, TypeAdapter, ValidationError
from pydantic_core import SchemaValidator

from ingather.streams.errors import FlowError, RecordError

INVALID = (ValidationError, msgspec.DecodeError)

_NULL = re.compile(rb"(?:^|[:,[])null")
_NOT_FINITE = "a float is infinite or NaN, which JSON would turn into a null that {} rejects"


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

    def to_json(self, value: Any, is_valid: bool = False) -> bytes:
        """Raises if a field has the wrong type, unless the caller vouches for it.

        It also raises for a float that JSON has no number for, in a field that takes no null.
        """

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
            value = self._validator.validate_python(data, from_attributes=True, by_name=True)
        except ValidationError as error:
            if any(
                problem["loc"] or problem["type"].endswith("_error") for problem in error.errors()
            ):
                raise
            raise _unrelated(data, error.title) from None
        is_blank = isinstance(value, BaseModel) and self.fields and not value.model_fields_set
        if is_blank and value is not data and not isinstance(data, Mapping):
            raise _unrelated(data, type(value).__name__)
        return value

    def write(self, value: Any) -> bytes:
        return self._to_json(value, by_alias=True, warnings=False, fallback=msgspec.to_builtins)

    def to_json(self, value: Any, is_valid: bool = False) -> bytes:
        # Asking for errors costs twice as much as writing a small model.
        warnings: Literal[False, "error"] = False if is_valid else "error"
        document = self._to_json(
            value, by_alias=True, warnings=warnings, fallback=msgspec.to_builtins
        )
        if document.find(b"null") >= 0:
            self._check_floats(value)
        return document

    def to_plain(self, value: Any) -> Any:
        return _without_enums(self._serializer.to_python(value, by_alias=True, warnings="error"))

    def _check_floats(self, value: Any) -> None:
        """Any other complaint is let pass, as many a model cannot read what it writes."""
        document = self._to_json(
            value, by_alias=True, exclude_none=True, warnings=False, fallback=msgspec.to_builtins
        )
        try:
            if _NULL.search(document):
                self.parse(document)
        except Exception as error:
            for problem in error.errors() if isinstance(error, ValidationError) else ():
                if problem["type"] == "float_type" and problem["input"] is None:
                    field = ".".join(map(str, problem["loc"])) or "the model"
                    raise RecordError(_NOT_FINITE.format(field)) from None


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

    def to_json(self, value: Any, is_valid: bool = False) -> bytes:
        document = msgspec.json.encode(value)
        try:
            if not is_valid or document.find(b"null") >= 0:
                self.parse(document)  # a Struct's constructor checks nothing
        except msgspec.ValidationError as error:
            if not is_valid or "Expected `float`, got `null`" in str(error):
                raise
        return document

    def to_plain(self, value: Any) -> Any:
        return msgspec.to_builtins(
            value, builtin_types=(bytes, datetime, date, time, Decimal, UUID)
        )


def _unrelated(data: object, model: str) -> RecordError:
    several = ", or pass on its items one by one" if isinstance(data, list) else ""
    return RecordError(
        f"expected {model}, not {type(data).__name__}; convert it with map(){several}"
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
