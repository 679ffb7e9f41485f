"""Stores values whose type no topic declares, such as a fold's total or what `map` returned.

They must come back exactly as they were, which JSON cannot do for a tuple, a set or a Decimal.
So this is pickle, held to classes that are plain data: what is in a changelog can name no function.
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
from functools import cache, reduce
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network
from types import BuiltinFunctionType, FunctionType
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo

import msgspec
import pydantic_core
from pydantic import AnyUrl, BaseModel

_PLAIN = {
    *(int, float, complex, bool, str, bytes, list, tuple, dict, set, frozenset),
    *(Counter, OrderedDict, defaultdict, deque, Decimal, Fraction, UUID),
    *(date, datetime, time, timedelta, timezone, ZoneInfo, pydantic_core.TzInfo),
    *(IPv4Address, IPv4Network, IPv6Address, IPv6Network, pydantic_core.Url),
}
_SCALARS = {int, float, bool, str, bytes, type(None)}
_PROTOCOL = 5

_met: dict[tuple[str, str], type] = {}


def dump(value: object) -> bytes:
    if type(value) in _SCALARS:
        return pickle.dumps(value, _PROTOCOL)
    file = io.BytesIO()
    _Pickler(file, _PROTOCOL).dump(value)
    return file.getvalue()


def load(data: bytes) -> Any:
    return _Unpickler(io.BytesIO(data)).load()


@cache
def _is_data(cls: type) -> bool:
    named_tuple = issubclass(cls, tuple) and hasattr(cls, "_fields")
    declared = issubclass(cls, (BaseModel, Enum, msgspec.Struct, AnyUrl))
    return cls in _PLAIN or declared or named_tuple or dataclasses.is_dataclass(cls)


def _class(module: str, name: str, *arguments: type) -> Any:
    found: Any = _met.get((module, name)) or _find(module, name)
    if not (isinstance(found, type) and _is_data(found)):
        raise pickle.UnpicklingError(f"{module}.{name} is not a data class that has been imported")
    generic: Any = _met.setdefault((module, name), found)
    return generic[arguments] if arguments else found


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


def _model(cls: type[BaseModel], state: dict[str, Any]) -> BaseModel:
    """Fields added since it was stored take their defaults. Validators do not run again."""
    fields = state["__dict__"]
    for name in cls.__pydantic_fields__.keys() - fields.keys():
        field = cls.__pydantic_fields__[name]
        if field.is_required():
            raise pickle.UnpicklingError(f"the new field {cls.__name__}.{name} has no default")
        fields[name] = field.get_default(call_default_factory=True, validated_data=fields)
    model = cls.__new__(cls)
    model.__setstate__(state)
    return model


def _struct(cls: type[msgspec.Struct], fields: dict[str, Any]) -> msgspec.Struct:
    return cls(**fields)


# These names are part of the stored format.
_HELPERS = {"_class": _class, "_model": _model, "_struct": _struct}


class _Pickler(pickle.Pickler):
    def reducer_override(self, obj: Any) -> Any:
        if isinstance(obj, BaseModel):
            return _model, (type(obj), obj.__getstate__())
        if isinstance(obj, msgspec.Struct):
            return _struct, (type(obj), msgspec.structs.asdict(obj))
        if isinstance(obj, ZoneInfo):
            return ZoneInfo, (obj.key,)
        if isinstance(obj, type) and _is_data(obj):
            # A generic model such as Part[Line] exists only in a process that has spelled it out.
            generic = getattr(obj, "__pydantic_generic_metadata__", {})
            cls, arguments = generic.get("origin") or obj, generic.get("args", ())
            if not all(isinstance(argument, type) and _is_data(argument) for argument in arguments):
                arguments = ()
            _met[cls.__module__, cls.__qualname__] = cls
            return _class, (cls.__module__, cls.__qualname__, *arguments)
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
