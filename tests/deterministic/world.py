"""One seed's run: workers, producers and faults, and then quiet until every deadline has passed."""

import asyncio
import contextlib
import json
import random
import shutil
from functools import partial
from types import SimpleNamespace
from unittest.mock import patch

from aiokafka.errors import NotEnoughReplicasError, RequestTimedOutError

from ingather.agents.host import Host
from tests.deterministic import flows
from tests.deterministic.kafka import Client, Kafka, Producer, Transaction
from tests.deterministic.loop import PROCESS, Process

COMMIT_STEPS = [
    f"{when} {step}"
    for step in ("fence", "changelog", "output", "commit", "Offset")
    for when in ("before", "after")
]
# Shrunk at random, so that a few dozen records reach the code for spills, packs and evictions.
SIZES = {
    "agents.session.SLICE": [1, 3, 256],
    "agents.session._UNSEALED_BYTES": [2000, 1 << 26],
    "streams.backlog.UNPACKED_AT_ONCE": [1, 3, 128],
    "streams.engine.CACHE_BYTES": [0, 1 << 25],
    "streams.resequencer._IN_ROW_BYTES": [150, 4096],
    "streams.route.PARCEL_SIZE": [2, 64],
    "tables.pages._PAGE_BYTES": [150, 4096],
    "tables.timers._PACK_SIZE": [1, 500],
    "tables.timers._MOST_PACKS": [2, 64],
    "tables.waiting._PACK_SIZE": [2, 256],
    "tables.waiting._PACKS_AT_ONCE": [1, 16],
    "tables.windowed._IN_ROW_BYTES": [40, 768],
}
_PATIENCE_S = 120


class Worker(Process):
    """It also stands in for its Faust app."""

    rebalancing = False

    def __init__(self, world, folder):
        super().__init__()
        self._world, self.folder, self.is_member = world, folder, False
        self.conf = SimpleNamespace(
            id="app",
            tabledir=folder,
            topic_replication_factor=1,
            topic_allow_declare=True,
            topic_disable_leader=True,
            producer_compression_type=None,
            broker_heartbeat_interval=0.2,
        )
        self.host, self.assignments = Host(self, world.flow), asyncio.Queue()
        self.main = self.spawn(self._live())

    async def crash(self, error):
        if not self.is_dead:
            self._world.errors.append(error)

    async def _live(self):
        await self.host.start()
        work, self.is_member = asyncio.create_task(self.host.scheduler.run()), True
        self._world.rebalance()
        while (assignment := await self.assignments.get()) is not None:
            await self.host.keep_house()
            await self.host.assign(*assignment)
        await self.host.stop()
        work.cancel()

    def kill(self):
        self.is_dead = True
        self.thaw()

    async def bury(self):
        """Releases what the operating system would."""
        while tasks := [t for t in self._world.tasks if t[0] is self and not t[1].done()]:
            for _, task in tasks:
                task.cancel()
            await asyncio.sleep(0)
        for task in self.host._tasks.values():
            task.close()
        await self.host.resources.aclose()


