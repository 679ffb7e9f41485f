import dataclasses
import math
import os
import pickle
import subprocess
import sys
from collections import Counter, defaultdict
from datetime import UTC, datetime
from decimal import Decimal
from http import HTTPStatus
from uuid import UUID
from zoneinfo import ZoneInfo

import msgspec
import pytest
from pydantic import BaseModel, HttpUrl, create_model

from ingather import Late
from ingather.tables import values


class Page(BaseModel):
    url: HttpUrl
    seen: datetime


@dataclasses.dataclass(frozen=True, slots=True)
class Point:
    x: int


class Doubled(msgspec.Struct):
    n: int
    note: str | msgspec.UnsetType = msgspec.UNSET

    def __post_init__(self):
        self.n *= 2


@pytest.mark.parametrize(
    "value",
    [
        10**30,
        {(1, "a"): {Decimal("1.10")}},
        Counter("aab"),
        defaultdict(list, a=[UUID(int=1)]),
        [datetime(2030, 1, 1, tzinfo=zone) for zone in (UTC, ZoneInfo("Europe/Oslo"))],
        Page(url="https://example.org", seen="2030-01-01T00:00+02:00"),
        Late[int](key="k", value=1, reason="closed"),
        Point(1),
        Late[list[int | None]](key="k", value=[None], reason="closed"),
        Doubled(1),
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_value_comes_back_exactly(value):
    assert repr(values.load(values.dump(value))) == repr(value)


class Loose(BaseModel, extra="allow"):
    value: object = None
    _note: str = ""


class Flat(BaseModel):
    value: object = None
    other: int = 0


@pytest.mark.parametrize(
    "field", [None, True, 1, 1.0, -0.0, math.inf, 2**64, "a", "\ud800", b"a", HTTPStatus.OK, (1,)]
)
def test_a_model_comes_back_with_its_types_and_what_was_set(field):
    noted = Loose(value=field, more=field)
    noted._note = "kept"
    for model in (Flat(value=field), Flat(value=field, other=0), noted):
        loaded = values.load(values.dump(model))
        assert ascii(loaded) == ascii(model)
        assert (loaded, loaded.model_fields_set) == (model, model.model_fields_set)


def test_a_model_gains_new_fields_that_have_defaults():
    def define(**fields):
        return create_model("Total", n=int, **fields)

    data = values.dump(define()(n=1))
    values.dump(define(unit=(str, "kg")))
    assert values.load(data).model_dump() == {"n": 1, "unit": "kg"}
    values.dump(define(unit=str))
    with pytest.raises(pickle.UnpicklingError, match="no default"):
        values.load(data)


def test_a_dataclass_gains_new_fields_that_have_defaults():
    def define(*fields):
        return dataclasses.make_dataclass("Total", ["n", *fields])

    data = values.dump(define()(1))
    values.dump(define(("notes", list, dataclasses.field(default_factory=list))))
    assert vars(values.load(data)) == {"n": 1, "notes": []}


def test_what_would_not_load_is_refused_at_once():
    parent = Late(key="k", value=[], reason="closed")
    parent.value.append(Late(key="k", value=parent, reason="closed"))
    for value in (Page.model_construct(), [NotImplemented], [parent]):
        with pytest.raises((TypeError, RecursionError)):
            values.dump(value)


@pytest.mark.parametrize("value", [len, lambda: 0, subprocess.Popen, object()])
def test_only_data_is_stored(value):
    with pytest.raises(TypeError, match="cannot be stored"):
        values.dump(value)


@pytest.mark.parametrize("call", [(os.getpid, ()), (values._class, (("subprocess", "Popen"),))])
def test_stored_bytes_can_name_only_data(call):
    class Crafted:
        def __reduce__(self):
            return call

    with pytest.raises(pickle.UnpicklingError, match="not a data class"):
        values.load(pickle.dumps(Crafted()))


def test_another_process_finds_generic_and_local_classes():
    setup = """
import sys, typing, pydantic
from ingather.tables import values
T = typing.TypeVar("T")
class Box(pydantic.BaseModel, typing.Generic[T]):
    item: T
def define():
    class Local(pydantic.BaseModel):
        n: int
    return Local
Local = define()
def make():
    return [Box[Local](item=Local(n=1)), Box[list[int]](item=[1])]
"""
    dump = [sys.executable, "-c", f"{setup}sys.stdout.buffer.write(values.dump(make()))"]
    load = [sys.executable, "-c", f"{setup}assert values.load(sys.stdin.buffer.read()) == make()"]
    subprocess.run(load, input=subprocess.check_output(dump), check=True)


def test_a_stored_model_of_scalars_still_loads():
    name = pickle.dumps((Flat.__module__, "Flat"), 5)
    stored = b"F" + msgspec.msgpack.encode([name, {"value": "a", "other": 0}, ["value"]])
    assert values.load(stored) == Flat(value="a")
