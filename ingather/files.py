"""Reads a topic's values from CSV and JSON Lines files, as people and spreadsheets save them."""

import csv
import itertools
import logging
import re
import reprlib
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import ValidationError

from ingather.cells import CellError, Cells, Dialect
from ingather.streams.shape import Field
from ingather.streams.topic import Output, Topic
from ingather.tables.errors import Halt

__all__ = ["BadRow", "Dialect", "FileError", "Row", "read_file"]

log = logging.getLogger(__name__)

_MAX_LINE_CHARS, _MAX_HEADER_CHARS = 4 << 20, 100_000
_HEAD_LINES, _SAMPLE_ROWS = 50, 2000
_SEPARATORS = ",;\t|"


class FileError(Exception):
    """The file as a whole cannot be read."""


class Row(NamedTuple):
    line: int
    size_bytes: int
    value: Any
    output: Output


class BadRow(NamedTuple):
    file: str
    line: int
    field: str
    problem: str

    def __str__(self) -> str:
        return f"{self.file}:{self.line}: {self.field + ': ' if self.field else ''}{self.problem}"


def read_file(
    path: Path, topic: Topic[Any], dialect: Dialect, progress: Callable[[int], None]
) -> Iterator[Row | BadRow]:
    unreported = 0

    def counted(lines: Iterable[str]) -> Iterator[str]:
        nonlocal unreported
        for number, line in enumerate(lines, 1):
            if len(line) > _MAX_LINE_CHARS:
                raise FileError(f"{path}:{number}: the line is over {_MAX_LINE_CHARS:,} characters")
            if "\0" in line:
                raise UnicodeError("it holds NUL bytes")
            unreported += len(line)
            progress(len(line))
            yield line

    try:
        with path.open(encoding=dialect.encoding, newline="") as file:
            lines = counted(iter(lambda: file.readline(_MAX_LINE_CHARS + 1), ""))
            head = list(itertools.islice(lines, _HEAD_LINES))
            first = "".join(head).lstrip()[:1]
            if first == "[" and path.suffix.lower().startswith(".json"):
                raise FileError(f"{path} holds a JSON array. Give one object on each line.")
            is_json = first == "{" or path.suffix.lower() in (".jsonl", ".ndjson")
            read = _json_lines if is_json else _csv_rows
            for line, load in read(path, head, lines, topic, dialect) if first else ():
                try:
                    value = load()
                    yield Row(line, unreported, value, topic.encode(value))
                    unreported = 0
                except Halt:
                    raise
                except Exception as error:
                    yield BadRow(str(path), line, *_blame(error))
    except UnicodeError as error:
        raise FileError(
            f"{path} is not {dialect.encoding.removesuffix('-sig')} text ({error}). Save it as "
            "UTF-8, or name its encoding, as in --encoding utf-16 or --encoding cp1252."
        ) from error
    except (OSError, LookupError) as error:
        raise FileError(str(error)) from error


def bundled(rows: Iterable[Row | BadRow], size: int) -> Iterator[list[Row] | BadRow]:
    """Good rows in lists. A bad one comes at once, so that a later FileError cannot hide it."""
    bundle: list[Row] = []
    for row in rows:
        if isinstance(row, BadRow):
            yield row
            continue
        bundle.append(row)
        if len(bundle) == size:
            yield bundle
            bundle = []
    if bundle:
        yield bundle


Loaders = Iterator[tuple[int, Callable[[], Any]]]


def _json_lines(
    path: Path, head: list[str], rest: Iterator[str], topic: Topic[Any], _: Dialect
) -> Loaders:
    for number, line in enumerate(itertools.chain(head, rest), 1):
        if line.strip():
            yield number, partial(topic.codec.shape.parse, line.encode())


