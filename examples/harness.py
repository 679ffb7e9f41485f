"""What the demos share: workers as child processes, and a plain producer and consumer."""

import asyncio
import contextlib
import logging
import os
import subprocess
import sys
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer

from ingather import Topic

Outcomes = dict[str, list[Any]]

_PATIENCE_S = 180

logging.getLogger("aiokafka").setLevel(logging.CRITICAL)  # it reports each new topic as missing


@contextlib.contextmanager
def worker(module: str, address: str, folder: Path, port: int | None = None) -> Iterator[Path]:
    """Yields the path of its log, which is shown if the demo fails."""
    print(f"Running: faust -A {module} worker", flush=True)
    folder.mkdir()
    log = folder / "worker.log"
    command = ["-A", module, "--datadir", str(folder), "worker", "-l", "info"]
    command += ["--web-bind", "127.0.0.1", "--web-port", str(port)] if port else ["--without-web"]
    with log.open("w") as output:
        process = subprocess.Popen(
            [sys.executable, "-m", "faust", *command],
            env=os.environ | {"BROKER_URL": f"kafka://{address}"},
            stdout=output,
            stderr=output,
        )
    try:
        yield log
    except Exception:
        print(log.read_text()[-4000:], file=sys.stderr)
        raise
    finally:
        process.terminate()
        process.wait()


async def send(
    address: str, values: Iterable[tuple[Topic[Any], Any]], at: datetime | None = None
) -> None:
    time_ms = int(at.timestamp() * 1000) if at else None
    async with AIOKafkaProducer(bootstrap_servers=address, linger_ms=5) as producer:
        for topic, value in values:
            record = topic.encode(value)
            await producer.send(record.topic, record.value, record.key, timestamp_ms=time_ms)


async def receive(address: str, topics: Sequence[Topic[Any]], count: int) -> Outcomes:
    named = {topic.name: topic for topic in topics}
    outcomes: Outcomes = {name: [] for name in named}
    consumer = AIOKafkaConsumer(
        bootstrap_servers=address, isolation_level="read_committed", auto_offset_reset="earliest"
    )
    async with asyncio.timeout(_PATIENCE_S), consumer:
        while named.keys() - await consumer.topics():  # the worker creates them
            await asyncio.sleep(0.2)
        consumer.subscribe(list(named))
        for _ in range(count):
            record = await consumer.getone()
            outcomes[record.topic].append(named[record.topic].decode(record.value))
    return outcomes
