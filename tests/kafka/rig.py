"""Drives real workers from outside, with a client that shares no code with them."""

import contextlib
import http.client
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import time
import uuid
from pathlib import Path
from urllib.parse import quote

from confluent_kafka import Consumer, KafkaError, KafkaException, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic

from ingather.broker import free_port

ROOT = Path(__file__).parents[2]
PATIENCE_S = 120
LOUD = re.compile(r"WARNING|ERROR|CRITICAL|Error|^  File")


def eventually(condition, what, patience_s=PATIENCE_S):
    deadline = time.monotonic() + patience_s
    while not (result := condition()):
        assert time.monotonic() < deadline, f"timed out waiting for {what}"
        time.sleep(0.05)
    return result


class Worker:
    def __init__(self, rig, name, module, env, wrapper):
        self.folder, self.port, self._module = rig.folder / name, free_port(), module
        self._log = rig.folder / f"{name}-{len(rig.workers)}.log"
        self._faust = [
            *wrapper,
            sys.executable,
            "-m",
            "faust",
            "-A",
            module,
            "--datadir",
            str(self.folder),
        ]
        self.env = os.environ | {"BROKER_URL": f"kafka://{rig.address}", "APP": rig.app} | env
        self.start()

    def start(self):
        web = ["--web-bind", "127.0.0.1", "--web-host", "127.0.0.1", "--web-port", str(self.port)]
        self._log_start = len(self.whole_log)
        with self._log.open("a") as log:
            command = [*self._faust, "worker", "-l", "info", *web]
            self.process = subprocess.Popen(command, env=self.env, cwd=ROOT, stdout=log, stderr=log)
        return self

    @property
    def whole_log(self):
        return self._log.read_text() if self._log.exists() else ""

    @property
    def log(self):
        return self.whole_log[self._log_start :]

    def running(self, partitions=1):
        def ready():
            assert self.process.poll() is None, "the worker has stopped"
            return self.log.count(" is running") >= partitions

        eventually(ready, "the worker to take its partitions")
        return self

    def halted(self):
        """The log of a worker that stops by itself, with an error."""
        assert self.process.wait(PATIENCE_S) > 0
        return self.log

    def http(self, path, headers=(), method="GET"):
        """The status and the body, parsed if it is JSON."""
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=30)
        with contextlib.closing(connection):
            connection.request(method, path, headers=dict(headers))
            response = connection.getresponse()
            body = response.read().decode()
        return response.status, json.loads(body) if "json" in response.getheader(
            "Content-Type"
        ) else body

    def get(self, table, key, host="127.0.0.1"):
        """The status and, if it is 200, the value from Faust's table route."""
        status, body = self.http(f"/table/{table}/{quote(key, safe='')}/", {"Host": host})
        return status, body if status == 200 else None

    def cli(self, *arguments, status=0, stdin=None):
        command = [
            sys.executable,
            "-c",
            "from ingather.cli import main; main()",
            *map(str, arguments),
        ]
        env = self.env | {"INGATHER_APP": self._module}
        done = subprocess.run(
            command,
            env=env,
            cwd=ROOT,
            input=stdin,
            capture_output=True,
            text=True,
            timeout=PATIENCE_S,
        )
        assert done.returncode == status, done.stdout + done.stderr
        return done

    def command(self, *arguments, status=0):
        done = subprocess.run(
            [*self._faust, *arguments],
            env=self.env,
            cwd=ROOT,
            capture_output=True,
            text=True,
            timeout=PATIENCE_S,
        )
        assert done.returncode == status, done.stdout + done.stderr
        return done.stderr if status else done.stdout

    def stop(self):
        self.process.terminate()
        assert self.process.wait(PATIENCE_S) == 0
        return self

    def kill(self):
        self.process.send_signal(signal.SIGKILL)
        self.process.wait()
        return self

    def wipe(self):
        shutil.rmtree(self.folder)
        return self


