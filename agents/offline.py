"""What commands share that work on a flow while its workers are stopped."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable

from ingather.agents.site import Site
from ingather.agents.writer import Writer
from ingather.tables.errors import Halt
from ingather.tables.store import Store

_TIMEOUT_S = 900  # a broker's default limit; a whole store may be written in one transaction

Say = Callable[[str], None]


@contextlib.asynccontextmanager
async def hold(site: Site, partition: int) -> AsyncIterator[tuple[Store, Writer]]:
    """Fence a partition and open its local store."""
    with contextlib.closing(Store(site.folder / str(partition))) as store:
        async with Writer(site, partition, _TIMEOUT_S).open() as writer:
            yield store, writer


async def wait_until_stopped(site: Site) -> None:
    """A worker that was killed stays in the group until its session times out."""
    conf = site.app.conf
    try:
        async with asyncio.timeout(conf.broker_session_timeout + 3):
            while await site.cluster.has_members(conf.id):
                await asyncio.sleep(0.25)
    except TimeoutError:
        raise Halt(f"Workers of {conf.id} are running. Stop them all, then try again.") from None
