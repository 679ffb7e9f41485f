"""The inbox on both databases, with no Kafka and no Faust."""

import asyncio
import random
import sqlite3
import subprocess
import sys
from datetime import UTC, datetime, timedelta

import psycopg
import pytest
from pydantic import BaseModel

from ingather import Halt, RecentIds, Retry, Topic, postgres, sqlite
from ingather.agents.delivery import Event

HOUR = timedelta(hours=1)


@pytest.fixture(params=["sqlite", "postgres"])
async def make(request, tmp_path):
    """Makes inboxes on one database that has an `effects` table."""
    made = []
    where = tmp_path / "db" if request.param == "sqlite" else request.getfixturevalue("database")

    def make(remember=HOUR):
        made.append(
            {"sqlite": sqlite, "postgres": postgres}[request.param].Inbox(where, remember=remember)
        )
        return made[-1]

    async with make().database.transaction() as db:
        await db.execute("CREATE TABLE effects (n integer)")
    yield make
    for inbox in made:
        await inbox.database.close()


async def insert(db, fresh):
    for n in fresh:
        await db.execute(f"INSERT INTO effects VALUES ({int(n)})")


async def column(inbox, query="SELECT n FROM effects ORDER BY n"):
    async with inbox.database.transaction() as db:
        return [value for (value,) in await (await db.execute(query)).fetchall()]


async def test_each_id_has_one_effect_for_each_consumer(make):
    inbox = make()
    assert await inbox.handle("a", [2, 1, 2], insert, id=str) == [2, 1]
    assert await make().handle("a", [1, 3], insert, id=str) == [3]
    assert await inbox.handle("b", [1], insert, id=str) == [1]
    assert await column(inbox) == [1, 1, 2, 3]


async def test_ids_stay_text(make):
    ids = ["'); DROP TABLE effects; --", 'a"b\\', "", "é/ ", "1", "01", "1.0", "NULL", "{a,b}"]
    inbox = make()

    async def nothing(db, fresh):
        pass

    assert await inbox.handle("it's", ids, nothing, id=str) == ids
    assert await inbox.handle("it's", ids, nothing, id=str) == []


async def raises(db, fresh):
    await insert(db, fresh)
    raise ValueError


async def commits(db, fresh):
    await insert(db, fresh)
    await db.commit()


@pytest.mark.parametrize("apply", [raises, commits])
async def test_a_handler_that_fails_leaves_neither_effect_nor_id(make, apply):
    inbox = make()
    with pytest.raises((ValueError, psycopg.ProgrammingError, sqlite3.DatabaseError)):
        await inbox.handle("a", [1], apply, id=str)
    assert await inbox.handle("a", [1], insert, id=str) == [1]
    assert await column(inbox) == [1]


async def test_a_swallowed_sql_error_is_not_taken_for_a_commit(database):
    async def swallows(db, fresh):
        with pytest.raises(psycopg.Error):
            await db.execute("SELECT 1 / 0")

    async with postgres.Inbox(database, remember=HOUR) as inbox:
        with pytest.raises(RuntimeError, match="swallowed"):
            await inbox.handle("a", [1], swallows, id=str)


@pytest.mark.parametrize("first_commits", [True, False])
async def test_two_workers_with_one_id_have_one_effect(make, first_commits):
    claimed = asyncio.Event()

    async def slowly(db, fresh):
        claimed.set()
        await asyncio.sleep(0.3)
        await (insert if first_commits else raises)(db, fresh)

    async def second():
        await claimed.wait()
        return await make().handle("a", [1], insert, id=str)

    _, fresh = await asyncio.gather(
        make().handle("a", [1], slowly, id=str), second(), return_exceptions=True
    )
    assert fresh == ([] if first_commits else [1])
    assert await column(make()) == [1]


async def test_overlapping_batches_from_many_workers(make):
    rng = random.Random(1)
    batches = [rng.sample(range(300), 100) for _ in range(12)]
    await asyncio.gather(*(make().handle("a", batch, insert, id=str) for batch in batches))
    assert await column(make()) == sorted({n for batch in batches for n in batch})