class Rig:
    """One app's topics and workers. Topics are named here without the app's prefix."""

    def __init__(self, address, folder):
        self.address, self.folder, self.app = address, folder, f"t{uuid.uuid4().hex[:8]}"
        self.config = {"bootstrap.servers": address, "log_level": 0}
        self.admin = AdminClient(self.config)
        self.workers, self._readers, self._producers = [], {}, {}

    def close(self):
        for worker in self.workers:
            worker.kill()
            loud = [line for line in worker.whole_log.splitlines() if LOUD.search(line)]
            print(*loud[-25:], sep="\n")
        for reader, *_ in self._readers.values():
            reader.close()
        doomed = [name for name in self.admin.list_topics(timeout=30).topics if self.app in name]
        for deleted in self.admin.delete_topics(doomed).values() if doomed else ():
            deleted.result()

    def name(self, topic):
        return f"{self.app}-{topic}"

    def create(self, *topics, partitions=4, replicas=1, config=None):
        new = [
            NewTopic(self.name(topic), partitions, replicas, config=config or {})
            for topic in topics
        ]
        for created in self.admin.create_topics(new).values():
            created.result()
        eventually(lambda: all(map(self.size, topics)), "new topics")

    def delete(self, topic):
        self.admin.delete_topics([self.name(topic)])[self.name(topic)].result()
        eventually(lambda: not self.size(topic), "a deletion")
        self._producers.clear()

    def size(self, topic):
        found = self.admin.list_topics(timeout=30).topics.get(self.name(topic))
        return len(found.partitions) if found else 0

    def worker(self, flow, name="worker", module="tests.kafka.apps", wrapper=(), **env):
        env = {key.upper(): str(value) for key, value in env.items()} | {"FLOW": flow}
        self.workers.append(Worker(self, name, module, env, wrapper))
        return self.workers[-1]

    def send(self, topic, events, keyless=False, **config):
        config = {"partitioner": "murmur2_random", "enable.idempotence": True, **config}
        if (producer := self._producers.get(str(config))) is None:
            producer = self._producers[str(config)] = Producer(
                self.config | config | {"queue.buffering.max.messages": 0}
            )
        for event in events:
            if isinstance(event, dict):
                producer.produce(self.name(topic), json.dumps(event), event["key"])
            else:
                producer.produce(self.name(topic), event, None if keyless else "raw")
        assert producer.flush(PATIENCE_S) == 0

    def records(self, topic):
        """All that is committed to a topic so far."""
        if topic not in self._readers:
            size = eventually(lambda: self.size(topic), f"the topic {topic}")
            reader = Consumer(
                self.config
                | {
                    "group.id": "unused",
                    "enable.auto.commit": False,
                    "enable.partition.eof": True,
                    "isolation.level": "read_committed",
                    "fetch.wait.max.ms": 50,
                }
            )
            reader.assign([TopicPartition(self.name(topic), p, 0) for p in range(size)])
            self._readers[topic] = reader, [], set(range(size))
        reader, records, unreached = self._readers[topic]

        def read_on():
            while batch := reader.consume(10_000, 0.05):
                for record in batch:
                    if not record.error():
                        records.append(record)
                    elif record.error().code() == KafkaError._PARTITION_EOF:
                        unreached.discard(record.partition())
            return not unreached  # a new reader's silence proves nothing until then

        eventually(read_on, f"the end of {topic}")
        return records

    def forget(self, topic):
        if topic in self._readers:
            self._readers.pop(topic)[0].close()

    def expect(self, topic, count):
        return [json.loads(record.value()) for record in self.expect_records(topic, count)]

    def expect_records(self, topic, count):
        """Waits for this many, and a while longer for any that are too many."""
        eventually(lambda: len(self.records(topic)) >= count, f"{count} records in {topic}")
        time.sleep(1)
        records = self.records(topic)
        assert len(records) == count
        return records

    def handled(self, topic="in", group="flow"):
        """Waits until a group's offsets have reached the end of a topic."""
        reader = Consumer(self.config | {"group.id": self.name(group)})
        partitions = [TopicPartition(self.name(topic), p) for p in range(self.size(topic))]

        def caught_up():
            try:
                committed = reader.committed(partitions, 10)
                return all(at.offset == reader.get_watermark_offsets(at, 10)[1] for at in committed)
            except KafkaException:
                return False

        eventually(caught_up, f"{topic} to be handled")
        reader.close()

    def totals(self, keys):
        """Closes every group of the `count` flow."""
        self.send("end", [{"key": "end"}])
        return {result["key"]: result["value"] for result in self.expect("out", keys)}


def events(count, keys, start=0):
    return [{"key": f"k{n % keys}", "n": n} for n in range(start, start + count)]


def each(keys, total):
    return {f"k{n}": total for n in range(keys)}
