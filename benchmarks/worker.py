"""Starts, pins, watches and ends the process under test."""

import contextlib
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil

HERE = Path(__file__).parent


class Failed(Exception):
    """A run gave wrong results or none, so it has no figures."""


def faust_worker(module: str, options: str = "--without-web", launcher: str = "-m faust") -> str:
    return f"exec {sys.executable} {launcher} -A {module} worker {options}"


class Worker(contextlib.AbstractContextManager):
    """One copy of a shell command, in a process group of its own."""

    def __init__(
        self, command: str, env: dict, folder: Path, number: int = 0, cpu: int | str | None = None
    ) -> None:
        self.state, self.log = folder / f"state{number}", folder / f"worker{number}.log"
        added = env | {"STATE_DIR": self.state, "WORKER": number}
        self._env = os.environ | {name: str(value) for name, value in added.items()}
        pin = [] if cpu is None else ["taskset", "-c", str(cpu)]
        self._command = [*pin, "bash", "-c", command]
        self._thaw_at: float | None = None
        self.start()

    def __exit__(self, *_: object) -> None:
        self.kill()

    def start(self) -> None:
        self.state.mkdir(exist_ok=True)
        with self.log.open("ab") as log:
            self._log_start = log.tell()
            self.process = subprocess.Popen(
                self._command,
                env=self._env,
                cwd=HERE,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    def said(self) -> bytes:
        """The log since the last start."""
        return self.log.read_bytes()[self._log_start :]

    def wait_for(self, text: str, times: int = 1, patience_s: float = 180) -> None:
        deadline = time.monotonic() + patience_s
        while self.said().count(text.encode()) < times:
            if self.process.poll() is not None or time.monotonic() > deadline:
                raise self.failure(f"the worker did not log {text!r}")
            time.sleep(0.01)

    def failure(self, problem: str) -> Failed:
        return Failed(f"{problem}\n{self.said()[-2000:].decode(errors='replace')}")

    def usage(self) -> tuple[float, int]:
        """CPU seconds and resident bytes of the whole process tree."""
        cpu, rss = 0.0, 0
        with contextlib.suppress(psutil.Error):
            root = psutil.Process(self.process.pid)
            for process in [root, *root.children(recursive=True)]:
                cpu += sum(process.cpu_times()[:2])
                rss += process.memory_info().rss
        return cpu, rss

    def run_out(self) -> tuple[float, int]:
        """Wait for it to end well. Returns its CPU seconds and its peak of resident bytes."""
        process, before, peak = psutil.Process(self.process.pid), os.times(), 0
        while self.process.poll() is None:
            peak = max(peak, process.memory_info().rss)
            time.sleep(0.01)
        if self.process.returncode:
            raise self.failure(f"it exited with {self.process.returncode}")
        return sum(os.times()[2:4]) - sum(before[2:4]), peak

    def signal(self, number: int) -> None:
        if self.process.returncode is None:  # once it is reaped, its id may be another's
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.process.pid, number)

    def kill(self) -> None:
        self.signal(signal.SIGKILL)
        self.process.wait()

    def stop(self) -> None:
        """Unlike a kill, this leaves the group, so a successor waits for no time-out."""
        self.signal(signal.SIGTERM)
        self.process.wait(60)

    def restart(self, *, wipe: bool) -> None:
        self.kill()
        if wipe:
            shutil.rmtree(self.state)
        self.start()

    def freeze(self, seconds: float) -> None:
        self.signal(signal.SIGSTOP)
        self._thaw_at = time.time() + seconds

    def thaw_if_due(self) -> None:
        if self._thaw_at and time.time() > self._thaw_at:
            self.signal(signal.SIGCONT)
            self._thaw_at = None
