"""Kafka's logs and transactions, behind stand-ins for aiokafka's client and producer.

As on a real cluster, a request outlives its sender, markers reach partitions one by one, and a
reply can be lost after the request took effect.
"""

import asyncio
import contextvars
import struct
from bisect import bisect_right
from collections import defaultdict
from dataclasses import dataclass, field
from types import SimpleNamespace as Reply

from aiokafka import errors
from aiokafka.record.default_records import DefaultRecordBatchBuilder
from aiokafka.record.util import calc_crc32c

from tests.deterministic.loop import PROCESS

_ATTRIBUTES_AT, _CRC_AT, _CONTROL_FLAG = 21, 17, 0x20


@dataclass(eq=False)
class Transaction:
    producer_id: int
    starts: dict = field(default_factory=dict)
    """Its first offset in each log that has no marker yet."""
    is_committed: bool | None = None


class Batch:
    """`records` are (timestamp, key, value, headers)."""

    def __init__(self, offset, records, transaction, is_marker=False):
        self.offset, self.end, self.transaction = offset, offset + len(records), transaction
        self.records, self.is_marker, self._data = dict(enumerate(records)), is_marker, None

    def keep(self, wanted):
        self.records = {n: r for n, r in self.records.items() if wanted(self.offset + n, r)}
        self._data = None

    def encode(self):
        if self._data is None:
            producer_id = self.transaction.producer_id if self.transaction else -1
            builder = DefaultRecordBatchBuilder(2, 0, producer_id >= 0, producer_id, 0, 0, 1 << 30)
            for delta, (timestamp, key, value, headers) in self.records.items():
                builder.append(delta, timestamp, key, value, list(headers))
            data = builder.build()
            struct.pack_into(">q", data, 0, self.offset)
            data[_ATTRIBUTES_AT + 1] |= _CONTROL_FLAG * self.is_marker
            struct.pack_into(">I", data, _CRC_AT, calc_crc32c(bytes(data[_ATTRIBUTES_AT:])))
            self._data = bytes(data)
        return self._data


class Log:
    def __init__(self):
        self.batches, self.first, self.end = [], 0, 0
        self.open, self.aborted, self.waiters = [], [], []

    @property
    def stable(self):
        return min((transaction.starts[self] for transaction in self.open), default=self.end)

    def append(self, records, transaction=None, is_marker=False):
        if is_marker:
            self.open.remove(transaction)
            start = transaction.starts.pop(self)
            if not transaction.is_committed:
                self.aborted.append((transaction.producer_id, start, self.end))
        elif transaction and self not in transaction.starts:
            transaction.starts[self] = self.end
            self.open.append(transaction)
        self.batches.append(Batch(self.end, records, transaction, is_marker))
        self.end += len(records)
        while self.waiters:
            self.waiters.pop().set()
        return self.end - len(records)

    def committed(self):
        stable = self.stable
        return {
            batch.offset + delta: record
            for batch in self.batches
            if batch.end <= stable and not batch.is_marker
            if not batch.transaction or batch.transaction.is_committed
            for delta, record in batch.records.items()
        }

    def compact(self):
        records = self.committed()
        latest = {record[1]: offset for offset, record in records.items()}
        for batch in self.batches:
            batch.keep(lambda offset, record: offset not in records or latest[record[1]] == offset)
        self.batches = [batch for batch in self.batches if batch.records]


