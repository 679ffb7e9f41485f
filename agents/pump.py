"""Feeds one sink from its topic, as a member of the sink's own consumer group."""

import asyncio
import contextlib
import logging
import math
from collections import OrderedDict
from collections.abc import Iterable
from functools import partial

from aiokafka import AIOKafkaConsumer, ConsumerRebalanceListener, TopicPartition
from faust.types import AppT

from ingather.agents.delivery import Consumer, Event, Submit
from ingather.agents.errors import PASSING, Retake, halt_if_permanent, keep_trying
from ingather.agents.fetcher import reading
from ingather.agents.needs import DEAD_LETTERS_CONFIG, READ, WRITE, Need, provide
from ingather.agents.producing import producing
from ingather.agents.settings import connection_settings
from ingather.streams import dead_letters
from ingather.streams.backlog import Record, check_read
from ingather.streams.errors import RecordError, Unavailable
from ingather.streams.keys import as_text
from ingather.streams.outcomes import DeadLetter, Origin
from ingather.streams.turn import DEFAULT_MAX_MESSAGE_BYTES
from ingather.tables.errors import Halt
from ingather.tables.layout import NEVER, Position

log = logging.getLogger(__name__)

_COMMIT_EVERY_S = 1.0
_RETRY_S, _STOP_S = 0.5, 10
_WINDOW_EVENTS, _WINDOW_BYTES = 20_000, 32 << 20


class _Window:
    """One partition's events that have been read and are not done."""

    def __init__(self, start: int) -> None:
        self.end = start
        self._open: OrderedDict[int, int] = OrderedDict()
        self._size_bytes = 0
        self._shrunk = asyncio.Event()

    @property
    def position(self) -> int:
        return next(iter(self._open), self.end)

    def add(self, record: Record) -> None:
        self._open[record.offset] = size_bytes = len(record.value or b"")
        self._size_bytes += size_bytes

    def done(self, event: Event) -> None:
        self._size_bytes -= self._open.pop(event.record.offset)
        if self._has_room():
            self._shrunk.set()

    async def room(self) -> None:
        while not self._has_room():
            self._shrunk.clear()
            await self._shrunk.wait()

    def _has_room(self) -> bool:
        return len(self._open) < _WINDOW_EVENTS and self._size_bytes < _WINDOW_BYTES


