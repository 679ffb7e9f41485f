"""One flow in one worker: runs the tasks that Faust assigns, and keeps their clocks."""

import asyncio
import contextlib
import logging
from collections.abc import Awaitable, Callable, Collection
from functools import partial
from typing import Any

import faust
from faust.web.exceptions import ServiceUnavailable

from ingather.agents.board import Board
from ingather.agents.clock import now_ms
from ingather.agents.cluster import HIGH_WATERMARK
from ingather.agents.errors import PASSING, Retake, halt_if_permanent, stop_worker_on_error
from ingather.agents.scheduler import Scheduler
from ingather.agents.session import Session
from ingather.agents.site import Names, Site
from ingather.agents.task import Task
from ingather.streams.flow import Flow
from ingather.streams.reader import Reader
from ingather.tables.errors import Halt

log = logging.getLogger(__name__)

TICK_S = 0.2
_DRAIN_S = 5
_STALLED_MS = 60_000


class NotHeld(ServiceUnavailable):
    """The key belongs to another worker, or its partition is not ready. The web route says 503."""


class Host:
    site: Site

    def __init__(self, app: faust.App, flow: Flow) -> None:
        self.app, self.flow, self.names = app, flow, Names(app, flow)
        self._tasks: dict[int, Task] = {}
        self._actives: set[int] = set()
        self._jobs: dict[int, asyncio.Task[None]] = {}
        self._services: list[asyncio.Task[None]] = []
        self.resources = contextlib.AsyncExitStack()
        self.scheduler = Scheduler()

    def owner(self, key: str) -> int:
        if not self._services:
            raise NotHeld("the flow has not started")
        return self.site.placement(0).owner(key)

    def may_come(self, key: str) -> bool:
        """Whether a key that cannot be read now may soon be held here."""
        is_settled = self._services and not self.app.rebalancing
        return self.app.in_worker and (not is_settled or self.owner(key) in self._actives)

    def reader(self, key: str) -> Reader:
        if reader := self.reader_of(self.owner(key)):
            return reader
        raise NotHeld("this worker does not hold that key now")

    def reader_of(self, partition: int) -> Reader | None:
        return self._tasks[partition].reader if partition in self._tasks else None

    @property
    def actives(self) -> list[int]:
        return sorted(self._actives & self._tasks.keys())

    @property
    def slowest(self) -> int:
        return self._board.slowest

    def reports(self) -> dict[int, dict[str, Any]]:
        return {n: self._tasks[n].vitals.report(self._tasks[n].session) for n in self.actives}

    async def start(self) -> None:
        if not self._services:
            try:
                self.site = await self.resources.enter_async_context(
                    Site(self.app, self.flow).open()
                )
            except Halt as error:
                log.critical("%s cannot start. %s", self.flow.name, error)
                raise
            self._board = Board(self.site)
            self._services = [self._spawn(self._tick)]

    async def assign(self, actives: Collection[int], standbys: Collection[int]) -> None:
        """Tasks that keep their role keep running, as fencing does not depend on the group."""
        wanted = set() if self.scheduler.is_stopping else {*actives, *standbys}
        was_running = bool(self._sessions())
        changed = [
            n for n in self._jobs if n not in wanted or (n in actives) != (n in self._actives)
        ]
        self._actives = set(actives)
        await _cancel([self._jobs.pop(number) for number in changed])
        for number in self._tasks.keys() - wanted:
            self._tasks.pop(number).close()
        for number in sorted(wanted - self._jobs.keys(), key=lambda n: n not in actives):
            if number not in self._tasks:
                self._tasks[number] = Task(
                    self.site, number, self.scheduler.wake, lambda: len(self._actives) or 1
                )
            task = self._tasks[number]
            role = partial(task.own, was_running) if number in actives else task.stand_by
            self._jobs[number] = self._spawn(role)

    async def stop(self) -> None:
        self.scheduler.is_stopping = True
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_DRAIN_S):
                await asyncio.gather(*(session.settle() for session in self._sessions().values()))
                await self.keep_house()
        await self.assign([], [])
        await _cancel(self._services)
        await self.resources.aclose()

    async def keep_house(self) -> None:
        """Copy offsets to a group for lag tools, and delete the route records before them."""
        offsets = {
            (position.topic, position.partition): position.offset
            for number, session in self._sessions().items()
            for position in session.committed
            if position.partition % self.site.partitions == number
            and (position.topic, position.partition) in session.inputs
        }
        if not offsets:
            return
        cluster, route = self.site.cluster, self.site.route
        try:
            await cluster.commit_offsets(
                self.names.group, {at: (n, "") for at, n in offsets.items()}
            )
            await cluster.delete_before(
                {at: n for at, n in offsets.items() if at[0] == route and n}
            )
        except PASSING as error:
            log.warning("Copying offsets and trimming the route topic failed: %r", error)

    def _sessions(self) -> dict[int, Session]:
        return {number: task.session for number, task in self._tasks.items() if task.session}

    async def _tick(self) -> None:
        # Not a Faust timer, as those start only once all of the app's other tables have recovered.
        least, moved_ms = self._board.least[-1].clock_ms, now_ms()
        while True:
            await asyncio.sleep(TICK_S)
            try:
                await self._mark_progress()
            except PASSING as error:
                halt_if_permanent(error, "the flow's clocks were being set")
            for task in self._tasks.values():
                task.wake()
                task.observe()
            if least != self._board.least[-1].clock_ms or not (
                self._actives and self.flow.graph.steps
            ):
                least, moved_ms = self._board.least[-1].clock_ms, now_ms()
            elif now_ms() - moved_ms > _STALLED_MS:
                log.warning(
                    "Deadlines of %s wait for partition %d", self.flow.name, self._board.slowest
                )
                moved_ms = now_ms()

    async def _mark_progress(self) -> None:
        sessions, cluster = self._sessions(), self.site.cluster
        time_ms = now_ms() - 1  # the last millisecond that is over
        await cluster.refresh()
        if cluster.sizes.get(self.names.assignment, self.site.partitions) != self.site.partitions:
            raise Halt(
                f"{self.names.assignment} no longer has {self.site.partitions} partitions. "
                "If the flow was resized, start this worker with the new count."
            )
        await self._board.exchange({n: session.progress for n, session in sessions.items()})
        inputs = {input for session in sessions.values() for input in session.inputs}
        ends = await cluster.offsets(inputs, HIGH_WATERMARK)
        for number, session in sessions.items():
            if session.inputs == self.site.inputs(number):
                session.mark(time_ms, self._board.least, ends)
            else:
                session.end(Retake("its inputs have changed"))

    def _spawn(self, job: Callable[[], Awaitable[None]]) -> asyncio.Task[None]:
        return asyncio.create_task(stop_worker_on_error(self.app, self.flow.name, job))


async def _cancel(jobs: list[asyncio.Task[None]]) -> None:
    for job in jobs:
        job.cancel()
    await asyncio.gather(*jobs, return_exceptions=True)