async def test_an_expired_id_counts_as_new_and_is_purged(make):
    brief, lasting = make(timedelta(milliseconds=50)), make()
    await lasting.handle("a", [0], insert, id=str)
    await brief.handle("a", [1, 2, 3], insert, id=str)
    await asyncio.sleep(0.1)
    assert await lasting.handle("a", [0, 1], insert, id=str) == [1]
    assert await lasting.purge() == 2
    assert await column(lasting, "SELECT id FROM inbox ORDER BY id") == ["0", "1"]


def test_a_table_name_is_only_a_name():
    with pytest.raises(ValueError, match="cannot name a table"):
        sqlite.Inbox(":memory:", remember=HOUR, table='x"; --')


def test_the_inbox_and_the_client_import_no_faust():
    program = "import sys, ingather.postgres, ingather.sqlite; assert 'faust' not in sys.modules"
    subprocess.run([sys.executable, "-c", program], check=True)


def test_ids_inside_a_document():
    class Document(BaseModel):
        seen: RecentIds = RecentIds()

    document, start = Document(), datetime(2030, 1, 1, tzinfo=UTC)
    claims = []
    for id, hours in [(1, 0), (1, 0.9), (2, 1.2), (1, 0.95), (1, 1), (3, 9)]:
        claims.append(document.seen.claim(id, at=start + hours * HOUR, remember=HOUR))
        document = Document.model_validate_json(document.model_dump_json())
    assert claims == [True, False, True, False, True, True]
    assert (list(document.seen.root), Document().seen.root) == (["3"], {})


async def test_a_handler_cannot_end_a_postgres_transaction_unnoticed(database):
    async def rolls_back(db, fresh):
        raise psycopg.Rollback

    async def commits_and_raises(db, fresh):
        await db.execute("COMMIT")
        raise ValueError

    async with postgres.Inbox(database, remember=HOUR) as inbox:
        with pytest.raises(RuntimeError, match="rolled back"):
            await inbox.handle("a", [1], rolls_back, id=str)
        with pytest.raises(Halt, match="ended its transaction"):
            await inbox.handle("a", [1], commits_and_raises, id=str)


async def test_a_locked_table_is_waited_for_and_a_wrong_database_is_a_stop(database):
    async def bury(event, error):
        pytest.fail(repr(error))

    async def deliver(url):
        async with postgres.Inbox(url, remember=HOUR) as inbox:
            retry = Retry(attempts=1, first_pause=HOUR / 10**5, timeout=timedelta(seconds=1))
            inbox.consumer("c", Topic("t", int, key=str), id=str, retry=retry)(insert)
            async with inbox.consumers[0].accepting(bury) as submit:
                await submit([Event(1, "1", 0, None, lambda _: None)])

    async with await psycopg.AsyncConnection.connect(database, autocommit=True) as db:
        await db.execute("CREATE TABLE effects (n integer)")
        async with db.transaction():
            await db.execute("LOCK TABLE effects")
            delivery = asyncio.create_task(deliver(database))
            await asyncio.sleep(2.5)
        await delivery
        assert await (await db.execute("SELECT * FROM effects")).fetchall() == [(1,)]
    with pytest.raises(Halt, match="does not exist"):
        await deliver(f"{database}x")


async def test_a_cancellation_at_any_statement_leaves_sqlite_usable(tmp_path, monkeypatch):
    async with sqlite.Inbox(tmp_path / "db", remember=HOUR) as inbox:
        async with inbox.database.transaction() as db:
            await db.execute("CREATE TABLE effects (n integer)")
        await inbox.purge()
        execute, left = db._execute, 0

        async def cancelling(*arguments, **options):
            nonlocal left
            if (left := left - 1) == 0:
                asyncio.current_task().cancel()
            return await execute(*arguments, **options)

        monkeypatch.setattr(db, "_execute", cancelling)
        for n in range(1, 8):
            left = n
            with pytest.raises(asyncio.CancelledError):
                await asyncio.create_task(inbox.handle("a", [n], insert, id=str))
            await inbox.handle("a", [n], insert, id=str)
        assert await column(inbox) == list(range(1, 8))
