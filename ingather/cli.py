"""The `ingather` command."""

import contextlib
import signal
import tempfile
from pathlib import Path

import click

from ingather.broker import KAFKA_VERSION, Broker, BrokerError


@click.group()
@click.version_option(package_name="ingather")
def main() -> None:
    """Tools for ingather flows. To run a flow, use `faust -A <app> worker`."""


@main.command()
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
