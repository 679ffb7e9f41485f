"""The manual's shell samples, against the tutorial's app."""

import subprocess

import pytest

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
    samples = [block for page in PAGES for block in blocks(ROOT / f"docs/{page}.md", "sh")]
    for command in "".join(samples).splitlines():
        if command == "ingather broker" or "--datadir /" in command:
            continue  # the fixture stands for one, and the other is outside the test's folder
        if " worker " in command:
            log = start(f"{command} --web-bind 127.0.0.1 --web-host 127.0.0.1 --web-port {port}")
            eventually(lambda log=log: "Thank you, ada" in log.read_text(), "the sink")
        else:
            why = f"ingather why --url http://127.0.0.1:{port}"
            shown += shell(command.replace("ingather why", why), tmp_path)

    assert '{"id":"o1","customer":"ada","parcels":["a","b"]}' in shown
    assert 'missing: ["d"]' in shown
