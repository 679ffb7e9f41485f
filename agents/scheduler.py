"""Shares a worker's one thread among the tasks that have work."""

import asyncio
import time

from ingather.agents.task import Task

_TURN_S, _ROUND_S = 0.15, 1.2
"""Staying with one task keeps its rows in the CPU's cache, but each must soon have its turn."""


class Scheduler:
    def __init__(self) -> None:
        self._ready: dict[Task, None] = {}
        self._someone_ready = asyncio.Event()
        self.is_stopping = False

    def wake(self, task: Task) -> None:
        self._ready[task] = None
        self._someone_ready.set()

    async def run(self) -> None:
        """The flow's agent. It takes one slice per pass of the event loop, so I/O keeps flowing."""
        while True:
            while not self._ready or self.is_stopping:
                self._someone_ready.clear()
                await self._someone_ready.wait()
            task = next(iter(self._ready))
            del self._ready[task]
            turn_ends = time.monotonic() + min(_TURN_S, _ROUND_S / (len(self._ready) + 1))
            while time.monotonic() < turn_ends:
                session = task.session
                if self.is_stopping or session is None or not session.work():
                    break
                # More slow code must not run while this transaction is open, or both time out.
                await (session.settle() if session.is_slow else asyncio.sleep(0))
            else:
                self.wake(task)
