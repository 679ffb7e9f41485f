"""The SQL inbox on PostgreSQL. It needs the `postgres` extra."""

from datetime import timedelta

from ingather.agents.inbox import SqlInbox
from ingather.tables.postgres import Connection, Postgres

__all__ = ["Inbox"]


class Inbox(SqlInbox[Connection]):
    """Handlers get a psycopg AsyncConnection."""

    def __init__(self, url: str, *, remember: timedelta, table: str = "inbox") -> None:
        super().__init__(Postgres(url, table), remember)
