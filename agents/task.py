"""The owner of one partition.

    fence -> restore -> check the inputs -> session --any doubt--> fence ...

A fence, a time-out and a commit of unknown outcome all end the same way: whatever is not known to
be committed is forgotten, and the changelog says what was.
"""

import asyncio
import contextlib
import logging
import uuid
from collections.abc import Callable

from aiokafka.errors import ProducerFenced

from ingather.agents.errors import PASSING, Retake, halt_if_permanent
from ingather.agents.restore import restore, starting_position, verify
from ingather.agents.session import Session
from ingather.agents.site import Site
from ingather.agents.writer import TRANSACTION_TIMEOUT_S, Writer
from ingather.streams.engine import Engine
from ingather.tables.errors import CorruptStore
from ingather.tables.layout import BIRTH, CHECKPOINT, Checkpoint, Position
from ingather.tables.store import Store

log = logging.getLogger(__name__)

_RETRY_S = 0.5
_MAX_TRANSACTION_TIMEOUT_S = 320


class Task:
    def __init__(
        self,
        site: Site,
        partition: int,
        wake: Callable[["Task"], None],
        siblings: Callable[[], int],
    ) -> None:
        self._site, self.partition, self._siblings = site, partition, siblings
        self._name = f"{site.flow.name} partition {partition}"
        self.wake: Callable[[], None] = lambda: wake(self)
        self.session: Session | None = None
        self.reader: Engine | None = None
        """An engine that never steps, and so sees only what is committed."""
        self._timeout_s = TRANSACTION_TIMEOUT_S

    async def run(self) -> None:
        store = Store(self._site.folder / str(self.partition))
        try:
            while True:
                await self._run_once(store)
                while self._site.app.rebalancing:  # the partition may be about to leave
                    await asyncio.sleep(_RETRY_S)
        finally:
            store.close()

    async def _run_once(self, store: Store) -> None:
        pause_s = _RETRY_S
        try:
            await self._own(store)
        except CorruptStore as error:
            log.warning("%s. Rebuilding it from the changelog.", error)
            store.clear()
        except Retake as reason:
            log.info("Taking %s afresh: %s", self._name, reason)
        except PASSING as error:
            halt_if_permanent(error, f"running {self._name}")
            log.warning("%s is stalled, and will be taken afresh: %r", self._name, error)
            if isinstance(error, ProducerFenced) or isinstance(error.__cause__, ProducerFenced):
                # It has probably moved. Hear that from the group before fencing its new owner.
                pause_s += 2 * self._site.app.conf.broker_heartbeat_interval
        await asyncio.sleep(pause_s)

    async def _own(self, store: Store) -> None:
        site = self._site
        async with contextlib.AsyncExitStack() as stack:
            writer = await stack.enter_async_context(
                Writer(site, self.partition, self._timeout_s).open()
            )
            await site.cluster.refresh()
            await restore(site, self.partition, store)
            positions = await self._positions(Checkpoint.decode(store.get(CHECKPOINT)))
            if not store.offset:
                birth = [(BIRTH, uuid.uuid4().bytes)]
                store.apply(birth, await writer.commit([], birth))
            engine, reader = (
                Engine(site.flow, site.placement(self.partition), store) for _ in "ab"
            )
            cursors = [stack.enter_context(site.fetcher.open(at, self.wake)) for at in positions]
            session = Session(engine, writer, cursors, self.wake)
            self.session, self.reader = session, reader
            log.info("%s is running", self._name)
            try:
                await session.commit_forever(self._siblings, store.offset)
            except TimeoutError:
                if session.commits < 3:  # the same large batch may be failing again and again
                    self._timeout_s = min(2 * self._timeout_s, _MAX_TRANSACTION_TIMEOUT_S)
                raise
            finally:
                self.session = self.reader = None

    async def _positions(self, checkpoint: Checkpoint) -> list[Position]:
        site = self._site
        for position in checkpoint.positions:
            if position.topic in site.flow.graph.sources:
                await verify(site, position)
        return [await starting_position(site, at, checkpoint) for at in site.inputs(self.partition)]
