"""Mistakes in using a flow that is well defined. Each message says what to do."""

import subprocess
import sys
from datetime import datetime

import faust
import pytest
from aiokafka.errors import KafkaConnectionError
from click.testing import CliRunner

from ingather import BlockingClient, Client, Command, Flow, FlowError, testing
from ingather.broker import free_port
from ingather.cli import main
from ingather.replay import replay
from ingather.testing import Simulation
from tests.simulated.kit import OUT, REPLIES, Reply, Request, by_key

ASK = Command("ask", Request, ok=Reply, rejected=Request, key=by_key)
FLOW = Flow("copy")
FLOW.read(REPLIES).to(OUT)

MISTAKES = {
    "takes the Flow itself": lambda sim: Simulation(faust.App("app")),
    "1 or more": lambda sim: Simulation(FLOW, partitions=0),
    "now= .* with a time zone": lambda sim: Simulation(FLOW, now=datetime(2030, 1, 1)),
    "at= .* with a time zone": lambda sim: sim.send(REPLIES, Reply(), at=5),
    r"Write send\(TOPIC": lambda sim: sim.send(Reply()),
    r"For a Command, use call": lambda sim: sim.send(ASK, Request()),
    "Send to: replies": lambda sim: sim.send(OUT, Reply()),
    "Encode text first": lambda sim: sim.send_raw(REPLIES, "{}"),
    "needs the Topic itself": lambda sim: sim.take("out"),
    "For a name, use state": lambda sim: sim.get("table", "k"),
    "For a Topic, use send": lambda sim: sim.call(REPLIES, Reply()),
    "Add @table.handles": lambda sim: sim.call(ASK, Request()),
    "takes a timedelta": lambda sim: sim.advance(60),
    "Give each file its Topic": lambda sim: list(replay(FLOW, "replies.csv")),
    "addresses of brokers": lambda sim: Client(faust.App("app")),
    "inside `with BlockingClient": lambda sim: BlockingClient("127.0.0.1").send(OUT, Reply()),
}


@pytest.fixture(scope="module")
def sim():
    with Simulation(FLOW, partitions=1) as simulation:
        yield simulation


@pytest.mark.parametrize("message", MISTAKES)
def test_a_wrong_call_is_named(sim, message):
    with pytest.raises((TypeError, FlowError, RuntimeError), match=message):
        MISTAKES[message](sim)


def test_a_flow_that_feeds_itself_for_ever_fails_its_test_and_does_not_hang(monkeypatch):
    monkeypatch.setattr(testing, "_MAX_ROUNDS", 20)
    flow = Flow("loop")
    flow.read(REPLIES).to(REPLIES)
    with Simulation(flow) as sim, pytest.raises(FlowError, match="round through replies"):
        sim.send(REPLIES, Reply())


async def test_a_client_with_no_broker_or_with_its_arguments_swapped():
    client = Client(f"127.0.0.1:{free_port()}")
    with pytest.raises(KafkaConnectionError, match="start `ingather broker`"):
        await client.__aenter__()
    with pytest.raises(TypeError, match=r"outcome\(COMMAND, id\)"):
        await client.outcome("id", ASK)


MODULES = {
    "lacking": "import no_such_package",
    "unattached": "import faust; app = faust.App('app')",
    "nowhere": f"""
import faust
from ingather import Flow, Topic
from ingather.faust import attach

flow = Flow("f")
flow.read(Topic("a", dict, key=len) | Topic("b", dict, key=len)).drop()
app = faust.App("app", broker="kafka://127.0.0.1:{free_port()}")
attach(app, flow)
""",
}


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("--version", 0, "version 0."),
        ("worker -A nowhere", 2, "`faust -A <app> worker`"),
        ("-A nowhere worker", 2, "`faust -A <app> worker`"),
        ("run -A misspelt rows.csv", 2, "Run this from its folder"),
        ("run -A lacking rows.csv", 2, "'no_such_package'. Install it"),
        ("run -A unattached rows.csv", 2, "`attach(app, flow)`"),
        ("-A nowhere run rows.csv", 2, "Write TOPIC=rows.csv, with one of: a, b"),
        ("tail -A nowhere c", 2, "There are: a, b"),
        ("tail -A nowhere a", 3, "start `ingather broker`"),
    ],
)
def test_on_the_command_line(line, status, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    monkeypatch.delenv("BROKER_URL", raising=False)
    (tmp_path / "rows.csv").touch()
    for name, source in MODULES.items():
        (tmp_path / f"{name}.py").write_text(source)
    done = CliRunner().invoke(main, line.split())
    assert message in done.output
    assert done.exit_code == status


def test_a_worker_with_no_broker_ends_with_the_remedy(tmp_path, monkeypatch):
    monkeypatch.delenv("BROKER_URL", raising=False)
    (tmp_path / "nowhere.py").write_text(MODULES["nowhere"])
    command = [sys.executable, "-m", "faust", "-A", "nowhere", "worker", "--without-web"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=120)
    assert done.returncode
    assert "or start `ingather broker`" in done.stderr[-200:]
