"""Creates, fills, reads and deletes topics, with a client that shares no code with the workers."""

import contextlib
import time
import uuid
from collections.abc import Callable, Iterable, Iterator

import msgspec
from confluent_kafka import Consumer, Producer, TopicPartition
from confluent_kafka.admin import (
    AdminClient,
    AlterConfigOpType,
    ConfigEntry,
    ConfigResource,
    NewTopic,
    OffsetSpec,
)
from worker import Failed


def unique(prefix: str) -> str:
    return f"{prefix}{uuid.uuid4().hex[:8]}"


def answer_id(value: bytes) -> str:
    return msgspec.json.decode(value)["id"]


def old_stamps(start_ms: int, step_ms: int = 0) -> Callable[[int, dict], dict]:
    return lambda count, _: {"timestamp": start_ms + count * step_ms}


def paced(records: Iterable, rate: float) -> Iterator:
    started = time.time()
    for count, record in enumerate(records, 1):
        if (early := started + count / rate - time.time()) > 0.002:
            time.sleep(early)
        yield record


class Kafka:
    def __init__(self, address: str) -> None:
        self.address = address
        self._config = {"bootstrap.servers": address, "log_level": 0}
        self.admin = AdminClient(self._config)

    def create(self, names: Iterable[str], partitions: int, config: dict | None = None) -> None:
        topics = [NewTopic(name, partitions, 1, config=config or {}) for name in names]
        for created in self.admin.create_topics(topics).values():
            created.result()

    def configure(self, topic: str, config: dict[str, str]) -> None:
        entries = [
            ConfigEntry(name, value, incremental_operation=AlterConfigOpType.SET)
            for name, value in config.items()
        ]
        resource = ConfigResource("topic", topic, incremental_configs=entries)
        self.admin.incremental_alter_configs([resource])[resource].result()

    def named(self, part: str) -> list[str]:
        return [name for name in self.admin.list_topics(timeout=30).topics if part in name]

    def delete(self, part: str) -> None:
        """Every topic with `part` in its name."""
        if doomed := self.named(part):
            for deleted in self.admin.delete_topics(doomed).values():
                deleted.result()

    def producer(self, partitioner: str = "murmur2_random", linger_ms: int = 50) -> Producer:
        return Producer(
            self._config
            | {"partitioner": partitioner, "enable.idempotence": True, "linger.ms": linger_ms}
            | {"queue.buffering.max.messages": 0, "queue.buffering.max.kbytes": 256 << 10}
        )

    def fill(
        self,
        topics: list[str],
        records: Iterable[dict],
        key: str = "auction",
        *,
        encode: Callable[[dict], bytes] = msgspec.json.encode,
        extras: Callable[[int, dict], dict] | None = None,
        **settings,
    ) -> int:
        """Deal records out to the topics, and count them. `extras` gives headers or a timestamp."""
        producer, count = self.producer(**settings), 0
        for count, record in enumerate(records, 1):
            topic, value = topics[count % len(topics)], encode(record)
            more = extras(count, record) if extras else {}
            while True:
                try:
                    producer.produce(topic, value, record[key], **more)
                    break
                except BufferError:
                    producer.poll(0.01)
            if not count % 10_000:
                producer.poll(0)
        if producer.flush(120):
            raise Failed("the broker did not take all input")
        return count

    def reader(self, topic: str, partitions: int, settings: dict | None = None) -> Consumer:
        """It sees only what is committed."""
        reader = Consumer(
            self._config
            | {
                "group.id": "referee",
                "isolation.level": "read_committed",
                "enable.auto.commit": False,
                "fetch.wait.max.ms": 100,
                "fetch.queue.backoff.ms": 10,
            }
            | (settings or {})
        )
        reader.assign([TopicPartition(topic, number, 0) for number in range(partitions)])
        return reader

    def ends(self, topic: str) -> list[int]:
        partitions = self.admin.list_topics(topic, timeout=30).topics[topic].partitions
        asked = {TopicPartition(topic, number): OffsetSpec.latest() for number in partitions}
        return [found.result().offset for found in self.admin.list_offsets(asked).values()]

    def contents(self, topic: str) -> list[bytes]:
        """The values of a topic that was written without transactions."""
        ends = self.ends(topic)
        with contextlib.closing(self.reader(topic, len(ends))) as reader:
            return [message.value() for message in reader.consume(sum(ends), 60)]
