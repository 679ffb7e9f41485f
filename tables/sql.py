"""What an SQL inbox needs from a database."""

import re
from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager
from typing import Protocol, TypeVar

DB = TypeVar("DB")

PURGE_ROWS = 10_000


class Database(Protocol[DB]):
    """Times are the database's own, so that workers' clocks do not matter."""

    def transaction(self, timeout_s: float | None = None) -> AbstractAsyncContextManager[DB]:
        """Connects and creates the table if need be. Raises unless it has committed.

        A wait for a lock ends well within `timeout_s`, with an error that is passing.
        """

    async def claim(self, db: DB, consumer: str, ids: Sequence[str], remember_s: float) -> set[str]:
        """Insert the ids, and return those that were absent or expired."""

    async def purge(self, db: DB) -> int:
        """Delete up to PURGE_ROWS expired ids, and return how many."""

    def is_passing(self, error: Exception) -> bool:
        """Whether the database is to blame, and not the events."""

    async def close(self) -> None: ...


def lock_wait_ms(timeout_s: float | None) -> int:
    """0 for no limit."""
    return 0 if timeout_s is None else max(1, round(min(timeout_s / 4, 1) * 1000))


def check_table(name: str) -> str:
    """It is written into statements, so it can be nothing but a name."""
    if not re.fullmatch(r"[a-z_][a-z0-9_]{0,49}", name):
        raise ValueError(f"{name!r} cannot name a table. Use up to 50 of a-z, 0-9 and _.")
    return name
