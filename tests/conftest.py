import csv
import os
from pathlib import Path

import pytest

DATA = Path(os.environ.get("INGATHER_DATA") or Path(__file__).parents[2] / "shared" / "data")


@pytest.fixture
def public_data():
    """Reads a public data set, which is not part of the project."""

    def read(name):
        if not (DATA / name).exists():
            pytest.skip(f"{name} is not in {DATA}")
        with (DATA / name).open(newline="") as file:
            return list(csv.DictReader(file))

    return read
