"""Commands that move records: run, send and tail."""

import asyncio
import contextlib
import sys
from collections import Counter
from collections.abc import Callable
from operator import attrgetter
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

import click
import msgspec

from ingather.agents.fetcher import reading
from ingather.agents.producing import producing, write_all
from ingather.agents.sample import latest_records
from ingather.cli.common import (
    Command,
    Project,
    app_option,
    as_line,
    flow_option,
    json_option,
    on_kafka,
    printable,
    progress_bar,
)
from ingather.files import BadRow, Dialect, bundled, read_file
from ingather.replay import DEAD_LETTERS, replay
from ingather.streams.backlog import Record
from ingather.streams.dead_letters import describe
from ingather.streams.outcomes import DeadLetter
from ingather.streams.topic import Output, Topic
from ingather.tables.errors import Halt
from ingather.tables.layout import NEVER, Position

_SHOWN_BAD_ROWS, _SEND_BATCH = 20, 2000
_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


def dialect_options(function: Callable[..., None]) -> Callable[..., None]:
    function = click.option(
        "--encoding", default="utf-8-sig", help="Of the files. By default UTF-8."
    )(function)
    function = click.option(
        "--decimal", type=click.Choice(".,"), help="The decimal mark, if a file does not show it."
    )(function)
    return click.option(
        "--dates",
        type=click.Choice(["dmy", "mdy"]),
        help="Day or month first, if a file does not show it.",
    )(function)


class _Tally(Counter[str]):
    def bad(self, row: BadRow) -> None:
        self["bad rows"] += 1
        if self["bad rows"] <= _SHOWN_BAD_ROWS:
            click.echo(printable(str(row)), err=True)

    def __str__(self) -> str:
        return ", ".join(f"{count:,} {what}" for what, count in self.items()) or "nothing"


@click.command(cls=Command)
@app_option
@flow_option
@click.argument("inputs", nargs=-1, required=True, metavar="[TOPIC=]FILE...")
@click.option(
    "--time",
    "time_field",
    metavar="FIELD",
    help="The field with each record's time: a date and time, or seconds.",
)
@dialect_options
@json_option
def run(
    project: Project,
    flow_name: str | None,
    inputs: tuple[str, ...],
    time_field: str | None,
    as_json: bool,
    **dialect: Any,
) -> None:
    """Run a flow over CSV or JSON Lines files, with no broker.

    Records run in order of --time, or else all at once. At the end every deadline fires.
    """
    flow, files = project.flow(flow_name), {}
    sources = [name for name in flow.graph.sources if name not in flow.graph.provided]
    for given in inputs:
        name, _, path = given.partition("=")
        if Path(given).exists() or not path:
            if len(sources) != 1:
                raise click.UsageError(f"Write TOPIC={given}, with one of: {', '.join(sources)}.")
            name, path = sources[0], given
        topic = project.topic(name)
        if topic in files:
            raise click.UsageError(f"{name} has two files. Join them into one.")
        if time_field and not _has_field(topic, time_field):
            raise click.UsageError(f"The model of {name} has no field {time_field!r}.")
        files[topic] = _FILE.convert(path, None, None)
    tally, time = _Tally(), attrgetter(time_field) if time_field else None
    with progress_bar(
        2 * sum(Path(str(path)).stat().st_size for path in files.values()), "Running"
    ) as bar:
        for item in replay(
            flow,
            {t: str(p) for t, p in files.items()},
            time=time,
            dialect=Dialect(**dialect),
            progress=bar.update,
        ):
            if isinstance(item, BadRow):
                tally.bad(item)
                continue
            value = item.value
            tally[
                "failed"
                if item.topic is DEAD_LETTERS and value.reason == "failed"
                else f"to {item.topic.name}"
            ] += 1
            _show(as_json, {"topic": item.topic.name}, value)
    click.echo(f"Done: {tally}.", err=True)
    sys.exit(bool(tally["bad rows"] or tally["failed"]))


