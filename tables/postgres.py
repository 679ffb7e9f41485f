"""The inbox's table in PostgreSQL."""

import contextlib
from collections.abc import AsyncIterator, Sequence
from typing import Any

import psycopg
from psycopg.pq import TransactionStatus

from ingather.tables.errors import Halt
from ingather.tables.sql import PURGE_ROWS, check_table, lock_wait_ms

Connection = psycopg.AsyncConnection[Any]

# A lost connection, a deadlock, no room, a shutdown, a lock.
_PASSING = ("08", "40", "53", "57P", "55P03")
_REFUSALS = ("does not exist", "authentication failed", "no password supplied", "pg_hba.conf")


class Postgres:
    def __init__(self, url: str, table: str) -> None:
        self._url, self._table = url, check_table(table)
        self._db: Connection | None = None

    @contextlib.asynccontextmanager
    async def transaction(self, timeout_s: float | None = None) -> AsyncIterator[Connection]:
        if self._db is None or self._db.closed:
            self._db = await self._connect()
        db, has_ended = self._db, False
        async with db.transaction():
            await db.execute(f"SET LOCAL lock_timeout = {lock_wait_ms(timeout_s)}")
            try:
                yield db
            finally:
                if db.info.transaction_status == TransactionStatus.IDLE:
                    raise Halt(
                        "An inbox handler ended its transaction with COMMIT or ROLLBACK, which "
                        "parts its writes from their ids. Remove that, and check the last batch."
                    )
            # PostgreSQL answers COMMIT in a failed transaction with a silent rollback.
            if db.info.transaction_status != TransactionStatus.INTRANS:
                raise RuntimeError("the handler swallowed an SQL error")
            has_ended = True
        if not has_ended:  # psycopg swallows its Rollback
            raise RuntimeError("the handler rolled back")

    async def claim(
        self, db: Connection, consumer: str, ids: Sequence[str], remember_s: float
    ) -> set[str]:
        # Of two workers with one id, the second waits here to see whether the first commits.
        cursor = await db.execute(
            f'INSERT INTO "{self._table}" AS seen (consumer, id, expires)'
            " SELECT %s, unnest(%b::text[]), now() + make_interval(secs => %s)"
            " ON CONFLICT (consumer, id) DO UPDATE SET expires = excluded.expires"
            " WHERE seen.expires <= now() RETURNING id",
            (consumer, sorted(ids), remember_s),  # in one order, so that two cannot deadlock
        )
        return {id for (id,) in await cursor.fetchall()}

    async def purge(self, db: Connection) -> int:
        cursor = await db.execute(
            f'DELETE FROM "{self._table}" WHERE ctid = ANY(ARRAY(SELECT ctid FROM "{self._table}"'
            f" WHERE expires <= now() LIMIT {PURGE_ROWS} FOR UPDATE SKIP LOCKED))"
        )
        return cursor.rowcount

    def is_passing(self, error: Exception) -> bool:
        if not isinstance(error, psycopg.OperationalError):
            return False
        return error.sqlstate is None or error.sqlstate.startswith(_PASSING)

    async def close(self) -> None:
        if self._db is not None:
            await self._db.close()

    async def _connect(self) -> Connection:
        try:
            db: Connection = await psycopg.AsyncConnection.connect(self._url, autocommit=True)
        except psycopg.OperationalError as error:
            if any(refusal in str(error) for refusal in _REFUSALS):  # these come with no SQLSTATE
                raise Halt(f"PostgreSQL refused the inbox: {error}") from None
            raise
        table = self._table
        try:
            async with db.transaction():
                # IF NOT EXISTS alone fails when two workers race, and needs the right to create.
                await db.execute("SELECT pg_advisory_xact_lock(hashtext(%s))", (table,))
                found = await db.execute("SELECT to_regclass(%s)", (f'"{table}"',))
                if await found.fetchone() == (None,):
                    await db.execute(
                        f'CREATE TABLE "{table}" (consumer text COLLATE "C", id text COLLATE "C",'
                        " expires timestamptz NOT NULL, PRIMARY KEY (consumer, id));"
                        f' CREATE INDEX ON "{table}" (expires)'
                    )
        except BaseException:
            await db.close()
            raise
        return db
