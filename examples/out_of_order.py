"""`python -m examples.out_of_order`: the package example, with and without resequencing."""

import asyncio
import contextlib
import random
import tempfile
import time
from pathlib import Path
from typing import Any

from examples import harness, packages
from examples.packages import CHANGES, Line, LineChanged, app
from ingather import Flow, Topic
from ingather.broker import Broker
from ingather.faust import attach

LINES, WORKERS = 10_000, 3
UNORDERED_CHANGES = Topic("unordered-changes", LineChanged, key=lambda change: change.line)

unordered = Flow("unordered")
copy = unordered.table("unordered-lines", Line, emits=LineChanged)
packages.project(copy, unordered.read(packages.EVENTS))
copy.events.to(UNORDERED_CHANGES)
attach(app, unordered)


def history(line: str) -> list[tuple[Topic[Any], packages.Event]]:
    """It ends placed and out of its package, and so may be cancelled."""
    return [
        (packages.CREATED, packages.PackageCreated(line=line, number=1, package=f"for-{line}")),
        (packages.IN_TRANSIT, packages.LineMarkedAsInTransit(line=line, number=2)),
        (packages.DELETED, packages.PackageDeleted(line=line, number=3)),
        (packages.PLACED, packages.LineMarkedAsPlaced(line=line, number=4)),
    ]


def main() -> None:
    events = [event for number in range(LINES) for event in history(f"line-{number}")]
    random.Random(1).shuffle(events)
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="ingather-")))
        address = stack.enter_context(Broker(folder / "kafka")).address
        logs = [
            stack.enter_context(harness.worker("examples.out_of_order", address, folder / str(n)))
            for n in range(WORKERS)
        ]
        deadline = time.monotonic() + 120
        while not all(" is running" in log.read_text() for log in logs):
            if time.monotonic() > deadline:
                raise TimeoutError("the workers did not all take partitions")
            time.sleep(0.2)
        asyncio.run(harness.send(address, events))
        changes = asyncio.run(
            harness.receive(address, [UNORDERED_CHANGES, CHANGES], 2 * len(events))
        )
    print(f"\n{LINES:,} lines, 4 shuffled events each, 8 partitions, {WORKERS} workers")
    for label, topic in [("without", UNORDERED_CHANGES), ("with", CHANGES)]:
        last = [change for change in changes[topic.name] if change.applied == 4]
        right = sum(change.may_cancel and change.package_deleted for change in last)
        print(f"{LINES - right:6,} end wrong {label} the resequencer")


if __name__ == "__main__":
    main()
