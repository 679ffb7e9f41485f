"""Commands for a key that is stuck: why, release and redrive."""

import contextlib
import json
import os
import re
import sys
import urllib.error
import urllib.request
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator
from datetime import UTC, datetime
from typing import Any
from urllib.parse import quote, urlencode

import click

from ingather.agents.fetcher import reading
from ingather.cli.common import (
    Command,
    Project,
    Unreachable,
    app_option,
    as_line,
    flow_option,
    json_option,
    on_kafka,
    printable,
)
from ingather.streams.keys import as_text
from ingather.streams.route import Release

_BEHIND_S = 5


@click.command(cls=Command)
@click.argument("key")
@click.option(
    "--url",
    default="http://127.0.0.1:6066",
    show_default=True,
    help="Any worker. INGATHER_TOKEN is sent if set.",
)
@flow_option
@json_option
def why(key: str, url: str, flow_name: str | None, as_json: bool) -> None:
    """Tell what each step holds for a routing key, and what it waits for."""
    if not url.startswith(("http://", "https://")):
        raise click.UsageError("--url starts with http:// or https://.")
    for flow in [flow_name] if flow_name else _get(url, "flows"):
        story = _get(url, f"flows/{quote(flow)}/key?{urlencode({'key': key})}")
        for line in [as_line({"flow": flow, **story})] if as_json else _tell(flow, story):
            click.echo(printable(line))


def _get(url: str, path: str) -> Any:
    request = urllib.request.Request(f"{url.rstrip('/')}/ingather/api/{path}")
    if token := os.environ.get("INGATHER_TOKEN"):
        request.add_unredirected_header("Authorization", f"Bearer {token}")
    try:
        with urllib.request.urlopen(request, timeout=30) as response:
            return json.load(response)
    except urllib.error.HTTPError as refusal:
        with refusal:
            text = printable(refusal.read(500).decode(errors="replace"))
        raise click.ClickException(f"The worker answered {refusal.status}: {text}") from None
    except (OSError, ValueError) as error:
        raise Unreachable(f"No worker answered at {url}: {error}. Name one with --url.") from None


def _tell(flow: str, story: dict[str, Any]) -> Iterator[str]:
    owner, slowest = story["owner"], story["slowest"]
    where = f"partition {owner['partition']}, {owner['status']} on {owner.get('owner')}"
    yield f"{story['key']!r} in {flow}: {where}"
    for step in story["steps"]:
        yield f"  {step['name']} ({step['kind']})"
        state = step["state"] if step["kind"] != "table" else {"state": step["state"]}
        for name, value in state.items():
            if name.endswith("_ms") and value:
                yield f"    {name.removesuffix('_ms')}: {_moment(value)}"
            elif name == "members":
                yield from (f"    member: {as_line(member)}" for member in value)
            elif value:
                yield f"    {name.replace('_', ' ')}: {as_line(value)}"
    if not story["steps"]:
        yield "  No step holds anything for it."
    for letter in story["dead_letters"]:
        yield "  dead letter {id} in {step}: {reason}: {error}".format_map(letter)
    behind_s = datetime.now(UTC).timestamp() - owner.get("clock_ms", 0) / 1000
    if behind_s > _BEHIND_S:
        cause = slowest["problem"] or f"{slowest.get('lag', 0):,} offsets to read"
        yield f"  The clock is held back by partition {slowest['partition']}: {cause}."
    else:
        yield f"  The clock is {behind_s:.1f} s behind, which is normal."


def _moment(time_ms: int) -> str:
    if time_ms > 10**14:
        return "never"
    return f"{datetime.fromtimestamp(time_ms / 1000, UTC):%Y-%m-%d %H:%M:%S} UTC"


@click.command(cls=Command)
@app_option
@flow_option
@click.argument("step")
@click.argument("key")
@click.option(
    "--answer", is_flag=True, help="Have a group that would give up answer with what it has."
)
@click.option(
    "--skip",
    type=click.IntRange(0),
    metavar="N",
    help="Skip event N, which failed and has none behind it.",
)
@json_option
def release(
    project: Project,
    flow_name: str | None,
    step: str,
    key: str,
    answer: bool,
    skip: int | None,
    as_json: bool,
) -> None:
    """Close a key's group as its deadline would, or skip the gap in its event numbers."""
    from ingather.agents.repair import ordering
    from ingather.agents.site import Site

    flow = project.flow(flow_name)
    steps = [n for n, s in flow.graph.steps.items() if s.kind.startswith(("gather", "resequence"))]
    if step not in steps:
        raise click.UsageError(f"These steps can be released: {', '.join(steps) or 'none'}.")

    is_group = flow.graph.steps[step].kind.startswith("gather")
    if (skip is not None) if is_group else answer:
        raise click.UsageError("--answer is for a group, and --skip for a resequencer.")

    async def ask() -> None:
        async with Site(project.app, flow).look() as site, ordering(site) as give:
            await give(Release(as_text(key, "key"), step, answer, skip))

    on_kafka(ask())
    note = "Requested. If nothing waits under that key, nothing happens. See `ingather why`."
    click.echo(as_line({"step": step, "key": key, "outcome": "requested"}) if as_json else note)


