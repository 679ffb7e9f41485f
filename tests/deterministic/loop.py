"""An event loop whose time is virtual, and which can freeze one process among several."""

import asyncio
import contextvars
import heapq

EPOCH_S = 1_900_000_000
PROCESS = contextvars.ContextVar("process", default=None)


class Process:
    """The tasks that descend from one `spawn`."""

    def __init__(self):
        self.is_frozen = self.is_dead = False
        self.parked = []
        self.trap = None
        """Called at each step of a request. A fault that waits for its moment."""

    def spawn(self, coroutine):
        context = contextvars.copy_context()
        context.run(PROCESS.set, self)
        return asyncio.get_running_loop().create_task(coroutine, context=context)

    def thaw(self):
        asyncio.get_running_loop()._ready.extend(self.parked)
        self.is_frozen, self.parked = False, []


class VirtualLoop(asyncio.BaseEventLoop):
    """It also stands in for the `time` module."""

    def __init__(self):
        super().__init__()
        self.now_s = 0.0

    def time(self):
        return self.now_s

    monotonic = time

    def time_ns(self):
        return EPOCH_S * 10**9 + int(self.now_s * 10**9)

    @property
    def now_ms(self):
        return self.time_ns() // 10**6

    def _write_to_self(self):
        pass

    def _run_once(self):
        ready, timers = self._ready, self._scheduled
        self.now_s += 2e-5  # so that a busy loop cannot stop the clock
        if not ready and not self._stopping:
            self.now_s = max(self.now_s, timers[0].when())
        while timers and timers[0].when() <= self.now_s:
            ready.append(heapq.heappop(timers))
        for _ in range(len(ready)):
            handle = ready.popleft()
            if not handle.cancelled():
                process = handle._context.get(PROCESS)
                if process and process.is_frozen:
                    process.parked.append(handle)
                else:
                    handle._run()
