"""Moves a flow and its state to another partition count, while its workers are stopped.

The old topics are not changed, beyond a last commit, until the new ones are whole. The switch is
the assignment topic, whose size says which count is in force. So it can be cut short and run again.
"""

import contextlib
import tempfile
import uuid
from pathlib import Path

import faust

from ingather.agents.clock import now_ms
from ingather.agents.cluster import Cluster
from ingather.agents.needs import Need
from ingather.agents.offline import Say, hold, wait_until_stopped
from ingather.agents.restore import restore, starting_positions
from ingather.agents.settings import connection_settings
from ingather.agents.site import Names, Site
from ingather.agents.writer import Writer
from ingather.streams.backlog import Backlog
from ingather.streams.engine import Commit, Engine, Times
from ingather.streams.flow import Flow
from ingather.tables.layout import BIRTH, CHECKPOINT, NEVER, Checkpoint
from ingather.tables.resize import redistribute
from ingather.tables.store import Store


class _Old:
    """One of the old partitions, fenced."""

    def __init__(self, site: Site, number: int, store: Store, writer: Writer) -> None:
        self._site, self.number, self.store, self._writer = site, number, store, writer

    async def load(self) -> None:
        site, store = self._site, self.store
        await restore(site, self.number, store)
        if not store.offset:
            birth = Commit(changes={BIRTH: uuid.uuid4().bytes})
            store.apply(birth.changes.items(), await self._writer.commit(birth))
        positions = await starting_positions(
            site, self.number, Checkpoint.decode(store.get(CHECKPOINT))
        )
        self._backlogs = [Backlog(position) for position in positions]
        self.engine = Engine(site.flow, site.placement(self.number), store)

    async def freeze(self, resizing: bool) -> None:
        """A worker that finds this in the checkpoint stops."""
        self.engine.checkpoint.resizing = resizing
        await self._commit()

    async def catch_up(self, ends: dict[tuple[str, int], int]) -> bool:
        """Handle its inputs among these, up to these offsets. Returns whether any had records."""
        busy = False
        for backlog in self._backlogs:
            end = ends.get((backlog.topic, backlog.partition), 0)
            async with contextlib.aclosing(
                self._site.fetcher.read(backlog.position, end)
            ) as batches:
                async for records, offset in batches:
                    backlog.add(
                        [record for record in records if record.offset < end], min(offset, end)
                    )
                    while taken := backlog.take(256):
                        self.engine.step([(backlog, taken)], now_ms())
                        await self._commit()
                        busy = True
        while self.engine.advance([Times(frontier_ms=NEVER)], now_ms(), 256):
            await self._commit()
            busy = True
        await self._commit()
        return busy

    async def _commit(self) -> None:
        self.engine.settle(await self._writer.commit(self.engine.seal(self._backlogs, now_ms())))


async def move(app: faust.App, flow: Flow, say: Say) -> None:
    count = await _present_count(app, flow)
    if not count:
        say(f"{flow.name} has no state to move. Start its workers.")
        return
    async with Site(app, flow, count).open() as site, contextlib.AsyncExitStack() as stack:
        await wait_until_stopped(site)
        old = [_Old(site, n, *await stack.enter_async_context(hold(site, n))) for n in range(count)]
        is_moving = flow.partitions not in (None, count)
        for partition in old:
            await partition.load()
            if is_moving or partition.engine.checkpoint.resizing:
                await partition.freeze(is_moving)
        if not is_moving or not flow.partitions:
            say(f"{flow.name} has {count} partitions. For another count, set Flow(partitions=).")
            return
        await _drain(site, old)
        await _copy(site, old, Site(app, flow, flow.partitions), say)
        assignment = site.names.assignment
        while site.cluster.sizes[assignment] != flow.partitions:  # any client can auto-create it
            await site.cluster.delete([assignment])
            await site.provide([Need("topic", assignment, (), flow.partitions)])
        await site.cluster.delete([site.changelog, site.route])
    say(f"{flow.name} has moved from {count} to {flow.partitions} partitions. Start its workers.")


async def _present_count(app: faust.App, flow: Flow) -> int:
    assignment = Names(app, flow).assignment
    cluster = Cluster(connection_settings(app), [assignment])
    async with contextlib.aclosing(cluster):
        await cluster.client.bootstrap()
        await cluster.refresh()
    return cluster.sizes.get(assignment, 0)


async def _drain(site: Site, old: list[_Old]) -> None:
    """Leave nothing waiting or between tasks, and all level in the topics that each reads."""
    shared = {name for name, source in site.flow.graph.sources.items() if source.signals}
    partitions = [input for input in site.inputs(0) if input[0] in shared]
    ends = {input: (await site.cluster.span(input))[1] for input in partitions}
    busy = True
    while busy:
        routes = [(site.route, p.number) for p in old]
        ends |= {route: (await site.cluster.span(route))[1] for route in routes}
        busy = any([await partition.catch_up(ends) for partition in old])


async def _copy(site: Site, old: list[_Old], new: Site, say: Say) -> None:
    await site.cluster.delete([new.changelog, new.route])  # left by a try that was cut short
    positions = {
        (position.topic, position.partition): position
        for partition in old
        for position in partition.engine.checkpoint.positions
        if position.topic != site.route
    }
    new.partitioner = old[0].engine.placement.partitioner
    async with contextlib.AsyncExitStack() as stack:
        new.folder = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=site.folder)))
        await stack.enter_async_context(new.open())
        held = [await stack.enter_async_context(hold(new, n)) for n in range(new.partitions)]
        stores = [store for store, _ in held]
        checkpoint = redistribute([p.store for p in old], stores, new.placement(0).owner)
        for number, (store, writer) in enumerate(held):
            read = set(new.inputs(number))
            checkpoint.positions = [
                at
                for input, at in positions.items()
                if input in read or at.partition % new.partitions == number
            ]
            store.apply([(BIRTH, uuid.uuid4().bytes), (CHECKPOINT, checkpoint.encode())], 0)
            await writer.commit(Commit(), store.items())
            checkpoint.counts, checkpoint.traffic = {}, {}  # the first partition carries the totals
            say(f"Wrote partition {number + 1} of {new.partitions}.")
