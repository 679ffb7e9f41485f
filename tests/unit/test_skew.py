import json

import pytest
from aiokafka.partitioner import DefaultPartitioner
from click.testing import CliRunner

from ingather.cli import main


def skew(*arguments, input=None):
    return CliRunner().invoke(main, ["skew", *arguments], input=input)


def test_a_small_range_of_keys_is_uneven():
    report = json.loads(skew("--json", *map(str, range(101))).output)
    placed = [DefaultPartitioner()(b"%d" % key, range(8), range(8)) for key in range(101)]
    loads = [placed.count(partition) for partition in range(8)]
    assert [load["records"] for load in report["partitions"]] == loads
    assert report["busiest_over_mean"] == round(max(loads) * 8 / 101, 2) > 1.2


@pytest.mark.parametrize("saved", [b"a\nb\na\n", b"\xef\xbb\xbfa\r\n\r\nb \r\na", b"a\rb\ra\r"])
def test_a_file_of_keys_however_it_was_saved(saved):
    assert skew("--file", "-", input=saved).output == skew("a", "b", "a").output


def test_a_key_cannot_write_to_the_terminal():
    assert "'\\x1b[2J'" in skew("\x1b[2J", "\x1b[2J").output


@pytest.mark.parametrize(
    ("arguments", "input", "cause"),
    [
        ([], None, "Give keys"),
        (["--file", "-"], b"\n", "no records"),
        (["--file", "-"], b"\xff", "not UTF-8"),
    ],
)
def test_bad_input_is_named(arguments, input, cause):
    result = skew(*arguments, input=input)
    assert result.exit_code
    assert cause in result.output