@click.command(cls=Command)
@app_option
@flow_option
@click.option(
    "--sink",
    "sink_name",
    help="Redrive this sink's or inbox consumer's letters, by calling it from here.",
)
@click.option("--step", help="Only letters whose step has this text in it.")
@click.option("--error", help="Only letters whose error has this text in it.")
@click.option("--key", help="Only letters with this routing key.")
@click.option(
    "--since", type=click.DateTime(), help="Only letters written since this time, in UTC."
)
@click.option(
    "--id",
    "ids",
    multiple=True,
    metavar="PARTITION:OFFSET",
    help="Only this letter. Can be repeated.",
)
@click.option("--dry-run", is_flag=True, help="List what would be redriven.")
@json_option
def redrive(
    project: Project,
    flow_name: str | None,
    sink_name: str | None,
    step: str | None,
    error: str | None,
    key: str | None,
    since: datetime | None,
    ids: tuple[str, ...],
    dry_run: bool,
    as_json: bool,
) -> None:
    """Send failed records back to where they failed, unseen by other consumers.

    A flow takes each letter once, however often it is redriven.
    """
    from ingather.agents import repair

    if not all(re.fullmatch(r"\d+:\d+", id) for id in ids):
        raise click.UsageError("--id is a partition and an offset, such as 3:17.")
    tally: Counter[str] = Counter()
    since_ms = since.replace(tzinfo=UTC).timestamp() * 1000 if since else 0

    async def each(letters: Any, send: Callable[[Any], Awaitable[object]], prepare: Any) -> None:
        async for posted in letters:
            letter = posted.letter
            matches = (
                (step or "") in letter.step
                and (error or "") in letter.error
                and key in (None, letter.routing_key)
            )
            if not matches or posted.time_ms < since_ms or (ids and posted.id not in ids):
                continue
            outcome, note = (
                "matching" if dry_run else "delivered" if sink_name else "requested",
                letter.error,
            )
            try:
                item = await prepare(posted)
                if not dry_run:
                    await send(item)
            except repair.NotRedrivable as reason:
                outcome, note = "left", str(reason)
            tally[outcome] += 1
            row = {
                "id": posted.id,
                "outcome": outcome,
                "step": letter.step,
                "key": letter.routing_key,
                "note": note,
            }
            click.echo(as_line(row) if as_json else printable("  ".join(map(str, row.values()))))

    async def to_flow() -> None:
        from ingather.agents.site import Site

        async with (
            Site(project.app, project.flow(flow_name)).look() as site,
            repair.ordering(site) as give,
        ):
            letters = repair.read_letters(site.cluster, site.fetcher, site.names.dead_letters)
            await each(letters, give, lambda posted: repair.as_order(site, posted))

    async def to_sink(name: str) -> None:
        pumps = project.attached.pumps
        if name not in pumps:
            raise click.UsageError(f"These sinks exist: {', '.join(pumps) or 'none'}.")
        consumer = pumps[name].consumer
        async with (
            reading(project.settings, [consumer.topic.name]) as (cluster, fetcher),
            contextlib.aclosing(consumer),
        ):
            letters = repair.read_letters(cluster, fetcher, pumps[name].dead_letters)
            await each(
                letters,
                lambda event: repair.deliver_once(consumer, event),
                lambda posted: repair.as_event(cluster, fetcher, consumer, posted.letter),
            )

    on_kafka(to_sink(sink_name) if sink_name else to_flow())
    click.echo(
        ", ".join(f"{n:,} {what}" for what, n in tally.items()) or "No letter matches.", err=True
    )
    if tally and not sink_name:
        click.echo("Letters stay in their topic. The flow skips those it took before.", err=True)
    sys.exit(bool(tally["left"]))
