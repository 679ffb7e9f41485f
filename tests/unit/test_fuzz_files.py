"""A damaged file gives values, bad rows with their lines, or one error for the whole."""

import random
from collections import Counter

import pytest

from ingather.files import Dialect, FileError, read_file
from tests.unit.test_files import SALES
from tests.unit.test_fuzz_records import mutate

FILES = {
    "plain.csv": "order_id,price,sold_at,tags\n"
    '7,1.5,2024-03-25T14:05,"[""a""]"\n"a\nb",2,1711375500,\n',
    "typed.csv": "Sales\r\n\r\nOrder ID;Price;Sold at;Kind;Rating\r\n"
    "7;1.234,50 €;25.03.2024 14:05;New;N/A\r\n8;(0,25);4 March 2024 2:05 PM GMT+1;USED;3",
    "lines.jsonl": '{"order_id":"7","price":1.5,"sold_at":"2024-03-25T14:05","tags":["a"]}\n' * 2,
}


@pytest.mark.parametrize("name", FILES)
def test_a_damaged_file(tmp_path, name):
    rng, path, seen = random.Random(1), tmp_path / name, Counter()
    for _ in range(1500):
        content = mutate(rng, FILES[name].encode())
        path.write_bytes(content)
        dialect = Dialect(encoding=rng.choice(["utf-8-sig", "latin-1"]))
        try:
            rows = list(read_file(path, SALES, dialect, lambda _: None))
        except FileError as error:
            rows = []
            seen["named" if str(path) in str(error) else str(error)] += 1
        lines = [row.line for row in rows]
        assert lines == sorted(set(lines) & set(range(1, len(content.splitlines()) + 1)))
        seen.update(type(row).__name__ for row in rows)
    assert seen.keys() == {"Row", "BadRow", "named"}
