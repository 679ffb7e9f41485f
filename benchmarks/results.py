"""Where a job's answers end up: a topic, a file or a database. Each is set up for one trial."""

import contextlib
import sqlite3
import time
from base64 import urlsafe_b64decode
from typing import Protocol

import msgspec
import psycopg
from topics import answer_id

_POLL_S = 0.05


class Results(Protocol):
    topic: str | None = None

    def poll(self) -> int:
        """Wait a moment, and say how many answers there are."""

    def answers(self) -> list[str]: ...


class TopicResults(Results):
    def __init__(self, trial, read=answer_id, topic: str | None = None) -> None:
        self.topic, self._read, self._values = topic or trial.env["OUT_TOPIC"], read, []
        trial.kafka.create([self.topic], trial.partitions)
        self._reader = trial.kafka.reader(self.topic, trial.partitions)
        trial.callback(self._reader.close)

    def poll(self) -> int:
        messages = self._reader.consume(50_000, _POLL_S)
        self._values += [message.value() for message in messages if not message.error()]
        return len(self._values)

    def answers(self) -> list[str]:
        return [self._read(value) for value in self._values]


def replies(trial) -> Results:
    def read(value: bytes) -> str:
        return "{id} {status}".format_map(msgspec.json.decode(value))

    return TopicResults(trial, read, trial.inputs[0].removesuffix("commands") + "replies")


def dead_letters(flow: str, trial) -> Results:
    def read(letter: bytes) -> str:
        return answer_id(urlsafe_b64decode(msgspec.json.decode(letter)["value"]))

    return TopicResults(trial, read, f"{trial.name}-{flow}-dead-letters")


class FileResults(Results):
    def __init__(self, trial) -> None:
        self._path = trial.env["ANSWERS"] = trial.folder / "answers"
        self._path.touch()

    def poll(self) -> int:
        time.sleep(_POLL_S)
        return self._path.read_bytes().count(b"\n")

    def answers(self) -> list[str]:
        return self._path.read_text().splitlines()


class SqlResults(Results):
    def __init__(self, trial, db) -> None:
        self._db = trial.enter_context(contextlib.closing(db))
        db.execute("CREATE TABLE answers (id text)")

    def poll(self) -> int:
        time.sleep(2 * _POLL_S)
        return self._db.execute("SELECT count(*) FROM answers").fetchone()[0]

    def answers(self) -> list[str]:
        return [id for (id,) in self._db.execute("SELECT id FROM answers")]


def in_sqlite(trial) -> Results:
    path = trial.env["DATABASE"] = trial.folder / "inbox.db"
    return SqlResults(trial, sqlite3.connect(path, timeout=60, isolation_level=None))


def in_postgres(trial) -> Results:
    from tests.postgres import Postgres

    url = trial.env["DATABASE"] = trial.enter_context(Postgres()).url
    return SqlResults(trial, psycopg.connect(url, autocommit=True))
