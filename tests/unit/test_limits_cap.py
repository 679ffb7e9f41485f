"""Runs a test in a process of its own, under a cap on memory and CPU time."""

import functools
import os
import resource
import subprocess
import sys
from pathlib import Path

import pytest

MEMORY_BYTES, CPU_S = 1 << 30, 120
ROOT = Path(__file__).parents[2]


def capped(test):
    """The test takes no fixture, and its parameters must survive `repr`."""

    @functools.wraps(test)
    def run(**parameters):
        done = run_capped(
            f"from {test.__module__} import {test.__name__} as t; t.__wrapped__(**{parameters!r})"
        )
        assert done.returncode == 0, done.stderr

    return run


def run_capped(code, cpu_s=CPU_S):
    # RLIMIT_DATA counts what is writable, and not the address space that threads merely reserve.
    cap = (
        f"import resource; resource.setrlimit({resource.RLIMIT_DATA}, ({MEMORY_BYTES},) * 2); "
        f"resource.setrlimit({resource.RLIMIT_CPU}, ({cpu_s},) * 2); "
    )
    env = os.environ | {"PYTHONFAULTHANDLER": "1"}
    command = [sys.executable, "-c", cap + code]
    return subprocess.run(command, cwd=ROOT, env=env, capture_output=True, text=True, timeout=600)


@pytest.mark.skipif(sys.platform != "linux", reason="macOS does not enforce the cap on memory")
def test_the_caps_hold():
    assert "MemoryError" in run_capped(f"bytearray({MEMORY_BYTES})").stderr
    assert run_capped("any(iter(int, 1))", cpu_s=1).returncode < 0
