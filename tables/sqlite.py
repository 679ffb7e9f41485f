"""The inbox's table in SQLite."""

import contextlib
import json
import sqlite3
from collections.abc import AsyncIterator, Sequence
from pathlib import Path

import aiosqlite

from ingather.tables.sql import PURGE_ROWS, check_table, lock_wait_ms

_NOW = "((julianday('now') - 2440587.5) * 86400)"
_PASSING = {sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED, sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR}


class Sqlite:
    def __init__(self, path: str | Path, table: str) -> None:
        self._path, self._table = path, check_table(table)
        self._db: aiosqlite.Connection | None = None

    @contextlib.asynccontextmanager
    async def transaction(
        self, timeout_s: float | None = None
    ) -> AsyncIterator[aiosqlite.Connection]:
        db = self._db = self._db or await self._connect()
        try:
            await db.execute(f"PRAGMA busy_timeout = {lock_wait_ms(timeout_s) or 60_000}")
            await db.execute("BEGIN IMMEDIATE")
            try:
                # A handler's commit() or executescript() would part its writes from their ids.
                await db.set_authorizer(_forbid_ending)
                yield db
            finally:
                await db.set_authorizer(None)
            if not db.in_transaction:
                raise RuntimeError("the handler swallowed an SQL error that ended the transaction")
            await db.commit()
        except BaseException:
            await db.rollback()
            raise

    async def claim(
        self, db: aiosqlite.Connection, consumer: str, ids: Sequence[str], remember_s: float
    ) -> set[str]:
        rows = await db.execute_fetchall(
            f'INSERT INTO "{self._table}" (consumer, id, expires)'
            f" SELECT ?, value, {_NOW} + ? FROM json_each(?) WHERE true"
            " ON CONFLICT (consumer, id) DO UPDATE SET expires = excluded.expires"
            f" WHERE expires <= {_NOW} RETURNING id",
            (consumer, remember_s, json.dumps(ids)),
        )
        return {id for (id,) in rows}

    async def purge(self, db: aiosqlite.Connection) -> int:
        cursor = await db.execute(
            f'DELETE FROM "{self._table}" WHERE (consumer, id) IN (SELECT consumer, id'
            f' FROM "{self._table}" WHERE expires <= {_NOW} LIMIT {PURGE_ROWS})'
        )
        return cursor.rowcount

    def is_passing(self, error: Exception) -> bool:
        return getattr(error, "sqlite_errorcode", 0) & 0xFF in _PASSING

    async def close(self) -> None:
        if self._db is not None:
            await self._db.close()
            self._db = None

    async def _connect(self) -> aiosqlite.Connection:
        db, table = await aiosqlite.connect(self._path, isolation_level=None), self._table
        try:
            await db.executescript(
                f'CREATE TABLE IF NOT EXISTS "{table}" (consumer TEXT, id TEXT,'
                " expires REAL NOT NULL, PRIMARY KEY (consumer, id)) WITHOUT ROWID;"
                f' CREATE INDEX IF NOT EXISTS "{table}_expires" ON "{table}" (expires)'
            )
        except BaseException:
            await db.close()
            raise
        return db


def _forbid_ending(action: int, *_: object) -> int:
    return sqlite3.SQLITE_DENY if action == sqlite3.SQLITE_TRANSACTION else sqlite3.SQLITE_OK
