"""Hooks a flow into a Faust app."""

import asyncio
import contextlib
import math
import os
import sys
from collections.abc import Awaitable, Callable, Iterable
from typing import Any, overload

import faust
from faust.assignor.leader_assignor import LeaderAssignor
from faust.assignor.partition_assignor import PartitionAssignor
from faust.cli.base import AppCommand

from ingather.agents.accept_loss import mend
from ingather.agents.assignor import Assignor
from ingather.agents.delivery import Consumer
from ingather.agents.errors import stop_worker_on_error
from ingather.agents.host import Host
from ingather.agents.inbox import SqlInbox
from ingather.agents.leader import PatientLeaderAssignor
from ingather.agents.offline import Say
from ingather.agents.pages import Pages
from ingather.agents.process import prepare_process
from ingather.agents.pump import Pump
from ingather.agents.resize import move
from ingather.agents.runtime import Runtime
from ingather.agents.table import StepTable
from ingather.streams.errors import FlowError
from ingather.streams.flow import Flow
from ingather.tables.errors import Halt

_HOUSEKEEPING_S = 5.0
# A dead worker's partitions wait for its session to time out, and Faust's default is a minute.
_QUICKER = {"broker_session_timeout": 10.0, "broker_heartbeat_interval": 1.0}


Job = Callable[[], Awaitable[None]]
Sinks = Iterable[Consumer | SqlInbox[Any]]


@overload
def attach(app: faust.App, flow: Flow, *, sinks: Sinks = ()) -> Runtime: ...
@overload
def attach(app: faust.App, *, sinks: Sinks) -> None: ...


def attach(app: faust.App, flow: Flow | None = None, *, sinks: Sinks = ()) -> Runtime | None:
    """Run a flow, sinks and inboxes in this app's workers: `faust -A <app> worker`.

    INGATHER_WEIGHT in a worker's environment scales its share of a flow's partitions.
    """
    if not isinstance(app, faust.App) or not isinstance(flow, Flow | None):
        raise FlowError("Call attach(app, flow), with a faust.App and a Flow.")
    assignor = app.assignor if isinstance(app.assignor, Assignor) else _prepare(app)
    runtime = Runtime(_attach_flow(app, flow, assignor)) if flow else None
    if not isinstance(sinks, Iterable):
        raise FlowError("sinks= takes a list.")
    for given in sinks:
        if not isinstance(given, Consumer | SqlInbox):
            raise FlowError(f"sinks= takes what @sink returned, and inboxes. It got {given!r}.")
        if isinstance(given, SqlInbox):
            given.is_attached = True
            if not given.consumers:
                raise FlowError("This inbox has no consumer. Add one with @inbox.consumer(...).")
        for consumer in given.consumers if isinstance(given, SqlInbox) else [given]:
            pump = assignor.pumps[consumer.name] = Pump(app, consumer)
            _add_agent(app, consumer.name, [consumer.topic.name], pump.run, pump.stop)
    return runtime


def _add_agent(app: faust.App, name: str, topics: Iterable[str], run: Job, stop: Job) -> None:
    if name in app.agents:
        raise FlowError(f"This app already has a flow, a sink or an agent named {name!r}.")

    class Inputs(faust.Channel[Any]):
        """Names the topics for `faust agents`. They are read outside Faust, in batches."""

        def get_topic_name(self) -> str:
            return ", ".join(topics)

    @app.agent(Inputs(app), name=name)
    async def agent(_: object) -> None:
        """Run by ingather."""
        await stop_worker_on_error(app, name, run)
        await asyncio.Event().wait()  # Faust starts an agent again if it returns

    async def on_shutdown(*_: object, **__: object) -> None:
        await stop()

    app.on_before_shutdown.connect(on_shutdown)


def _attach_flow(app: faust.App, flow: Flow, assignor: Assignor) -> Host:
    tables = {
        name: f"{table.kind} in {flow.name}" for name, table in flow.graph.seal().steps.items()
    }
    # Faust assigns partitions for tables, so even a flow with no state needs one.
    tables = tables or {flow.name: f"the partitions of {flow.name}, which has no state"}
    host = Host(app, flow)
    for name in tables.keys() & app.tables.keys():
        raise FlowError(f"This app already has a table named {name!r}. Give the step another name.")
    _add_agent(app, flow.name, flow.graph.sources, host.scheduler.run, host.stop)
    assignor.hosts[host.names.assignment] = host
    for name, help in tables.items():
        app.tables.add(StepTable(host, name, help))

    async def on_assigned(*_: object, **__: object) -> None:
        actives, standbys = (
            {tp.partition for tp in role if tp.topic == host.names.assignment}
            for role in (assignor.assigned_actives(), assignor.assigned_standbys())
        )
        await host.assign(actives, standbys)

    async def keep_house(*_: object) -> None:
        await host.keep_house()

    app.on_partitions_assigned.connect(on_assigned)
    app.timer(_HOUSEKEEPING_S, name=f"{flow.name}-housekeeping")(keep_house)
    return host


def _prepare(app: faust.App) -> Assignor:
    """What an app needs once, however many flows it runs."""
    if type(app.assignor) is not PartitionAssignor:
        raise FlowError("ingather brings its own assignor. Remove the PartitionAssignor setting.")
    assignor = app.assignor = Assignor(app, _weight())
    if app.conf.SETTINGS["LeaderAssignor"].on_get(app.conf) is LeaderAssignor:
        app.conf.LeaderAssignor = PatientLeaderAssignor  # type: ignore[assignment]
    for name, value in _QUICKER.items():
        setting = app.conf.SETTINGS[name]
        if setting.on_get(app.conf) == setting.default:  # reading it plainly would freeze it
            setattr(app.conf, name, value)

    @app.on_worker_init.connect
    def mount_pages(*_: object, **__: object) -> None:
        Pages(app, assignor).mount(app.web.web_app)  # type: ignore[attr-defined]

    prepare_process(app)

    @app.command()
    async def accept_loss(self: AppCommand) -> None:
        """Let flows go on after Kafka has lost state or input. Stop every worker first."""
        await offline(mend, self)

    @app.command()
    async def resize(self: AppCommand) -> None:
        """Move state to the partition count that each flow asks for. Stop every worker first."""
        await offline(move, self)

    async def offline(
        job: Callable[[faust.App, Flow, Say], Awaitable[None]], command: AppCommand
    ) -> None:
        try:
            for host in assignor.hosts.values():
                await job(app, host.flow, command.say)
        except Halt as error:
            sys.exit(str(error))

    return assignor


def _weight() -> float:
    text = os.environ.get("INGATHER_WEIGHT") or "1"
    with contextlib.suppress(ValueError):
        if 0 < float(text) < math.inf:
            return float(text)
    raise FlowError(f"INGATHER_WEIGHT is {text!r}. Give a positive number, such as 2.")
