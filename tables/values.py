"""Stores values whose type no topic declares, such as a fold's total or what `map` returned.

They must come back exactly as they were, which JSON cannot do for a tuple, a set or a Decimal.
So this is pickle, held to classes that are plain data: what is in a changelog can name no function.
A model that holds only scalars is MessagePack, which is several times as fast.
"""

import contextlib
import dataclasses
import io
import pickle
import sys
from collections import Counter, OrderedDict, defaultdict, deque
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from enum import Enum
from fractions import Fraction
from functools import cache, lru_cache, reduce
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network
from operator import or_
from types import BuiltinFunctionType, FunctionType, NoneType, UnionType
from typing import Any, Union, get_args, get_origin
from uuid import UUID
from zoneinfo import ZoneInfo

import msgspec
import pydantic_core
from pydantic import AnyUrl, BaseModel

_PLAIN = {
    *(NoneType, int, float, complex, bool, str, bytes, list, tuple, dict, set, frozenset),
    *(Counter, OrderedDict, defaultdict, deque, Decimal, Fraction, UUID),
    *(date, datetime, time, timedelta, timezone, ZoneInfo, pydantic_core.TzInfo),
    *(IPv4Address, IPv4Network, IPv6Address, IPv6Network, pydantic_core.Url),
}
_SCALARS = {int, float, bool, str, bytes, type(None)}
_PROTOCOL = 5

_MODEL, _FLAT_MODEL = b"M", b"F"
_UNION = "|"
_CONSTANTS = {"UNSET": msgspec.UNSET, "MISSING": getattr(pydantic_core, "MISSING", ...)}

_Name = tuple[Any, ...]
"""A class's module and name, and then the names of its type arguments."""
_met: dict[_Name, type] = {}

_pack = msgspec.msgpack.Encoder().encode
_unpack_flat = msgspec.msgpack.Decoder(tuple[bytes, dict[str, Any], set[str] | None]).decode


def dump(value: object) -> bytes:
    """Raises for a value that would not load, which could otherwise fail no record but a task."""
    if type(value) in _SCALARS:
        return pickle.dumps(value, _PROTOCOL)
    tag, is_whole = b"", True
    if isinstance(value, BaseModel):  # naming `_model` would take longer than all the rest
        cls, state = type(value), value.__getstate__()
        is_whole = vars(value).keys() >= cls.__pydantic_fields__.keys()
        if is_whole and (flat := _dump_flat(_name(cls), state)):
            return flat
        tag, value = _MODEL, (_name(cls), state)
    file = io.BytesIO()
    file.write(tag)
    pickler = _Pickler(file, _PROTOCOL)
    pickler.dump(value)
    if pickler.met_object or not is_whole:
        try:
            load(file.getvalue())
        except Exception as error:
            raise TypeError(
                f"the value cannot be stored, as it would not load again ({error}). It must have "
                "every field, and no model may refer back to one that holds it."
            ) from None
    return file.getvalue()


def load(data: bytes) -> Any:
    tag = data[:1]
    if tag == _FLAT_MODEL:
        name, fields, given = _unpack_flat(data[1:])
        return _model(_read_name(name), _state(fields, set(fields) if given is None else given))
    if tag == _MODEL:
        return _model(*_Unpickler(io.BytesIO(data[1:])).load())
    return _Unpickler(io.BytesIO(data)).load()


def _dump_flat(name: _Name, state: dict[str, Any]) -> bytes | None:
    fields, given = state.get("__dict__", {}), state.get("__pydantic_fields_set__", set())
    if not _SCALARS.issuperset(map(type, fields.values())) or state != _state(fields, given):
        return None
    try:
        return _FLAT_MODEL + _pack(
            (_write_name(name), fields, None if given == fields.keys() else given)
        )
    except (OverflowError, UnicodeError):  # an int past 64 bits, or a lone surrogate
        return None


def _state(fields: dict[str, Any], given: set[str]) -> dict[str, Any]:
    return {
        "__dict__": fields,
        "__pydantic_extra__": None,
        "__pydantic_fields_set__": given,
        "__pydantic_private__": None,
    }


_write_name, _read_name = cache(dump), lru_cache(1024)(load)


@cache
def _is_data(cls: type) -> bool:
    named_tuple = issubclass(cls, tuple) and hasattr(cls, "_fields")
    declared = issubclass(cls, (BaseModel, Enum, msgspec.Struct, AnyUrl))
    return cls in _PLAIN or declared or named_tuple or dataclasses.is_dataclass(cls)


def _name(cls: type) -> _Name:
    name, _met[name] = _spell(cls)
    return name


@cache
def _spell(cls: type) -> tuple[_Name, type]:
    """With the class that the name stands for."""
    # A generic model such as Part[Line] exists only in a process that has spelled it out.
    generic = getattr(cls, "__pydantic_generic_metadata__", {})
    origin, arguments = generic.get("origin") or cls, tuple(map(_hint, generic.get("args", ())))
    if None in arguments:
        cls, arguments = origin, ()
    return (origin.__module__, origin.__qualname__, *arguments), cls


