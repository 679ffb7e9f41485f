"""Files past the limits of docs/limits.md."""

import tempfile
from pathlib import Path

import pytest

from ingather.files import BadRow, Dialect, FileError, read_file
from tests.unit.test_files import SALES
from tests.unit.test_limits_cap import capped

HEADER, GOOD = "order_id;price;sold_at;tags\n", "a;1;2024-01-01;[]\n"
LONG = 4_000_000


def read(lines, name="sales.csv"):
    """The problem of each row, or None."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, name)
        with path.open("w") as file:
            file.writelines(lines)
        rows = read_file(path, SALES, Dialect(), lambda _: None)
        return [row.problem if isinstance(row, BadRow) else None for row in rows]


@capped
def test_a_huge_or_deep_cell_costs_only_its_row():
    for row, cause in [
        (f"a;1{' ' * LONG}1;2024-01-01", "1,000 characters"),
        (f"a;1;{'1' * LONG} x", "1,000 characters"),
        (f"a;1;2024-01-01;{'[' * LONG}", "recursion"),
        (f"{'a' * LONG};1;2024-01-01", "the limit is 1,000"),
        (f"a;1;2024-01-01{';' * LONG}x", "cells"),
    ]:
        before, problem, after = read([HEADER, GOOD, f"{row}\n", GOOD])
        assert (before, after) == (None, None)
        assert cause in problem, problem
    deep = (f"a;1;2024-01-01;{'[' * depth}{']' * depth}\n" for depth in range(900, 1000))
    assert [bool(problem) for problem in read([HEADER, *deep, GOOD])] == [True] * 100 + [False]
    line = '{"order_id":"a","price":1,"sold_at":"2024-01-01","tags":%s}\n'
    problem, after = read([line % ("[" * LONG), line % "[]"], "sales.jsonl")
    assert ("recursion limit" in problem, after) == (True, None)


@capped
def test_a_line_or_a_row_past_the_limit_refuses_the_file_and_names_its_place():
    with pytest.raises(FileError, match=":3: the line is over 4,194,304"):
        read([HEADER, GOOD, "x" * 2 * LONG])
    with pytest.raises(FileError, match=":3: the row is over 4,194,304"):
        read([HEADER, GOOD, '"\n', *['";"\n'] * LONG])
    with pytest.raises(FileError, match="the header has no column"):
        read(["x" * 100_000 + ";" + HEADER, GOOD])


@capped
def test_many_wide_rows_are_not_all_held_at_once():
    wide = f"a;1;2024-01-01{';' * LONG}\n"
    assert read([HEADER, *[wide] * 40]) == [None] * 40
