"""What the commands share. Faust is imported only when needed, as it takes most of a second."""

import asyncio
import importlib
import logging
import sys
from collections.abc import Coroutine
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from ingather.agents.errors import PASSING, is_permanent
from ingather.files import FileError
from ingather.streams.errors import FlowError
from ingather.streams.flow import Flow
from ingather.streams.freezer import to_lenient_json
from ingather.streams.topic import Topic
from ingather.tables.errors import Halt

if TYPE_CHECKING:
    import faust

    from ingather.agents.assignor import Assignor

T = TypeVar("T")


class Unreachable(click.ClickException):
    exit_code = 3


class Command(click.Command):
    """Turns the errors that users can cause into messages and exit codes."""

    def invoke(self, context: click.Context) -> Any:
        logging.getLogger("aiokafka").setLevel(logging.CRITICAL)
        try:
            return super().invoke(context)
        except (Halt, FlowError, FileError) as error:
            raise click.ClickException(str(error)) from error


class Project:
    """The module that `-A` names."""

    def __init__(self, name: str) -> None:
        module, _, self._attribute = name.partition(":")
        file = Path(module)
        is_path = module.endswith(".py") or "/" in module
        sys.path[:0] = [str(Path.cwd()), *[str(file.parent.resolve())] * is_path]
        try:
            self._module = importlib.import_module(
                file.name.removesuffix(".py") if is_path else module
            )
        except ModuleNotFoundError as error:
            is_named = f"{module}.".startswith(f"{error.name}.") or error.name == file.stem
            remedy = "Run this from its folder, or give its path" if is_named else "Install it"
            raise click.BadParameter(f"{error}. {remedy}.", param_hint="-A") from error
        except FlowError as error:
            raise click.ClickException(str(error)) from error

    @cached_property
    def app(self) -> "faust.App":
        app: faust.App | None = getattr(self._module, self._attribute or "app", None)
        if not hasattr(getattr(app, "assignor", None), "hosts") or app is None:
            raise click.UsageError(
                f"{self._module.__name__} has no `app` that attach() was called on. "
                "Add `app = faust.App(...)` and `attach(app, flow)`."
            )
        return app

    @property
    def attached(self) -> "Assignor":
        assignor: Assignor = self.app.assignor  # type: ignore[assignment]
        return assignor

    @cached_property
    def flows(self) -> list[Flow]:
        if isinstance(named := getattr(self._module, self._attribute, None), Flow):
            return [named]
        if hasattr(self._module, self._attribute or "app"):
            return [host.flow for host in self.attached.hosts.values()]
        return [value for value in vars(self._module).values() if isinstance(value, Flow)]

    @property
    def settings(self) -> dict[str, Any]:
        from ingather.agents.settings import connection_settings

        return connection_settings(self.app)

    def flow(self, name: str | None) -> Flow:
        found = [flow for flow in self.flows if name in (None, flow.name)]
        if len(found) != 1:
            names = ", ".join(flow.name for flow in self.flows) or "none"
            raise click.UsageError(f"Choose a flow with --flow. There are: {names}.")
        return found[0]

    def topic(self, name: str) -> Topic[Any]:
        known = {v.name: v for v in vars(self._module).values() if isinstance(v, Topic)}
        for flow in self.flows:
            known |= flow.graph.outputs | {
                n: source.topic for n, source in flow.graph.sources.items()
            }
        if name not in known:
            raise click.UsageError(
                f"There is no topic {name!r} here. There are: {', '.join(known)}."
            )
        return known[name]


app_option = click.option(
    "--app",
    "-A",
    "project",
    required=True,
    type=Project,
    metavar="MODULE",
    envvar="INGATHER_APP",
    help="The module with your flow and app.",
)
flow_option = click.option("--flow", "flow_name", help="Which flow, if there are several.")
json_option = click.option(
    "--json", "as_json", is_flag=True, help="Print JSON, one value on each line."
)


def on_kafka(job: Coroutine[Any, Any, T]) -> T:
    try:
        return asyncio.run(job)
    except BrokenPipeError:
        raise
    except PASSING as error:
        if is_permanent(error):
            raise click.ClickException(f"Kafka refused: {error}") from error
        raise Unreachable(
            f"Kafka did not answer: {error!r}. Check its address, or start `ingather broker`."
        ) from error


def as_line(value: object) -> str:
    return printable(to_lenient_json(value).decode())


def printable(text: str) -> str:
    """Users' text must not steer the terminal. In JSON, the escapes mean the same."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() or ord(c) > 0xFFFF else f"\\u{ord(c):04x}" for c in text)


def progress_bar(length: int, label: str) -> Any:
    hidden = not sys.stderr.isatty()
    return click.progressbar(
        length=length,
        label=label,
        file=sys.stderr,
        hidden=hidden,
        update_min_steps=length // 200 + 1,
    )
