"""The `ingather` command."""

import click

from ingather.cli import admin, data, local, repair


class _Group(click.Group):
    """Meets the habits of those who come from `faust -A <app> worker`."""

    def parse_args(self, context: click.Context, args: list[str]) -> list[str]:
        if len(args) > 2 and args[0] in ("-A", "--app"):
            args = [args[2], *args[:2], *args[3:]]
        if args and args[0] in ("worker", "resize", "accept-loss"):
            raise click.UsageError(f"That is Faust's to run: `faust -A <app> {args[0]}`.", context)
        return super().parse_args(context, args)


@click.group(
    cls=_Group,
    epilog="Exit codes: 0 done; 1 a fault was found or some input was refused; 2 wrong usage; "
    "3 Kafka or the worker could not be reached.",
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