class Kafka:
    def __init__(self, loop, rng):
        self.loop, self.rng, self.topics = loop, rng, {}
        self.groups = defaultdict(dict)
        self.epochs, self.transactions, self.producer_ids = defaultdict(int), {}, {}
        self.slowest_s = rng.choice([0.002, 0.02, 0.15])
        self.down_until_s = 0
        self.delayed = {}
        """When the fetches of a log will be answered again."""

    def create(self, topic, partitions):
        logs = self.topics.setdefault(topic, [])
        logs += [Log() for _ in range(partitions - len(logs))]

    def committed(self, topic):
        return [record for log in self.topics[topic] for record in log.committed().values()]

    def pause(self):
        return asyncio.sleep(self.slowest_s * self.rng.random() ** 4)

    def later(self, coroutine):
        """Runs on the broker, whatever becomes of the client."""
        task = self.loop.create_task(coroutine, context=contextvars.Context())
        task.add_done_callback(lambda _: task.cancelled() or task.exception())
        return task

    async def request(self, step, serve):
        process = PROCESS.get()
        if process.trap:
            process.trap(f"before {step}")
        if process.is_dead:
            raise asyncio.CancelledError
        reply = await asyncio.shield(self.later(self._serve(process, step, serve)))
        if process.is_dead:
            raise asyncio.CancelledError
        return reply

    async def _serve(self, process, step, serve):
        await self.pause()
        if self.loop.time() < self.down_until_s:
            raise errors.KafkaConnectionError
        reply = await serve()
        if process.trap:
            process.trap(f"after {step}")
        return reply

    async def end(self, transaction, *, commit):
        transaction.is_committed = commit
        for log in self.rng.sample(list(transaction.starts), len(transaction.starts)):
            await self.pause()
            marker = self.loop.now_ms, struct.pack(">hh", 0, commit), bytes(6), ()
            log.append([marker], transaction, is_marker=True)

    def fence(self, id):
        self.epochs[id] += 1
        transaction = self.transactions.get(id)
        if transaction and transaction.is_committed is None:
            transaction.is_committed = False
            self.later(self.end(transaction, commit=False))

    async def markers_written(self, id):
        while (last := self.transactions.get(id)) and last.is_committed is not None and last.starts:
            await asyncio.sleep(self.slowest_s / 2)


class Client:
    """Stands in for AIOKafkaClient. One broker leads everything."""

    def __init__(self, kafka):
        self._kafka, self.cluster = kafka, Reply(update_metadata=lambda _: None)

    async def bootstrap(self):
        pass

    close = bootstrap

    def get_random_node(self):
        return 0

    async def coordinator_lookup(self, *_):
        return 0

    def send(self, node, request, group=None):
        name = type(request).__name__.removesuffix("Request")
        return self._kafka.request(name, lambda: getattr(self, name)(request))

    def _each(self, request, answer):
        return [
            (topic, [(n, 0, *answer(self._kafka.topics[topic][n], *rest)) for n, *rest in asked])
            for topic, asked in request._topics
        ]

    async def Metadata(self, request):
        unknown, known = errors.UnknownTopicOrPartitionError.errno, self._kafka.topics
        topics = [
            (0, name, False, [(0, n, 0) for n in range(len(known[name]))])
            if name in known
            else (unknown, name, False, [])
            for name in request._topics
        ]
        return Reply(brokers=[0], topics=topics)

    async def CreateTopics(self, request):
        [(topic, partitions, *_)] = request.create_topic_requests
        self._kafka.create(topic, partitions)
        return Reply(topic_errors=[(topic, 0, None)])

    async def DescribeConfigs(self, request):
        return Reply(resources=[(0, None, 2, name, []) for _, name, _ in request._resources])

    async def Offset(self, request):
        def answer(log, which):
            end = log.stable if request._isolation_level else log.end
            return -1, log.first if which == -2 else end

        return Reply(topics=self._each(request, answer))

    async def DeleteRecords(self, request):
        def answer(log, offset):
            log.first = max(log.first, offset)
            return (0,)

        return Reply(topics=self._each(request, answer))

    async def OffsetCommit(self, request):
        self._kafka.groups[request._consumer_group] |= {
            (topic, n): note for topic, notes in request._topics for n, *note in notes
        }
        return Reply(topics=[])

    async def OffsetFetch(self, request):
        notes = self._kafka.groups[request._consumer_group].items()
        return Reply(error_code=0, topics=[(topic, [(n, *note, 0)]) for (topic, n), note in notes])

    async def Fetch(self, request):
        kafka = self._kafka
        asked = [(kafka.topics[t][n], at) for t, each in request._topics for n, at, _ in each]
        if request._max_wait_ms and all(at >= log.stable for log, at in asked):
            written = asyncio.Event()
            for log, _ in asked:
                log.waiters.append(written)
            kafka.loop.call_later(3 * request._max_wait_ms / 1000, written.set)
            await written.wait()

        def answer(log, offset, _):
            stable, batches, aborted = log.stable, [], []
            if offset < stable and kafka.delayed.get(log, 0) <= kafka.loop.time():
                start = bisect_right(log.batches, offset, key=lambda batch: batch.end)
                batches = log.batches[start : start + kafka.rng.choice([1, 3, 100, 100])]
                aborted = [(id, first) for id, first, last in log.aborted if last >= offset]
            data = b"".join(batch.encode() for batch in batches if batch.end <= stable)
            return log.end, stable, log.first, aborted, -1, data

        topics = self._each(request, answer)
        for topic, answers in topics:
            for index, (n, _, *rest) in enumerate(answers):
                log = kafka.topics[topic][n]
                if dict(asked)[log] < log.first:
                    answers[index] = n, errors.OffsetOutOfRangeError.errno, *rest
        if not any(answer[-1] for _, answers in topics for answer in answers):
            await asyncio.sleep(0.05 * any(at < log.stable for log, at in asked))
        return Reply(topics=topics)