def _hint(hint: Any) -> _Name | None:
    """The name of a type argument, unless it has more in it than data classes."""
    origin, arguments = get_origin(hint) or hint, tuple(map(_hint, get_args(hint)))
    if origin in (Union, UnionType) and None not in arguments:
        return "", _UNION, *arguments
    if isinstance(origin, type) and _is_data(origin) and None not in arguments:
        return *_name(origin), *arguments
    return None


def _class(name: _Name) -> Any:
    if name not in _met:
        module, qualified, *arguments = name
        if qualified == _UNION:
            return reduce(or_, map(_class, arguments))
        found: Any = _met.get((module, qualified)) or _find(module, qualified)
        if not (isinstance(found, type) and _is_data(found)):
            raise pickle.UnpicklingError(
                f"{module}.{qualified} is not a data class that has been imported"
            )
        generic: Any = found
        _met[name] = generic[tuple(map(_class, arguments))] if arguments else found
    return _met[name]


def _find(module: str, name: str) -> object:
    with contextlib.suppress(KeyError, AttributeError):
        return reduce(getattr, name.split("."), sys.modules[module])
    # A class that was made in a function is no attribute of its module.
    classes: list[type] = [object]
    for cls in classes:
        if (cls.__module__, cls.__qualname__) == (module, name):
            return cls
        subclasses: list[type] = type.__subclasses__(cls)
        classes += [subclass for subclass in subclasses if subclass.__bases__[0] is cls]
    return None


def _model(name: _Name, state: dict[str, Any]) -> BaseModel:
    """Fields added since it was stored take their defaults. Validators do not run again."""
    cls, fields = _class(name), state["__dict__"]
    for added, field in cls.__pydantic_fields__.items():
        if added not in fields:
            if field.is_required():
                raise pickle.UnpicklingError(f"{cls.__name__}.{added} has no value and no default")
            fields[added] = field.get_default(call_default_factory=True, validated_data=fields)
    model: BaseModel = cls.__new__(cls)
    model.__setstate__(state)
    return model


def _struct(cls: type[msgspec.Struct], fields: dict[str, Any]) -> msgspec.Struct:
    struct = cls(**fields)
    if hasattr(cls, "__post_init__"):  # which has had its say already
        for name, value in fields.items():
            msgspec.structs.force_setattr(struct, name, value)
    return struct


def _blank(name: _Name) -> object:
    return object.__new__(_class(name))


def _fill(instance: Any, state: dict[str, Any]) -> None:
    """A dataclass gains the defaults of new fields, as a model does."""
    for field in dataclasses.fields(instance):
        if field.name not in state and field.default_factory is not dataclasses.MISSING:
            state[field.name] = field.default_factory()
        elif field.name not in state and field.default is not dataclasses.MISSING:
            state[field.name] = field.default
    for name, value in state.items():
        object.__setattr__(instance, name, value)


def _constant(name: str) -> object:
    return _CONSTANTS[name]


# These names are part of the stored format.
_HELPERS = {f.__name__: f for f in (_class, _model, _struct, _blank, _fill, _constant)}


class _Pickler(pickle.Pickler):
    met_object = False
    """Anything but built-in scalars and containers."""

    def reducer_override(self, obj: Any) -> Any:
        self.met_object = True
        if obj is _model:
            return NotImplemented
        if isinstance(obj, BaseModel):
            return _model, (_name(type(obj)), obj.__getstate__())
        if isinstance(obj, msgspec.Struct):
            return _struct, (type(obj), msgspec.structs.asdict(obj))
        if dataclasses.is_dataclass(type(obj)) and not isinstance(obj, Enum):
            names = {*getattr(obj, "__dict__", ()), *(f.name for f in dataclasses.fields(obj))}
            names.discard("__orig_class__")
            state = {name: getattr(obj, name) for name in sorted(names) if hasattr(obj, name)}
            return _blank, (_name(type(obj)),), state, None, None, _fill
        for name, constant in _CONSTANTS.items():
            if obj is constant:
                return _constant, (name,)
        if isinstance(obj, ZoneInfo):
            return ZoneInfo, (obj.key,)
        if isinstance(obj, type) and _is_data(obj):
            return _class, (_name(obj),)
        if isinstance(obj, type | FunctionType | BuiltinFunctionType) and (
            obj not in _HELPERS.values()
        ):
            raise TypeError(
                f"{obj.__qualname__} cannot be stored. Use pydantic models, dataclasses, enums, "
                "built-in containers and standard value types."
            )
        return NotImplemented


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if module != __name__ or name not in _HELPERS:
            raise pickle.UnpicklingError(f"{module}.{name} is not a data class")
        return _HELPERS[name]