def _csv_rows(
    path: Path, head: list[str], rest: Iterator[str], topic: Topic[Any], dialect: Dialect
) -> Loaders:
    shape = topic.codec.shape
    skipped, separator, header = _find_header(path, head, shape.fields)
    names = [_plain(cell) for cell in header]
    columns = {
        field: names.index(_plain(field.name)) for field in _matched(path, shape.fields, names)
    }
    unfilled = [field.name for field in shape.fields if field not in columns]
    unused = [
        name for index, name in enumerate(header) if name.strip() and index not in columns.values()
    ]
    if unfilled and unused:
        log.warning("%s: no column for %s, and no field for the columns %s", path, unfilled, unused)
    csv.field_size_limit(_MAX_LINE_CHARS)
    line = read_chars = row_start = 0

    def lines() -> Iterator[str]:
        nonlocal read_chars
        for text in itertools.chain(head[skipped + 1 :], rest):
            read_chars += len(text)
            if read_chars - row_start > _MAX_LINE_CHARS:  # quotes let a row span any number
                raise FileError(
                    f"{path}:{line}: the row is over {_MAX_LINE_CHARS:,} characters, or a quote "
                    "is out of place"
                )
            yield text

    reader = csv.reader(lines(), delimiter=separator, skipinitialspace=True, strict=True)

    def numbered() -> Iterator[tuple[int, list[str]]]:
        nonlocal line, row_start
        while True:
            line, row_start = skipped + 2 + reader.line_num, read_chars
            try:
                row = next(reader, None)
            except csv.Error as error:
                if skipped + 2 + reader.line_num > line + 1:  # it has swallowed other rows
                    raise FileError(f"{path}:{line}: a quote is out of place ({error})") from error
                yield line, []
                continue
            if row is None:
                return
            if any(map(str.strip, row)) and row != header:
                yield line, row

    def load(row: list[str]) -> Any:
        if not row:
            raise CellError("", "a quote is out of place")
        if any(map(str.strip, row[len(header) :])):
            raise CellError("", f"the row has {len(row)} cells, and the header {len(header)}")
        return shape.convert(cells.read(row))

    rows = numbered()
    sample = []
    for entry in rows:
        sample.append(entry)
        if len(sample) == _SAMPLE_ROWS or read_chars > _MAX_LINE_CHARS:
            break
    cells = Cells(columns, dialect, separator, [row for _, row in sample])
    for number, row in itertools.chain(sample, rows):
        yield number, partial(load, row)


def _find_header(path: Path, head: list[str], fields: list[Field]) -> tuple[int, str, list[str]]:
    """The line that names the most fields, so that a title above it does no harm."""
    if not fields:
        raise FileError(f"{path}: a CSV file needs a model with fields.")
    wanted = {_plain(field.name) for field in fields}
    readings = (
        (number, separator, _header_cells(line, separator))
        for number, line in enumerate(head)
        for separator in _SEPARATORS
    )
    best = max(readings, key=lambda reading: len(wanted.intersection(map(_plain, reading[2]))))
    found = set(map(_plain, best[2]))
    missing = [field.name for field in fields if field.required and _plain(field.name) not in found]
    if missing or wanted.isdisjoint(found):
        absent = ", ".join(missing or (field.name for field in fields))
        raise FileError(f"{path}:{best[0] + 1}: the header has no column for {absent}.")
    return best


def _header_cells(line: str, separator: str) -> list[str]:
    lines = [line] if len(line) <= _MAX_HEADER_CHARS else []
    return next(csv.reader(lines, delimiter=separator, skipinitialspace=True), [])


def _matched(path: Path, fields: list[Field], names: list[str]) -> Iterator[Field]:
    for field in fields:
        if names.count(_plain(field.name)) > 1:
            raise FileError(f"{path}: two columns could be {field.name}. Rename one.")
        if _plain(field.name) in names:
            yield field


def _plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name).casefold()


def _blame(error: Exception) -> tuple[str, str]:
    if isinstance(error, CellError):
        return error.args[0], error.args[1]
    if isinstance(error, ValidationError):
        first = error.errors()[0]
        found = first["input"]
        text = reprlib.repr(found) if isinstance(found, list | dict) else repr(found)
        shown = f" (found {text:.60})" if first["loc"] and first["type"] != "missing" else ""
        return ".".join(map(str, first["loc"])), first["msg"] + shown
    problem, _, field = str(error).partition(" - at `$.")  # as msgspec puts it
    return field.removesuffix("`"), problem