class Builder:
    def __init__(self, room):
        self.records, self._room = [], room

    def append(self, *, timestamp, key, value, headers):
        if len(self.records) == self._room:
            return None
        self.records.append((timestamp, key, value, headers))
        return True

    def record_count(self):
        return len(self.records)


class Producer:
    """Stands in for a transactional AIOKafkaProducer, which commits even if a batch failed."""

    def __init__(self, kafka, *, transactional_id, transaction_timeout_ms, **_):
        self._kafka, self._id, self._timeout_ms = kafka, transactional_id, transaction_timeout_ms
        self._sends, self._transaction = [], None

    async def start(self):
        async def serve():
            self._kafka.fence(self._id)
            self._epoch = self._kafka.epochs[self._id]
            await self._kafka.markers_written(self._id)

        await self._kafka.request("fence", serve)

    def create_batch(self):
        return Builder(self._kafka.rng.choice([2, 20, 1000]))

    async def partitions_for(self, topic):
        return range(len(self._kafka.topics[topic]))

    async def begin_transaction(self):
        ids = self._kafka.producer_ids
        self._sends, self._transaction = [], Transaction(ids.setdefault(self._id, len(ids)))

    async def send_batch(self, batch, topic, *, partition):
        kafka, transaction = self._kafka, self._transaction

        async def serve():
            await kafka.markers_written(self._id)
            self._check_epoch()
            if kafka.transactions.get(self._id) is not transaction:
                kafka.transactions[self._id] = transaction
                kafka.loop.call_later(self._timeout_ms / 1000, self._time_out, transaction)
            now = kafka.loop.now_ms
            records = [(now if time is None else time, *rest) for time, *rest in batch.records]
            return Reply(offset=kafka.topics[topic][partition].append(records, transaction))

        step = "changelog" if "changelog" in topic else "output"
        self._sends.append(asyncio.ensure_future(kafka.request(step, serve)))
        return self._sends[-1]

    async def commit_transaction(self):
        async def serve():
            self._check_epoch()
            self._transaction.is_committed = True
            self._kafka.later(self._kafka.end(self._transaction, commit=True))

        await asyncio.gather(*self._sends, return_exceptions=True)
        await self._kafka.request("commit", serve)

    async def stop(self):
        pass

    def _check_epoch(self):
        if self._kafka.epochs[self._id] != self._epoch:
            raise errors.ProducerFenced

    def _time_out(self, transaction):
        if transaction.is_committed is None:
            self._kafka.fence(self._id)
