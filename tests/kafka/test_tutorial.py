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
        path = tmp_path / f"log{len(processes)}"
        with path.open("w") as log:
            arguments = {"cwd": tmp_path, "env": ENV, "stdout": log, "stderr": log}
            processes.append(subprocess.Popen(command.split(), **arguments))
        return path

    yield run
    *workers, first = reversed(processes)
    for process in workers:
        process.kill()
        process.wait()
    first.terminate()  # a broker that was killed would leave its Java running
    first.wait()


def wait_for(log, text):
    eventually(lambda: text in log.read_text(), text)


def test_the_shell_samples_work_in_their_order(start, tmp_path):
    broker_port, port, shown = free_port(), free_port(), ""
    save_files(tmp_path, f"127.0.0.1:{broker_port}")
    web = "--web-bind 127.0.0.1 --web-host 127.0.0.1 --web-port"
    samples = [block for page in PAGES for block in blocks(ROOT / f"docs/{page}.md", "sh")]
    for command in "".join(samples).splitlines():
        if command == "ingather broker":
            wait_for(start(f"{command} --port {broker_port}"), "Kafka is ready")
        elif "--datadir" in command:
            wait_for(start(f"{command} {web} {free_port()}"), " is running")
        elif " worker " in command:
            wait_for(start(f"{command} {web} {port}"), "Thank you, ada")
        else:
            why = f"ingather why --url http://127.0.0.1:{port}"
            shown += shell(command.replace("ingather why", why), tmp_path)

    assert '{"id":"o1","customer":"ada","parcels":["a","b"]}' in shown
    assert 'missing: ["d"]' in shown
    second = shell(f"! faust -A parcels --datadir second worker {web} {port}", tmp_path)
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
