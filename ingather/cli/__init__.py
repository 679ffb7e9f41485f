"""The `ingather` command."""

import click

from ingather.cli import admin, data, local, repair


@click.group(
    epilog="Exit codes: 0 done; 1 a fault was found or some input was refused; 2 wrong usage; "
    "3 Kafka or the worker could not be reached."
)
@click.version_option(package_name="ingather")
def main() -> None:
    """Tools for ingather flows. To run a flow on Kafka, use `faust -A <app> worker`."""


for command in (
    data.run,
    data.send,
    data.tail,
    repair.why,
    repair.release,
    repair.redrive,
    admin.topics,
    admin.check,
    local.broker,
    local.skew,
):
    main.add_command(command)
