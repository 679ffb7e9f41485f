"""Reads a spreadsheet's cells for a model's fields. What could mean two things is an error."""

import json
import re
import types
import typing
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from datetime import date, datetime
from decimal import Decimal
from enum import Enum
from typing import Any, Literal

import dateutil.parser
import pydantic

from ingather.streams.shape import Field

_DATES = {date, pydantic.PastDate, pydantic.FutureDate}
_MOMENTS = {
    datetime,
    pydantic.AwareDatetime,
    pydantic.NaiveDatetime,
    pydantic.PastDatetime,
    pydantic.FutureDatetime,
}
_NOTHING = {"na", "n/a", "#n/a", "null", "none", "nan", "-"}
_MODEL_MARKS = ("model_fields", "__dataclass_fields__", "__struct_fields__")
_MAX_CHARS = 1000  # of a number or a date, whose patterns take quadratic time
_AS_ASCII = str.maketrans(
    "\N{MINUS SIGN}\N{FULLWIDTH HYPHEN-MINUS}\N{FULLWIDTH FULL STOP}\N{FULLWIDTH COMMA}", "--.,"
)

_CURRENCY = re.compile(r"\s*[$€£¥]\s*")
_SPACED_THOUSANDS = re.compile(r"[+-]?\d{1,3}([\s']\d{3})+([.,]\d*)?")
_EITHER_MARK = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
_WITH_MARK = {
    ".": re.compile(r"[+-]?(\d*|\d{1,3}(,\d{3})+)(\.\d*)?([eE][+-]?\d+)?"),
    ",": re.compile(r"[+-]?(\d*|\d{1,3}(\.\d{3})+)(,\d*)?([eE][+-]?\d+)?"),
}
_DAY_AND_MONTH = re.compile(r"(?<![\d:./-])(\d{1,2})([./ -])(\d{1,2})\2(\d{4}|\d\d)(?![\d:])")
_ISO = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d[\d:.]*(Z|[+-]\d\d:?\d\d)?)?")
_SINCE_1970 = re.compile(r"\d{9,10}(\.\d*)?|1\d{12}")  # seconds or ms; not 20240102120000
_NAMED_OFFSET = re.compile(r"\b(GMT|UTC)(?=[+-]\d)")  # dateutil would turn its sign round


@dataclass(frozen=True)
class Dialect:
    """What a file may not show by itself."""

    encoding: str = "utf-8-sig"
    decimal: Literal[".", ","] | None = None
    dates: Literal["dmy", "mdy"] | None = None


class CellError(Exception):
    """Its arguments are a field's name and the problem."""