@click.command(cls=Command)
@app_option
@click.argument("topic_name", metavar="TOPIC")
@click.argument("file", type=_FILE)
@click.option(
    "--skip-bad", is_flag=True, help="Send the good rows. By default one bad row stops all."
)
@dialect_options
@json_option
def send(
    project: Project, topic_name: str, file: Path, skip_bad: bool, as_json: bool, **dialect: Any
) -> None:
    """Send a CSV or JSON Lines file to a topic, each record under its routing key."""
    topic, tally = project.topic(topic_name), _Tally()
    if not topic.codec.shape.fields and topic.codec.model is bytes:
        raise click.UsageError("That topic carries commands. Send those with a Client.")

    with progress_bar(2 * file.stat().st_size, "Sending") as bar, TemporaryFile() as spool:
        # Every row is checked before the first is sent, and meanwhile waits on disk.
        rows, batches = read_file(file, topic, Dialect(**dialect), bar.update), []
        for bundle in bundled(rows, _SEND_BATCH):
            if isinstance(bundle, BadRow):
                tally.bad(bundle)
                continue
            spooled_bytes = spool.write(msgspec.msgpack.encode([row.output for row in bundle]))
            batches.append((spooled_bytes, sum(row.size_bytes for row in bundle)))

        async def produce() -> None:
            spool.seek(0)
            async with producing(project.settings) as producer:
                for spooled_bytes, file_bytes in batches:
                    batch = msgspec.msgpack.decode(spool.read(spooled_bytes), type=list[Output])
                    await asyncio.wait_for(write_all(producer, topic, batch), 60)
                    tally["sent"] += len(batch)
                    bar.update(file_bytes)

        if tally and not skip_bad:
            raise click.ClickException(
                f"Nothing was sent: {tally}. Correct them, or use --skip-bad."
            )
        try:
            on_kafka(produce())
        finally:
            click.echo(
                as_line({"sent": tally["sent"], "bad_rows": tally["bad rows"]})
                if as_json
                else f"{tally}."
            )
    sys.exit(bool(tally["bad rows"]))


@click.command(cls=Command)
@app_option
@click.argument("topic_name", metavar="TOPIC")
@click.option(
    "--last",
    "-n",
    type=click.IntRange(0),
    default=10,
    show_default=True,
    help="How many to start with.",
)
@click.option("--follow", "-f", is_flag=True, help="Go on until interrupted.")
@flow_option
@json_option
def tail(
    project: Project, flow_name: str | None, topic_name: str, last: int, follow: bool, as_json: bool
) -> None:
    """Print a topic's latest committed records, decoded. `dead-letters` names the flow's own."""
    if topic_name == DEAD_LETTERS.name:
        topic_name = f"{project.app.conf.id}-{project.flow(flow_name).name}-{topic_name}"
    is_letters = topic_name.startswith(project.app.conf.id) and topic_name.endswith("-dead-letters")
    topic = (
        Topic(topic_name, DeadLetter, key=lambda letter: "")
        if is_letters
        else project.topic(topic_name)
    )

    def show(partition: int, record: Record) -> None:
        where = {"partition": partition, "offset": record.offset}
        try:
            value: object = (
                None if record.value is None else topic.decode(record.value, record.headers)
            )
        except Halt:
            raise
        except Exception as error:
            value = {"undecodable": describe(error), "bytes": repr(record.value)[:200]}
        _show(as_json, where, value)

    async def read() -> None:
        async with reading(project.settings, [topic.name]) as (cluster, fetcher):
            if topic.name not in cluster.sizes:
                raise click.ClickException(f"Kafka has no topic named {topic.name}.")
            ends: dict[int, int] = {}
            for partition, record in await latest_records(cluster, fetcher, topic.name, last, ends):
                show(partition, record)

            async def follow_one(partition: int) -> None:
                async for records, _ in fetcher.read(
                    Position(topic.name, partition, ends[partition]), NEVER
                ):
                    for record in records:
                        show(partition, record)

            if follow:
                await asyncio.gather(cluster.refresh_forever(), *map(follow_one, ends))

    with contextlib.suppress(KeyboardInterrupt):
        on_kafka(read())


def _has_field(topic: Topic[Any], path: str) -> bool:
    model, name = topic.codec.model, path.partition(".")[0]
    return hasattr(model, name) or any(
        name in getattr(base, "__annotations__", ()) for base in getattr(model, "__mro__", ())
    )


def _show(as_json: bool, where: dict[str, Any], value: object) -> None:
    if isinstance(value, DeadLetter):  # its bytes are of more use as text
        text = value.value and value.value.decode(errors="backslashreplace")
        value = value.model_dump(exclude={"flow", "key", "headers", "resume", "truncated"}) | {
            "value": text
        }
    click.echo(
        as_line({**where, "value": value})
        if as_json
        else f"{':'.join(map(str, where.values()))}  {as_line(value)}"
    )