class World:
    def __init__(self, seed, loop, folder):
        self.rng = rng = random.Random(seed)
        self.loop, self._folder, self.kafka = loop, folder, Kafka(loop, rng)
        self.partitions = rng.randrange(1, 4)
        self.backlog_s = rng.choice([0, 0, 8])
        """How long after the first record the first worker starts."""
        self.started_ms = loop.now_ms + 1000 * self.backlog_s
        self.is_skewed = rng.random() < 0.3
        """Some timestamps are wrong by so little that they cannot be told from right ones."""
        self.steps = flows.draw(rng, loop.now_ms)
        self.flow = flows.build(self.steps, self.partitions)
        self.flow.graph.seal()
        self.sent, self.story, self.errors, self.tasks = [], [], [], []
        self.settled = []
        """Pairs of a time that every clock had passed, and the moment when that was so."""
        self._workers, self._chores = {}, []

    @contextlib.contextmanager
    def installed(self):
        swaps = {name: self.rng.choice(sizes) for name, sizes in SIZES.items()} | {
            **{f"agents.{module}.time": self.loop for module in ("clock", "scheduler", "session")},
            "agents.cluster.AIOKafkaClient": lambda: Client(self.kafka),
            "agents.fetcher.random": self.rng,
            "agents.site.connection_settings": lambda _: {},
            "agents.writer.AIOKafkaProducer": partial(Producer, self.kafka),
            "agents.writer.stop_producer": Producer.stop,
        }
        with contextlib.ExitStack() as stack:
            for name, value in swaps.items():
                stack.enter_context(patch(f"ingather.{name}", value))
            yield

    async def run(self):
        rng = self.rng
        self.loop.set_task_factory(self._track)
        for topic in "ab":
            self.kafka.create(topic, rng.randrange(1, 4))
        producing = asyncio.create_task(self._produce())
        try:
            await asyncio.sleep(self.backlog_s)
            for slot in range(rng.randrange(1, 3)):
                self._start(slot)
            for _ in range(rng.randrange(7)):
                await asyncio.sleep(rng.uniform(0, 1))
                self._chores.append(asyncio.create_task(self._harm()))
            await asyncio.gather(producing, *self._chores)
            await self._settle()
            await self._skip_ahead(3)
            while await self._skip_ahead(3 * flows.LONG.total_seconds()):
                pass
        finally:
            for worker in self._workers.values():
                worker.kill()
                await worker.bury()
            for _, task in self.tasks:
                task.cancel()
            await asyncio.gather(*(task for _, task in self.tasks), return_exceptions=True)

    def rebalance(self):
        """Each member hears of it in its own time, so two can think that they own a partition."""
        members = [worker for worker in self._workers.values() if worker.is_member]
        owners = [self.rng.choice(members) for _ in range(self.partitions) if members]
        for worker in members:
            actives = [n for n, owner in enumerate(owners) if owner is worker]
            standbys = [n for n in range(self.partitions) if self.rng.random() < 0.3]
            worker.assignments.put_nowait((actives, standbys))

    def _track(self, loop, coroutine, context=None, **options):
        task = asyncio.Task(coroutine, loop=loop, context=context, **options)
        if len(self.tasks) % 64 == 63:
            self.tasks = [pair for pair in self.tasks if not pair[1].done()]
        self.tasks.append((PROCESS.get() if context is None else context.get(PROCESS), task))
        return task

    def _note(self, what):
        self.story.append(f"{self.loop.time():.3f} {what}")

    def _start(self, slot):
        self._workers[slot] = Worker(self, self._folder / str(slot))

    # Input

    async def _produce(self):
        rng, kafka, pause_s = self.rng, self.kafka, self.rng.choice([0.02, 0.2, 0.2])
        keys = [f"k{n}" for n in range(rng.randrange(1, 5))] + ["odd"] * (rng.random() < 0.4)
        homes = {key: rng.choice(kafka.topics["a"]) for key in keys if rng.random() < 0.4}
        latest = dict.fromkeys(keys, 0)
        for serial in range(rng.randrange(5, 50)):
            await asyncio.sleep(rng.choice([0, rng.uniform(0, 2 * pause_s)]))
            if rng.random() < 0.01:
                kafka.create("b", len(kafka.topics["b"]) + 1)
            key = rng.choice(keys)
            latest[key] += 1
            item = {"key": key, "name": f"i{serial}", "n": max(1, latest[key] + rng.randint(-2, 1))}
            item["is_poison"] = rng.random() < 0.07
            log = homes.get(key) or rng.choice(kafka.topics[rng.choice("ab")])
            time_ms = now_ms = self.loop.now_ms
            if is_odd := key == "odd" and rng.random() < 0.6:
                errors_ms = [-600_000, -900, 10**8, *[900, 5000] * self.is_skewed]
                time_ms = rng.choice([0, 2**61, *(now_ms + error for error in errors_ms)])
            record = time_ms, None, json.dumps(item).encode(), ()
            transaction = Transaction(1000 + serial) if rng.random() < 0.08 else None
            log.append([record], transaction)
            commits = not transaction or rng.random() < 0.6
            if transaction:
                ending = partial(kafka.end, transaction, commit=commits)
                self.loop.call_later(rng.uniform(0, 2), lambda end=ending: kafka.later(end()))
            if commits:
                self.sent.append((item, None if is_odd else time_ms, log))

    # Faults

    async def _harm(self):
        rng, kafka, slot = self.rng, self.kafka, self.rng.randrange(3)
        fault = rng.choice(
            ["kill", "error"] * 3 + ["freeze"] * 2 + ["stop", "move", "outage", "stall", "compact"]
        )
        seconds = rng.choice([0.3, 1.5, 4, 12 if rng.random() < 0.2 else 1])
        worker = self._workers.get(slot)
        self._note(f"{fault if worker else 'start'} {slot} for {seconds}")
        if worker is None:
            self._start(slot)
        elif fault == "move":
            self.rebalance()
        elif fault == "outage":
            kafka.down_until_s = self.loop.time() + seconds
        elif fault == "stall":
            logs = [log for logs in kafka.topics.values() for log in logs]
            kafka.delayed[rng.choice(logs)] = self.loop.time() + seconds
        elif fault == "compact":
            for log in kafka.topics.get(f"app-flow-changelog-{self.partitions}", ()):
                log.compact()
        elif worker.is_member and not worker.trap:
            await self._strike(slot, worker, fault, seconds)

    async def _strike(self, slot, worker, fault, seconds):
        """At a chosen step of a commit, or if none comes within a second, then."""
        rng, struck, step = self.rng, asyncio.Event(), self.rng.choice(COMMIT_STEPS)
        image = worker.folder.with_name("image")

        def trap(reached):
            if reached in (step, "anywhere") and not struck.is_set():
                self._note(f"{fault} {slot} {reached}")
                struck.set()
                if fault == "kill":
                    worker.kill()
                worker.is_frozen = fault == "freeze"
                if fault == "error" and reached == step:
                    raise NotEnoughReplicasError if "before" in step else RequestTimedOutError

        worker.trap = trap
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(struck.wait(), 1)
        trap("anywhere")
        if fault == "freeze":
            if rng.random() < 0.7:  # its session times out
                worker.is_member = False
                self.rebalance()
            await asyncio.sleep(seconds)
            worker.thaw()
            await asyncio.sleep(rng.uniform(0, 1.5))
            worker.is_member = True
            self.rebalance()
        elif fault in ("kill", "stop"):
            worker.is_member = False
            disk = rng.choice(["flushed", "unflushed", "lost"]) if fault == "kill" else "flushed"
            if fault == "stop":
                worker.assignments.put_nowait(None)
                await worker.main
            image = image.with_name(f"image{len(self.story)}-{slot}")
            if disk == "unflushed":
                shutil.copytree(worker.folder, image)
            await worker.bury()
            if disk != "flushed":
                shutil.rmtree(worker.folder)
            if disk == "unflushed":
                image.rename(worker.folder)
            if rng.random() < 0.5:
                self.rebalance()
            await asyncio.sleep(seconds)
            self._start(slot)
        worker.trap = None

    # Quiet

    def _written(self):
        topics = self.kafka.topics.items()
        return sum(log.end for name, logs in topics if "changelog" not in name for log in logs)

    async def _settle(self):
        """Until each clock has passed a moment since which nothing was written."""
        give_up_s, since_ms, written = self.loop.time() + _PATIENCE_S, 0, None
        while True:
            assert not self.errors, f"a worker stopped: {self.errors[0]!r}"
            assert self.loop.time() < give_up_s, "the flow hangs"
            if written != self._written():
                since_ms, written = self.loop.now_ms, self._written()
            done = {
                number
                for worker in self._workers.values()
                for number, session in worker.host._sessions().items()
                if min(times.clock_ms for times in session.progress) > since_ms
            }
            logs = (log for logs in self.kafka.topics.values() for log in logs)
            if len(done) == self.partitions and not any(log.open for log in logs):
                self.settled.append((since_ms, self.loop.now_ms))
                return
            await asyncio.sleep(0.1)

    async def _skip_ahead(self, seconds):
        """Returns whether that made anything happen."""
        written = self._written()
        self.loop.now_s += seconds
        await self._settle()
        return written != self._written()
