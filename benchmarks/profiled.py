"""The `faust` command under cProfile, from one SIGPROF to the next, which leaves out start-up."""

import cProfile
import os
import runpy
import signal
from pathlib import Path

profile = cProfile.Profile()


def begin(*_):
    signal.signal(signal.SIGPROF, end)
    profile.enable()


def end(*_):
    signal.signal(signal.SIGPROF, begin)
    profile.dump_stats(Path(os.environ["STATE_DIR"], "profile"))
    os.write(1, b"profile written\n")


signal.signal(signal.SIGPROF, begin)
runpy.run_module("faust", run_name="__main__")
