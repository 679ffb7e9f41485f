"""The samples in the manual that need Kafka. Those for the shell use the tutorial's app."""

import subprocess

import pytest

from ingather import BlockingClient, Topic
from ingather.broker import free_port
from tests.kafka.rig import eventually
from tests.manual import ENV, ROOT, blocks, save_files, shell

PAGES = ["tutorial", "commands", "cli", "operations"]


@pytest.fixture
def start(tmp_path):
    """Starts a command that does not end, and returns its log."""
    processes = []

    def run(command):
        with (tmp_path / "log").open("w") as log:
            arguments = {"cwd": tmp_path, "env": ENV, "stdout": log, "stderr": log}
            processes.append(subprocess.Popen(command.split(), **arguments))
        return tmp_path / "log"

    yield run
    for process in processes:
        process.kill()
        process.wait()


def test_the_shell_samples_work_in_their_order(own_broker, start, tmp_path):
    save_files(tmp_path, own_broker.address)
    port, shown = free_port(), ""
    web = f"--web-bind 127.0.0.1 --web-host 127.0.0.1 --web-port {port}"
    samples = [block for page in PAGES for block in blocks(ROOT / f"docs/{page}.md", "sh")]
    for command in "".join(samples).splitlines():
        if command == "ingather broker" or "--datadir /" in command:
            continue  # the fixture stands for one, and the other is outside the test's folder
        if " worker " in command:
            log = start(f"{command} {web}")
            eventually(lambda log=log: "Thank you, ada" in log.read_text(), "the sink")
        else:
            why = f"ingather why --url http://127.0.0.1:{port}"
            shown += shell(command.replace("ingather why", why), tmp_path)

    assert '{"id":"o1","customer":"ada","parcels":["a","b"]}' in shown
    assert 'missing: ["d"]' in shown
    second = shell(f"! faust -A parcels --datadir second worker {web}", tmp_path)
    assert "its own --web-port" in second[-200:]


def test_the_agent_on_the_page_about_tables_reads_the_table(kafka, start, tmp_path):
    (tmp_path / "ledger.py").write_text("\n".join(blocks(ROOT / "docs/tables.md", "python")))
    with BlockingClient(kafka) as client:

        def send(topic, account):
            record = {"account": account, "cents": 5}
            client.send(Topic(topic, dict, key=lambda record: record["account"]), record)

        def is_answered():
            send("questions", "a")
            return "cents=" in log.read_text()

        send("paid", "a")
        send("closed", "b")
        send("questions", "a")
        log = start(f"env BROKER_URL=kafka://{kafka} faust -A ledger worker --without-web")
        assert eventually(is_answered, "the agent's answer")