class Cells:
    def __init__(
        self,
        columns: Mapping[Field, int],
        dialect: Dialect,
        separator: str,
        sample: list[list[str]],
    ) -> None:
        self._columns = [(field, index, self._reader(field)) for field, index in columns.items()]

        def sampled(*readers: object) -> Iterable[str]:
            indexes = [index for _, index, read in self._columns if read in readers]
            texts = (row[index].strip() for row in sample for index in indexes if index < len(row))
            return (text for text in texts if len(text) <= _MAX_CHARS)

        marks = {mark for text in sampled(self._number) for mark in _only_mark(_bare(text))}
        if separator == "," and (not marks or any("." in text for text in sampled(self._number))):
            marks.add(".")  # where commas part the cells, one odd cell must not outvote the points
        self._mark = dialect.decimal or _sole(marks)
        self._order = dialect.dates or _sole(
            {o for text in sampled(self._moment, self._date) for o in _only_order(text)}
        )

    def read(self, row: list[str]) -> dict[str, Any]:
        values: dict[str, Any] = {}
        for field, index, read in self._columns:
            if index >= len(row):
                if field.required:
                    raise CellError(field.name, "the row ends before this column")
                continue
            text = row[index].strip()
            is_text = read is str or (isinstance(read, _Choice) and read.has(text))
            if not text or (not is_text and text.casefold() in _NOTHING):
                if not field.required and not text:
                    continue
                if type(None) in typing.get_args(field.annotation):
                    values[field.name] = None
                    continue
                if not text:
                    raise CellError(field.name, "the cell is empty")
            try:
                values[field.name] = read(text)
            except RecursionError:
                raise CellError(field.name, "it is nested past the recursion limit") from None
            except (ValueError, ArithmeticError) as error:
                raise CellError(field.name, f"{text!r:.60}: {error}") from None
        return values

    def _reader(self, field: Field) -> Callable[[str], Any]:
        kind = field.annotation
        if typing.get_origin(kind) in (typing.Union, types.UnionType):
            options = [option for option in typing.get_args(kind) if option is not type(None)]
            kind = str if str in options else options[0]
        if typing.get_origin(kind) is typing.Annotated:
            kind = typing.get_args(kind)[0]
        if kind in (int, float, Decimal):
            return self._number
        if kind in _MOMENTS or kind in _DATES:
            return self._moment if kind in _MOMENTS else self._date
        if typing.get_origin(kind) is Literal:
            return _Choice(typing.get_args(kind))
        if isinstance(kind, type) and issubclass(kind, Enum):
            return _Choice([member.value for member in kind])
        is_model = any(hasattr(kind, mark) for mark in _MODEL_MARKS)
        is_nested = typing.get_origin(kind) or kind in (list, dict) or is_model
        return json.loads if is_nested else str.lower if kind is bool else str

    def _number(self, text: str) -> str:
        text = _bare(_short(text))
        if self._mark is None and _EITHER_MARK.fullmatch(text):
            raise ValueError(
                "is that a decimal mark? Say which it is, with --decimal . or --decimal ,"
            )
        mark = self._mark or "".join(_only_mark(text)) or "."
        if not _WITH_MARK[mark].fullmatch(text):
            raise ValueError(f"not a number with {mark!r} as its decimal mark")
        return text.replace("," if mark == "." else ".", "").replace(",", ".")

    def _moment(self, text: str) -> datetime | str:
        if _ISO.fullmatch(_short(text)) or _SINCE_1970.fullmatch(text):
            return text
        text = _NAMED_OFFSET.sub("", text)
        order, found = self._order or "".join(_only_order(text)), _DAY_AND_MONTH.search(text)
        if found and found[2] == "-" and len(found[4]) == 2:
            raise ValueError("is the year first or last? Write it with four digits")
        if found and int(found[1]) != int(found[3]):
            order = order or ("dmy" if found[2] == "." else "")
            if not order:
                raise ValueError(
                    "is the day or the month first? Say, with --dates dmy or --dates mdy"
                )
            if _only_order(text) - {order}:
                raise ValueError(f"other dates here are {order}")
        # Parsing with two defaults shows whether a part of the date was left out.
        first, second = (
            dateutil.parser.parse(
                text, default=default, dayfirst=bool(found) and order == "dmy", tzinfos=_zone
            )
            for default in (datetime(2000, 1, 1), datetime(2004, 3, 3))
        )
        if first != second:
            raise ValueError("not a whole date")
        return first

    def _date(self, text: str) -> date | str:
        moment = self._moment(text)
        return moment.date() if isinstance(moment, datetime) else moment


def _short(text: str) -> str:
    if len(text) > _MAX_CHARS:
        raise ValueError(f"a number or a date can have {_MAX_CHARS:,} characters")
    return text


def _bare(number: str) -> str:
    if not number.strip("0123456789.,"):
        return number
    number = _CURRENCY.sub("", number).translate(_AS_ASCII)
    number = re.sub(r"\d", lambda digit: str(int(digit[0])), number)  # such as full-width ones
    if _SPACED_THOUSANDS.fullmatch(number.strip("()-")):
        number = re.sub(r"[\s']", "", number)
    if number.endswith("-"):
        return f"-{number[:-1]}"
    return f"-{number[1:-1]}" if number.startswith("(") and number.endswith(")") else number


def _only_mark(number: str) -> set[str]:
    """The decimal mark that this number must have, if it shows that."""
    marks = {mark for mark, pattern in _WITH_MARK.items() if pattern.fullmatch(number)}
    if len(marks) == 2 and not _EITHER_MARK.fullmatch(number):
        return set(number) & marks  # such as 0.125, where it cannot part thousands
    return marks if len(marks) == 1 else set()


def _only_order(text: str) -> set[str]:
    found = _DAY_AND_MONTH.search(text)
    return {order for order, part in (("dmy", 1), ("mdy", 3)) if found and int(found[part]) > 12}


def _sole(options: set[str]) -> str | None:
    return next(iter(options)) if len(options) == 1 else None


class _Choice:
    def __init__(self, options: Iterable[object]) -> None:
        self._exact = {str(option): option for option in options}
        self._folded = {text.casefold(): option for text, option in self._exact.items()}

    def has(self, text: str) -> bool:
        return text.casefold() in self._folded

    def __call__(self, text: str) -> object:
        return self._exact.get(text, self._folded.get(text.casefold(), text))


def _zone(name: str | None, offset_s: int | None) -> int | None:
    if name and offset_s is None:
        raise ValueError(f"the zone {name} could mean several offsets; write one, such as +01:00")
    return offset_s
