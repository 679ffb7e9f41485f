"""Commands that need no flow: broker and skew."""

import contextlib
import signal
import tempfile
from collections import Counter
from pathlib import Path
from typing import TextIO

import click

from ingather.agents.sample import sample_keys
from ingather.broker import KAFKA_VERSION, Broker, BrokerError
from ingather.cli.common import Command, Project, on_kafka
from ingather.skew import measure, place
from ingather.streams.keys import Partitioner


@click.command(cls=Command)
@click.option("--port", type=click.IntRange(1, 65535), default=9092, show_default=True)
@click.option(
    "--data",
    type=click.Path(file_okay=False, path_type=Path),
    help="Keep topics in this folder. By default they are deleted when the broker stops.",
)
def broker(port: int, data: Path | None) -> None:
    """Run a single-node Kafka on loopback until interrupted."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    click.echo(f"Starting Kafka {KAFKA_VERSION}. Maven downloads it the first time.", err=True)
    with tempfile.TemporaryDirectory(prefix="ingather-kafka-") as scratch:
        kafka = Broker(data or Path(scratch), port)
        try:
            with contextlib.suppress(KeyboardInterrupt):
                kafka.start()
                click.echo(f"Kafka is ready on {kafka.address}")
                assert kafka.process is not None
                kafka.process.wait()
                raise BrokerError(f"Kafka stopped by itself:\n{kafka.log.read_text()[-2000:]}")
        except BrokerError as error:
            raise click.ClickException(str(error)) from error
        finally:
            kafka.stop()


@click.command(cls=Command)
@click.argument("keys", nargs=-1)
@click.option(
    "--file", type=click.File(encoding="utf-8-sig"), help="Keys, one on each line. - is stdin."
)
@click.option(
    "--partitions", type=click.IntRange(1, 100_000), default=8, show_default=True, help="For keys."
)
@click.option(
    "--partitioner",
    type=click.Choice(["murmur2", "crc32"]),
    default="murmur2",
    show_default=True,
    help="For keys.",
)
@click.option("--topic", help="Sample the Kafka keys of this topic's latest records.")
@click.option("--broker", default="127.0.0.1:9092", show_default=True, help="For --topic.")
@click.option("--app", "-A", help="Connect with this Faust app's brokers and credentials instead.")
@click.option(
    "--sample", type=click.IntRange(1), default=200_000, show_default=True, help="Records to read."
)
@click.option(
    "--top", type=click.IntRange(0), default=5, show_default=True, help="Hottest keys to list."
)
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
def skew(
    keys: tuple[str, ...],
    file: TextIO | None,
    partitions: int,
    partitioner: Partitioner,
    topic: str | None,
    broker: str,
    app: str | None,
    sample: int,
    top: int,
    as_json: bool,
) -> None:
    """Show the load on each partition and the hottest keys, for KEYS, a file of keys or a topic.

    For example: ingather skew --partitions 8 $(seq 0 100)
    """
    if sum(map(bool, (keys, file, topic))) != 1:
        raise click.UsageError("Give keys, or --file, or --topic.")
    if topic:
        counts = _sample(topic, broker, app, sample)
    else:
        try:
            counts = place(
                filter(None, map(str.strip, file)) if file else keys, partitions, partitioner
            )
        except UnicodeError as error:
            raise click.ClickException(f"The keys are not UTF-8 text: {error}") from error
    if not any(counts):
        raise click.ClickException("There are no records to count.")
    report = measure(counts, top)
    click.echo(report.model_dump_json() if as_json else "\n".join(report.lines()))


def _sample(topic: str, broker: str, app: str | None, limit: int) -> list[Counter[bytes | None]]:
    settings = Project(app).settings if app else {"bootstrap_servers": broker}
    counts = on_kafka(sample_keys(settings, topic, limit))
    if not counts:
        raise click.ClickException(f"There is no topic named {topic}.")
    return counts
