"""What commands share that work on a flow while its workers are stopped."""

import contextlib
from collections.abc import AsyncIterator, Callable

from ingather.agents.site import Site
from ingather.agents.writer import Writer
from ingather.tables.store import Store

_TIMEOUT_S = 900  # a broker's default limit; a whole store may be written in one transaction

Say = Callable[[str], None]


@contextlib.asynccontextmanager
async def hold(site: Site, partition: int) -> AsyncIterator[tuple[Store, Writer]]:
    """Fence a partition and open its local store."""
    with contextlib.closing(Store(site.folder / str(partition))) as store:
        async with Writer(site, partition, _TIMEOUT_S).open() as writer:
            yield store, writer
