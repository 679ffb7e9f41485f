"""One flow in one worker: runs the tasks that Faust assigns, and keeps their clocks."""

import asyncio
import contextlib
import logging
from collections.abc import Awaitable, Collection

import faust

from ingather.agents.cluster import HIGH_WATERMARK
from ingather.agents.errors import PASSING, Retake, halt_if_permanent
from ingather.agents.restore import now_ms
from ingather.agents.site import Names, Site
from ingather.agents.task import Task
from ingather.streams.flow import Flow
from ingather.tables.errors import Halt

log = logging.getLogger(__name__)

TICK_S = 0.2
_SLICES_PER_TURN = 32  # staying with one task keeps its rows in the CPU's cache
_DRAIN_S = 5


class Runtime:
    """What `attach` returns."""

    site: Site

    def __init__(self, app: faust.App, flow: Flow) -> None:
        self.app, self.flow, self.names = app, flow, Names(app, flow)
        self.tasks: dict[int, Task] = {}
        self._jobs: dict[int, asyncio.Task[None]] = {}
        self._services: list[asyncio.Task[None]] = []
        self._resources = contextlib.AsyncExitStack()
        self._ready: dict[Task, None] = {}
        self._someone_ready = asyncio.Event()
        self._stopping = False

    @property
    def dead_letters(self) -> str:
        """The name of the flow's dead-letter topic."""
        return self.names.dead_letters

    async def start(self) -> None:
        if not self._services:
            self.site = await self._resources.enter_async_context(Site(self.app, self.flow).open())
            self._services = [self._spawn(self.site.fetcher.run()), self._spawn(self._tick())]

    async def assign(self, partitions: Collection[int]) -> None:
        """Tasks that stay keep running, as fencing does not depend on the group."""
        gone = [number for number in self.tasks if number not in partitions]
        for number in gone:
            del self.tasks[number]
        await _cancel([self._jobs.pop(number) for number in gone])
        for number in sorted(set(partitions) - self.tasks.keys()):
            if not self._stopping:
                task = self.tasks[number] = Task(self.site, number, self._wake, self.tasks.__len__)
                self._jobs[number] = self._spawn(task.run())

    async def stop(self) -> None:
        self._stopping = True
        sessions = [task.session for task in self.tasks.values() if task.session]
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_DRAIN_S):
                await asyncio.gather(*(session.settle() for session in sessions))
                await self.copy_offsets()
        await self.assign([])
        await _cancel(self._services)
        await self._resources.aclose()

    async def work(self) -> None:
        """The flow's agent. It takes one slice per pass of the event loop, so I/O keeps flowing."""
        while True:
            while not self._ready or self._stopping:
                self._someone_ready.clear()
                await self._someone_ready.wait()
            task = next(iter(self._ready))
            del self._ready[task]
            for _ in range(_SLICES_PER_TURN):
                session = task.session
                if self._stopping or session is None or not session.work():
                    break
                # More slow code must not run while this transaction is open, or both time out.
                await (session.settle() if session.is_slow else asyncio.sleep(0))
            else:
                self._wake(task)

    async def copy_offsets(self) -> None:
        """For lag tools. The positions that count are those in the checkpoints."""
        offsets = {
            (position.topic, position.partition): position.offset
            for task in self.tasks.values()
            for position in (task.session.committed if task.session else ())
            if position.partition % self.site.partitions == task.partition
        }
        try:
            if offsets:
                await self.site.cluster.commit_offsets(self.names.group, offsets)
        except PASSING as error:
            log.warning("Offsets for lag tools were not committed: %r", error)

    def _wake(self, task: Task) -> None:
        self._ready[task] = None
        self._someone_ready.set()

    async def _tick(self) -> None:
        # Not a Faust timer, as those start only once all of the app's other tables have recovered.
        while True:
            await asyncio.sleep(TICK_S)
            try:
                await self._mark_progress()
            except PASSING as error:
                halt_if_permanent(error, "the flow's topics were being looked up")
            for task in self.tasks.values():
                task.wake()

    async def _mark_progress(self) -> None:
        sessions = {number: task.session for number, task in self.tasks.items() if task.session}
        time_ms = now_ms() - 1  # the last millisecond that is over
        await self.site.cluster.refresh()
        inputs = {input for session in sessions.values() for input in session.inputs}
        ends = await self.site.cluster.offsets(inputs, HIGH_WATERMARK)
        for number, session in sessions.items():
            if session.inputs == self.site.inputs(number):
                session.progress.mark(time_ms, ends)
            else:
                session.end(Retake("its inputs have changed"))

    def _spawn(self, job: Awaitable[None]) -> asyncio.Task[None]:
        async def guarded() -> None:
            try:
                await job
            except Exception as error:
                if isinstance(error, Halt):
                    log.critical("%s has stopped. %s", self.flow.name, error)
                await self.app.crash(error)

        return asyncio.create_task(guarded())


async def _cancel(jobs: list[asyncio.Task[None]]) -> None:
    for job in jobs:
        job.cancel()
    await asyncio.gather(*jobs, return_exceptions=True)
