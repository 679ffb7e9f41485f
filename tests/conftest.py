import csv
import json
import os
import uuid
from pathlib import Path

import psycopg
import pytest

from tests.postgres import Postgres, find_programs

DATA = Path(os.environ.get("INGATHER_DATA") or Path(__file__).parents[2] / "shared" / "data")


def public_file(name):
    if not (DATA / name).exists():
        pytest.skip(f"{name} is not in {DATA}")
    return DATA / name


@pytest.fixture
def public_data():
    """Reads a public data set, which is not part of the project."""

    def read(name):
        with public_file(name).open(newline="") as file:
            return list(csv.DictReader(file))

    return read


@pytest.fixture
def public_lines():
    return lambda name: [json.loads(line) for line in public_file(name).read_text().splitlines()]


@pytest.fixture(scope="session")
def postgres():
    if not find_programs():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("PostgreSQL is not installed")
    with Postgres() as server:
        yield server


@pytest.fixture
def database(postgres):
    """The URL of an empty database."""
    name = f"t{uuid.uuid4().hex}"
    with psycopg.connect(postgres.url, autocommit=True) as db:
        db.execute(f"CREATE DATABASE {name}")
    return f"{postgres.url.rpartition('/')[0]}/{name}"
