"""The SQL inbox on SQLite."""

from datetime import timedelta
from pathlib import Path

from aiosqlite import Connection

from ingather.agents.inbox import SqlInbox
from ingather.tables.sqlite import Sqlite

__all__ = ["Inbox"]


class Inbox(SqlInbox[Connection]):
    """Handlers get an aiosqlite Connection."""

    def __init__(self, path: str | Path, *, remember: timedelta, table: str = "inbox") -> None:
        super().__init__(Sqlite(path, table), remember)
