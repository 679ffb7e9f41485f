"""The inbox's table in PostgreSQL."""

import contextlib
from collections.abc import AsyncIterator, Sequence
from typing import Any

import psycopg
from psycopg.pq import TransactionStatus

from ingather.tables.sql import PURGE_ROWS, check_table

Connection = psycopg.AsyncConnection[Any]

_LIMIT_EXCEEDED, _QUERY_CANCELED = "54", "57014"


class Postgres:
    def __init__(self, url: str, table: str) -> None:
        self._url, self._table = url, check_table(table)
        self._db: Connection | None = None

    @contextlib.asynccontextmanager
    async def transaction(self) -> AsyncIterator[Connection]:
        if self._db is None or self._db.closed:
            self._db = await self._connect()
        async with self._db.transaction():
            yield self._db
            # PostgreSQL answers COMMIT in a failed transaction with a silent rollback.
            if self._db.info.transaction_status != TransactionStatus.INTRANS:
                raise RuntimeError("the handler ended the transaction, or swallowed an SQL error")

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
        return not (error.sqlstate or "").startswith((_LIMIT_EXCEEDED, _QUERY_CANCELED))

    async def close(self) -> None:
        if self._db is not None:
            await self._db.close()

    async def _connect(self) -> Connection:
        db: Connection = await psycopg.AsyncConnection.connect(self._url, autocommit=True)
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
