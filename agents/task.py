"""One partition in one worker, as its owner or as a standby.

    owner:    fence -> restore -> check the inputs -> session --any doubt--> fence ...
    standby:  restore -> follow the changelog

A fence, a time-out and a commit of unknown outcome all end the same way: whatever is not known to
be committed is forgotten, and the changelog says what was.
"""

import asyncio
import contextlib
import logging
import uuid
from collections.abc import Callable
from functools import cached_property

from aiokafka.errors import ProducerFenced

from ingather.agents.errors import PASSING, DataLost, Retake, halt_if_permanent
from ingather.agents.restore import replay, restore, starting_positions
from ingather.agents.session import Session
from ingather.agents.site import Site
from ingather.agents.vitals import Vitals
from ingather.agents.writer import TRANSACTION_TIMEOUT_S, Writer
from ingather.streams.engine import Commit, Engine
from ingather.streams.errors import Unavailable
from ingather.streams.manifest import OutdatedCode
from ingather.streams.reader import Reader
from ingather.tables.errors import CorruptStore, Halt
from ingather.tables.layout import BIRTH, CHECKPOINT, NEVER, Checkpoint
from ingather.tables.store import Store

log = logging.getLogger(__name__)

_RETRY_S, _PAUSED_RETRY_S, _OUTDATED_RETRY_S = 0.5, 2, 30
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
        self.reader: Reader | None = None
        self.vitals = Vitals()
        self._timeout_s = TRANSACTION_TIMEOUT_S

    @cached_property
    def _store(self) -> Store:
        return Store(self._site.folder / str(self.partition))

    def observe(self) -> None:
        store: Store | None = vars(self).get("_store")
        if self.session and store and store.damage:  # a page or an agent came upon it
            self.session.end(store.damage)
        self.vitals.observe(self.session, store.offset if store else 0)

    def close(self) -> None:
        if "_store" in vars(self):
            self._store.close()

    async def own(self, joined_running_worker: bool) -> None:
        self.vitals, suspected = Vitals(), ""
        while True:
            pause_s = _RETRY_S
            try:
                await self._own()
            except DataLost as error:
                # To a task that was fenced as it looked, its successor's work can seem a loss.
                if str(error) == suspected:
                    raise
                suspected = str(error)
            except Unavailable as error:
                log.warning("%s is paused. %s", self._name, error)
                self.vitals.problem, pause_s = str(error), _PAUSED_RETRY_S
            except OutdatedCode as error:
                if not joined_running_worker:
                    raise
                # The only workers with newer code have gone. This one's other tasks are sound.
                log.error("%s is stalled. %s", self._name, error)
                self.vitals.problem, pause_s = str(error), _OUTDATED_RETRY_S
            except (CorruptStore, Retake, *PASSING) as error:
                self._recover(error)
                if isinstance(error, ProducerFenced) or isinstance(error.__cause__, ProducerFenced):
                    # It has probably moved. Hear that from the group before fencing its new owner.
                    pause_s += 2 * self._site.app.conf.broker_heartbeat_interval
            await asyncio.sleep(pause_s)
            while self._site.app.rebalancing:
                await asyncio.sleep(_RETRY_S)

    async def stand_by(self) -> None:
        site, store = self._site, self._store
        while True:
            try:
                await restore(site, self.partition, store)
                if store.offset:
                    log.info("%s has a warm standby here", self._name)
                    changelog = site.changelog, self.partition
                    await replay(site, changelog, store, store.offset, NEVER)
            except DataLost:
                pass  # with no fence this may be a race. If not, the owner reports it
            except (CorruptStore, Retake, *PASSING) as error:
                self._recover(error)
            await asyncio.sleep(_RETRY_S)

    def _recover(self, error: Exception) -> None:
        if isinstance(error, CorruptStore):
            log.warning("%s. Rebuilding it from the changelog.", error)
            self._store.clear()
        elif isinstance(error, Retake):
            log.info("Taking %s afresh: %s", self._name, error)
        else:
            halt_if_permanent(error, f"running {self._name}")
            self.vitals.problem = f"Kafka does not answer ({type(error).__name__})"
            log.warning("%s is stalled, and will be taken afresh: %r", self._name, error)

    async def _own(self) -> None:
        site, store = self._site, self._store
        async with contextlib.AsyncExitStack() as stack:
            writer = await stack.enter_async_context(
                Writer(site, self.partition, self._timeout_s).open()
            )
            await site.cluster.refresh()
            was_at = store.offset
            await restore(site, self.partition, store)
            checkpoint = Checkpoint.decode(store.get(CHECKPOINT))
            if checkpoint.resizing:
                raise Halt(
                    "A resize is under way. If it was cut short, run `faust -A <app> resize` again."
                )
            positions = await starting_positions(site, self.partition, checkpoint)
            if not store.offset:
                birth = Commit(changes={BIRTH: uuid.uuid4().bytes})
                store.apply(birth.changes.items(), await writer.commit(birth))
            placement = site.placement(self.partition)
            engine = Engine(site.flow, placement, store)
            self.reader = Reader(Engine(site.flow, placement, store), store)
            site.partitioner = engine.placement.partitioner
            cursors = [stack.enter_context(site.cursor(at, self.wake)) for at in positions]
            session = self.session = Session(engine, writer, cursors, self.wake)
            log.info("%s is running, after %d changelog offsets", self._name, store.offset - was_at)
            try:
                await session.commit_forever(self._siblings, store.offset)
            except TimeoutError:
                if session.commits < 3:  # the same large batch may be failing again and again
                    self._timeout_s = min(2 * self._timeout_s, _MAX_TRANSACTION_TIMEOUT_S)
                raise
            finally:
                self.session = self.reader = None
