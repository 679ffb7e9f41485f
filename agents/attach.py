"""Hooks a flow into a Faust app."""

import gc
import resource
import weakref
from typing import Any

import faust
from faust.cli.base import AppCommand

from ingather.agents.accept_loss import mend
from ingather.agents.runtime import Runtime
from ingather.agents.table import StepTable, loopback_only
from ingather.streams.errors import FlowError
from ingather.streams.flow import Flow

_OFFSETS_EVERY_S = 5.0
# A dead worker's partitions wait for its session to time out, and Faust's default is a minute.
_QUICKER = {"broker_session_timeout": 10.0, "broker_heartbeat_interval": 1.0}
_GC_THRESHOLD = 100_000
_WANTED_DESCRIPTORS = 65_536

_flows: weakref.WeakKeyDictionary[faust.App, list[Flow]] = weakref.WeakKeyDictionary()


def attach(app: faust.App, flow: Flow) -> Runtime:
    """Run the flow in this app's workers: `faust -A <app> worker`."""
    if not isinstance(app, faust.App) or not isinstance(flow, Flow):
        raise FlowError("Call attach(app, flow), with a faust.App and a Flow.")
    tables = {name: f"{table.kind} in {flow.name}" for name, table in flow.graph.seal().items()}
    # Faust assigns partitions for tables, so even a flow with no state needs one.
    tables = tables or {flow.name: f"the partitions of {flow.name}, which has no state"}
    if any(other.name == flow.name for other in _flows.get(app, ())):
        raise FlowError(f"This app already runs a flow named {flow.name!r}.")
    for name in tables.keys() & app.tables.keys():
        raise FlowError(f"This app already has a table named {name!r}. Give the step another name.")
    if app not in _flows:
        _prepare(app, _flows.setdefault(app, []))
    _flows[app].append(flow)

    runtime = Runtime(app, flow)
    for name, help in tables.items():
        app.tables.add(StepTable(runtime, name, help))

    class Inputs(faust.Channel[Any]):
        """Names the topics for `faust agents`. The runtime reads them itself, in batches."""

        def get_topic_name(self) -> str:
            return ", ".join(flow.graph.sources)

    @app.agent(Inputs(app), name=flow.name)
    async def agent(_: object) -> None:
        """Runs an ingather flow."""
        await runtime.work()

    async def on_assigned(*_: object, **__: object) -> None:
        actives = app.assignor.assigned_actives()
        await runtime.assign(
            {tp.partition for tp in actives if tp.topic == runtime.names.assignment}
        )

    async def on_shutdown(*_: object, **__: object) -> None:
        await runtime.stop()

    async def copy_offsets(*_: object) -> None:
        await runtime.copy_offsets()

    app.on_partitions_assigned.connect(on_assigned)
    app.on_before_shutdown.connect(on_shutdown)
    app.timer(_OFFSETS_EVERY_S, name=f"{flow.name}-offsets")(copy_offsets)
    return runtime


def _prepare(app: faust.App, flows: list[Flow]) -> None:
    """What an app needs once, however many flows it runs."""
    for name, value in _QUICKER.items():
        setting = app.conf.SETTINGS[name]
        if setting.on_get(app.conf) == setting.default:  # reading it plainly would freeze it
            setattr(app.conf, name, value)

    @app.on_worker_init.connect
    def guard_tables(*_: object, **__: object) -> None:
        app.web.web_app.middlewares.append(loopback_only(app))  # type: ignore[attr-defined]

    app.on_partitions_assigned.connect(_tune_process)

    @app.command()
    async def accept_loss(self: AppCommand) -> None:
        """Let flows go on after Kafka has lost state or input. Stop every worker first."""
        for flow in flows:
            await mend(app, flow, self.say)


async def _tune_process(*_: object, **__: object) -> None:
    # Cached rows are many small containers with no cycles, which the collector would scan in vain.
    if 0 < gc.get_threshold()[0] < _GC_THRESHOLD:
        gc.freeze()
        gc.set_threshold(_GC_THRESHOLD)
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = (
        _WANTED_DESCRIPTORS if hard == resource.RLIM_INFINITY else min(hard, _WANTED_DESCRIPTORS)
    )
    if 0 <= soft < wanted:
        resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
