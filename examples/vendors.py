"""What each vendor has won, in PostgreSQL at DATABASE_URL. Each winning bid is counted once."""

import os
from collections.abc import Sequence
from datetime import timedelta

import faust
from psycopg import AsyncConnection

from examples.auction import WINNERS, Bid
from ingather.faust import attach
from ingather.postgres import Inbox

inbox = Inbox(os.environ["DATABASE_URL"], remember=timedelta(days=30))


@inbox.consumer("vendor-totals", WINNERS, id=lambda bid: (bid.auction, bid.id))
async def credit(db: AsyncConnection, fresh: Sequence[Bid]) -> None:
    # This is inside the transaction that claimed the ids, and repeats are gone. Rows are locked in
    # order of name, so that two workers cannot deadlock.
    async with db.cursor() as cursor:
        await cursor.executemany(
            "INSERT INTO vendors VALUES (%s, %s)"
            " ON CONFLICT (name) DO UPDATE SET total = vendors.total + excluded.total",
            sorted((bid.vendor, bid.price) for bid in fresh),
        )


app = faust.App("vendors")
attach(app, sinks=[inbox])
