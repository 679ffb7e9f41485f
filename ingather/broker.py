"""A real single-node Kafka on loopback, for demos and tests. Maven fetches it once.

INGATHER_KAFKA_VERSION picks another release of Kafka 4.
"""

import os
import shutil
import socket
import subprocess
import tempfile
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Self

KAFKA_VERSION = os.environ.get("INGATHER_KAFKA_VERSION") or "4.3.1"

_CLUSTER_ID = "aW5nYXRoZXItbG9jYWwtMQ"  # any 16 bytes; being fixed, it lets brokers join up
_START_TIMEOUT_S = 90
_POM = """<project>
  <modelVersion>4.0.0</modelVersion>
  <groupId>ingather</groupId><artifactId>broker</artifactId><version>1</version>
  <dependencies>
    <dependency>
      <groupId>org.apache.kafka</groupId><artifactId>kafka_2.13</artifactId><version>{}</version>
    </dependency>
    <dependency>
      <groupId>org.slf4j</groupId><artifactId>slf4j-simple</artifactId><version>1.7.36</version>
    </dependency>
  </dependencies>
</project>
"""


class BrokerError(Exception):
    """No broker can be had here."""


class Broker:
    """Its data stays in `folder`, so it can be stopped and started again."""

    def __init__(
        self, folder: Path, port: int | None = None, settings: Mapping[str, object] | None = None
    ) -> None:
        self._folder, self._port, self._settings = folder.resolve(), port or free_port(), settings
        self.address = f"127.0.0.1:{self._port}"
        self.log = self._folder / "kafka.log"
        self.process: subprocess.Popen[bytes] | None = None

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def start(self) -> None:
        self.stop()
        if self._answers():
            raise BrokerError(f"Something already listens on {self.address}. Choose another port.")
        java = [_program("java"), "-Xmx1g", "-XX:+UseSerialGC", "-cp", f"{fetch_kafka()}/*"]
        config = self._configure()
        if not (self._folder / "data" / "meta.properties").exists():
            format_ = [
                "kafka.tools.StorageTool",
                "format",
                f"--cluster-id={_CLUSTER_ID}",
                "-c",
                config,
            ]
            _run([*java, *format_], "Kafka did not start. It needs Java 17 or later")
        with self.log.open("ab") as log:
            self.process = subprocess.Popen(
                [*java, "kafka.Kafka", config], stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )
        deadline = time.monotonic() + _START_TIMEOUT_S
        while not self._answers():
            if self.process.poll() is not None or time.monotonic() > deadline:
                self.stop()
                raise BrokerError(f"Kafka did not start:\n{self.log.read_text()[-2000:]}")
            time.sleep(0.1)

    def stop(self) -> None:
        if self.process is not None:
            self.process.terminate()
            try:
                self.process.wait(30)
            except subprocess.TimeoutExpired:
                self.process.kill()
                self.process.wait()

    def _configure(self) -> str:
        controller = f"127.0.0.1:{free_port()}"
        settings = {
            "node.id": 1,
            "process.roles": "broker,controller",
            "listeners": f"PLAINTEXT://{self.address},CONTROLLER://{controller}",
            "advertised.listeners": f"PLAINTEXT://{self.address}",
            "controller.listener.names": "CONTROLLER",
            "controller.quorum.voters": f"1@{controller}",
            "log.dirs": (self._folder / "data").as_posix(),
            "num.partitions": 8,  # as Faust's default, for topics that a producer creates
            "offsets.topic.replication.factor": 1,
            "offsets.topic.num.partitions": 4,
            "transaction.state.log.replication.factor": 1,
            "transaction.state.log.min.isr": 1,
            "transaction.state.log.num.partitions": 4,
            "group.initial.rebalance.delay.ms": 0,
            **(self._settings or {}),
        }
        self._folder.mkdir(parents=True, exist_ok=True)
        config = self._folder / "server.properties"
        config.write_text("".join(f"{name}={value}\n" for name, value in settings.items()))
        return str(config)

    def _answers(self) -> bool:
        """Kafka opens its port only once it is ready to serve."""
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self._port)) == 0


def fetch_kafka() -> Path:
    """The folder of Kafka's jars, which are downloaded if it does not exist."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "ingather"
    jars = cache / f"kafka-{KAFKA_VERSION}"
    if not jars.exists():
        cache.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=cache) as scratch:
            pom = Path(scratch, "pom.xml")
            pom.write_text(_POM.format(KAFKA_VERSION))
            copy = ["dependency:copy-dependencies", "-DoutputDirectory=jars"]
            _run(
                [_program("mvn"), "-q", "-B", "-f", str(pom), *copy], "Maven could not fetch Kafka"
            )
            if not jars.exists():  # another process may have been quicker
                Path(scratch, "jars").rename(jars)
    return jars


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def _program(name: str) -> str:
    if path := shutil.which(name):
        return path
    raise BrokerError(
        f"`{name}` is not installed, and a local Kafka needs Java 17 or later and Maven. Run "
        "`sudo apt-get install default-jre-headless maven`, or `brew install openjdk maven`."
    )


def _run(command: list[str], failure: str) -> None:
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    if done.returncode:
        raise BrokerError(f"{failure}:\n{done.stdout[-2000:]}")
