"""SEEDS=123 runs one seed again, and SEEDS=0-9999 is what `make soak` runs."""

import os
import subprocess
import sys

import pytest

from tests.deterministic.check import run
from tests.kafka.rig import ROOT

FIRST, _, LAST = os.environ.get("SEEDS", "0-199").partition("-")
SEEDS = range(int(FIRST), int(LAST or FIRST) + 1)
_AT_ONCE = 20


@pytest.mark.parametrize("start", range(0, len(SEEDS), _AT_ONCE), ids=SEEDS.__getitem__)
def test_workers_under_faults_agree_with_the_model(start):
    for seed in SEEDS[start : start + _AT_ONCE]:
        run(seed)


def test_a_seed_writes_the_same_logs_in_any_process():
    program = (
        "from tests.deterministic.check import run\n"
        "for seed in range(8):\n"
        "    world = run(seed)\n"
        "    print(world.story, world.loop.time(), world.kafka.committed('tap1'))"
    )
    first, second = (
        subprocess.check_output(
            [sys.executable, "-c", program], cwd=ROOT, env=os.environ | {"PYTHONHASHSEED": salt}
        )
        for salt in "12"
    )
    assert first == second