class Pump(ConsumerRebalanceListener):  # type: ignore[misc]
    """aiokafka's consumer only holds the membership, which fences commits. The Fetcher reads."""

    def __init__(self, app: AppT, consumer: Consumer) -> None:
        self._app, self.consumer, self._topic = app, consumer, consumer.topic.name
        self.group = f"{app.conf.id}-{consumer.name}"
        self.dead_letters = f"{self.group}-dead-letters"
        self._windows: dict[int, _Window] = {}
        self._tenure: asyncio.Task[None] | None = None
        self._is_resigning = False
        self._leave, self._stop, self._stopped = asyncio.Event(), asyncio.Event(), asyncio.Event()
        self._stopped.set()

    def needs(self) -> list[Need]:
        return [
            Need("topic", self._topic, READ),
            Need("topic", self.dead_letters, WRITE, 1, DEAD_LETTERS_CONFIG),
            Need("group", self.group, READ),
        ]

    async def run(self) -> None:
        self._stopped.clear()
        try:
            async with contextlib.aclosing(self.consumer):
                while not await self._run_once() and not await self._stops_within(_RETRY_S):
                    pass
        finally:
            self._stopped.set()

    async def _run_once(self) -> bool:
        """Returns False if Kafka was not ready for it."""
        try:
            async with contextlib.AsyncExitStack() as stack:
                if await self._join(stack):
                    await self._keep_committing()
        except PASSING as error:
            halt_if_permanent(error, f"starting {self.consumer.name}")
            log.warning("%s is stalled, and will start afresh: %r", self.consumer.name, error)
            self._tenure = None
            return False
        return True

    async def stop(self) -> None:
        self._stop.set()
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._stopped.wait(), 2 * _STOP_S)

    async def on_partitions_revoked(self, revoked: Iterable[TopicPartition]) -> None:
        if self._tenure:
            self._leave.set()
            await asyncio.wait([self._tenure])
            await self._commit()
            self._windows = {}

    async def on_partitions_assigned(self, assigned: Iterable[TopicPartition]) -> None:
        self._member.pause(*assigned)
        has_failed = self._tenure and self._tenure.exception()  # and `run` has yet to report it
        if not (has_failed or self._is_resigning):
            self._leave.clear()
            self._tenure = asyncio.create_task(self._serve([tp.partition for tp in assigned]))

    async def _join(self, stack: contextlib.AsyncExitStack) -> bool:
        conf, settings = self._app.conf, connection_settings(self._app)
        topics = self._topic, self.dead_letters
        self._cluster, self._fetcher = await stack.enter_async_context(reading(settings, topics))
        cluster = self._cluster
        if self._topic not in cluster.sizes:  # subscribing could create it, with the wrong size
            log.warning("%s waits for the topic %s to be created", self.consumer.name, self._topic)
        while self._topic not in cluster.sizes:
            if await self._stops_within(_RETRY_S):
                return False
            with contextlib.suppress(*PASSING):
                await cluster.refresh()
        await self._provide_dead_letters()
        self._producer = await stack.enter_async_context(producing(settings))
        self._member = AIOKafkaConsumer(
            **settings | {"request_timeout_ms": int(conf.broker_request_timeout * 1000)},
            group_id=self.group,
            enable_auto_commit=False,
            session_timeout_ms=int(conf.broker_session_timeout * 1000),
            heartbeat_interval_ms=int(conf.broker_heartbeat_interval * 1000),
            rebalance_timeout_ms=int(conf.broker_rebalance_timeout * 1000),
            metadata_max_age_ms=10_000,  # how soon new partitions are noticed
        )
        stack.push_async_callback(_leave_group, self._member)
        await self._member.start()
        self._is_resigning = False
        stack.push_async_callback(self._resign)
        self._member.subscribe([self._topic], listener=self)
        return True

    async def _resign(self) -> None:
        self._is_resigning = True  # a rebalance can still hand out partitions as the member leaves
        await self.on_partitions_revoked([])

    async def _provide_dead_letters(self) -> None:
        cluster, conf, topic = self._cluster, self._app.conf, self.dead_letters
        await provide(
            cluster,
            self.needs(),
            conf.topic_replication_factor,
            may_create=conf.topic_allow_declare,
        )
        config = (await cluster.configs([topic]))[topic]
        self._letter_bytes = min(
            int(config.get("max.message.bytes", NEVER)), DEFAULT_MAX_MESSAGE_BYTES
        )

    async def _keep_committing(self) -> None:
        while not await self._stops_within(_COMMIT_EVERY_S):
            if self._tenure and self._tenure.done() and (error := self._tenure.exception()):
                while isinstance(error, BaseExceptionGroup):
                    error = error.exceptions[0]
                raise error
            try:
                await self._cluster.refresh()
                # It returns nothing, but a member that never polls is put out of the group.
                await asyncio.wait_for(self._member.getmany(), _RETRY_S)
            except PASSING as error:
                halt_if_permanent(error, f"running {self.consumer.name}")
            await self._commit()

    async def _stops_within(self, seconds: float) -> bool:
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._stop.wait(), seconds)
        return self._stop.is_set()

    async def _commit(self) -> None:
        offsets = {TopicPartition(self._topic, n): w.position for n, w in self._windows.items()}
        try:
            if offsets:
                await asyncio.wait_for(self._member.commit(offsets), _STOP_S)
        except PASSING as error:
            halt_if_permanent(error, f"committing the position of {self.consumer.name}")
            log.warning("%s could not commit its position: %r", self.consumer.name, error)

    async def _serve(self, partitions: list[int]) -> None:
        async def feed(submit: Submit) -> None:
            log.info("%s is running on partitions %s", self.consumer.name, sorted(partitions))
            async with asyncio.TaskGroup() as readers:
                for partition in partitions:
                    readers.create_task(self._read_forever(partition, submit))

        async with self.consumer.accepting(self._bury) as submit, asyncio.TaskGroup() as group:
            feeding = group.create_task(feed(submit))
            await self._leave.wait()
            feeding.cancel()

    async def _read_forever(self, partition: int, submit: Submit) -> None:
        while True:
            try:
                await self._read(partition, submit)
            except (Retake, *PASSING) as error:
                halt_if_permanent(error, f"reading {self._topic}")
                await asyncio.sleep(_RETRY_S)

    async def _read(self, partition: int, submit: Submit) -> None:
        input, cluster = (self._topic, partition), self._cluster
        first, end = await cluster.span(input)
        if partition not in self._windows:
            committed = await cluster.group_offsets(self.group)
            self._windows[partition] = _Window(committed[input][0] if input in committed else first)
        window = self._windows[partition]
        if not first <= window.end <= end:
            raise Halt(
                f"{self.consumer.name} had reached offset {window.end} of {self._topic} partition "
                f"{partition}, which now holds {first} to {end}. To go on, reset the offsets "
                f"of the group {self.group} with kafka-consumer-groups.sh."
            )
        batches = self._fetcher.read(Position(*input, window.end), NEVER)
        async with contextlib.aclosing(batches):
            async for records, offset in batches:
                events, undecodable = [], []
                for record in records:
                    window.add(record)
                    event = Event(None, "", partition, record, window.done)
                    try:
                        await self._decode(event)
                        events.append(event)
                    except Exception as error:
                        undecodable.append((event, error))
                window.end = offset
                for event, cause in undecodable:
                    await self._bury(event, cause)
                    window.done(event)
                await submit(events)
                await window.room()

    async def _decode(self, event: Event) -> None:
        topic, record = self.consumer.topic, event.record
        if record.value is None:
            check_read(record)
            raise RecordError("the record has no value")
        while True:
            try:
                event.value = topic.decode(
                    record.value, record.headers if topic.codec.has_headers else ()
                )
                break
            except Unavailable as error:
                log.warning("%s is paused. %s", self.consumer.name, error)
                await asyncio.sleep(4 * _RETRY_S)
        event.key = as_text(topic.key(event.value), "routing key")

    async def _bury(self, event: Event, error: Exception) -> None:
        record = event.record
        letter = DeadLetter(
            flow=self._app.conf.id,
            step=self.consumer.name,
            reason="failed",
            error=dead_letters.describe(error),
            routing_key=event.key or None,
            origin=Origin(
                topic=self._topic,
                partition=event.partition,
                offset=record.offset,
                timestamp_ms=record.timestamp,
            ),
            key=record.key,
            value=record.value,
            headers=list(record.headers),
        )
        key, value = dead_letters.encode(letter, self._letter_bytes - 200)
        send = partial(self._producer.send_and_wait, self.dead_letters, value, key)
        await keep_trying(send, f"writing to {self.dead_letters}", patience_s=math.inf)


async def _leave_group(member: AIOKafkaConsumer) -> None:
    with contextlib.suppress(*PASSING):
        await asyncio.wait_for(member.stop(), _STOP_S)
