import pytest

from ingather.files import BadRow, FileError, Row, bundled

GOOD, BAD = Row(1, 1, None, None), BadRow("sales.csv", 2, "price", "not a number")


def test_a_bad_row_is_told_before_a_later_error_ends_the_file():
    def rows():
        yield from (GOOD, BAD)
        raise FileError

    bundles = bundled(rows(), 16)
    assert next(bundles) == BAD
    with pytest.raises(FileError):
        next(bundles)


def test_every_good_row_is_in_one_bundle():
    assert list(bundled([GOOD, BAD, GOOD, GOOD], 2)) == [BAD, [GOOD, GOOD], [GOOD]]
