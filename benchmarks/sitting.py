"""What every tool shares: its options, one broker, a core for the worker, and the results file."""

import argparse
import contextlib
import fnmatch
import functools
import gc
import json
import os
import signal
import sys
import tempfile
import time
import traceback
from collections.abc import Callable, Iterable
from pathlib import Path

from topics import Kafka
from worker import HERE, Failed

from ingather.broker import Broker

RESULTS = HERE.parent / "build" / "bench.json"

sys.path.append(str(HERE.parent))  # for the tests' PostgreSQL and schema registry


def options(description: str, names: Iterable[str] = ()) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument(
        "--only", nargs="+", default=["*"], metavar="PATTERN", help=f"of: {', '.join(names)}"
    )
    parser.add_argument("--scale", type=float, default=1, help="multiplies every size")
    parser.add_argument("--results", type=Path, default=RESULTS, help="the JSON file to merge into")
    return parser


class Sitting(contextlib.ExitStack):
    """Leaving it ends the broker, and exits 1 if any measurement failed."""

    def __init__(self, part: str, args: argparse.Namespace) -> None:
        super().__init__()
        self._part, self.args = part, args
        self._failures: list[str] = []
        self.cores = os.sched_getaffinity(0)
        self.core, *others = sorted(self.cores)
        os.sched_setaffinity(0, others or [self.core])  # the broker inherits this
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # so that no worker is left
        gc.set_threshold(1_000_000)  # a scan of millions of answers would show as latency
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="bench")))

    def __exit__(self, kind, *rest) -> None:
        super().__exit__(kind, *rest)
        if self._failures and not kind:
            sys.exit(f"Failed: {', '.join(self._failures)}")

    @functools.cached_property
    def kafka(self) -> Kafka:
        # The cleaner looks for work often, and deleted input soon leaves the disk.
        settings = {"log.cleaner.backoff.ms": 1000, "log.segment.delete.delay.ms": 1000}
        return Kafka(self.enter_context(Broker(self.folder / "kafka", settings=settings)).address)

    def scratch(self) -> contextlib.AbstractContextManager[str]:
        return tempfile.TemporaryDirectory(dir=self.folder)

    def segments(self, topic_prefix: str) -> Iterable[Path]:
        return (self.folder / "kafka" / "data").glob(f"{topic_prefix}*/*.log")

    def chosen(self, names: Iterable[str]) -> list[str]:
        names = list(names)
        for pattern in self.args.only:
            if not fnmatch.filter(names, pattern):
                sys.exit(f"{pattern} matches none of: {', '.join(names)}")
        return [name for name in names if any(fnmatch.fnmatch(name, p) for p in self.args.only)]

    def sized(self, records: int) -> int:
        """A multiple of ten, so that loads come out even."""
        return max(100, round(records * self.args.scale / 10) * 10)

    def attempt(self, name: str, measure: Callable[[], dict]) -> dict:
        """Print the figures, or why there are none. One failure does not cost the sitting."""
        started = time.monotonic()
        try:
            figures = measure()
        except Exception as error:
            print(error if isinstance(error, Failed) else traceback.format_exc(), file=sys.stderr)
            self._failures.append(name)
            figures = {"failed": str(error).partition("\n")[0] or repr(error)}
        print(f"{name} ({time.monotonic() - started:.0f} s) {json.dumps(figures)}", flush=True)
        return figures

    def record(self, name: str, figures: dict) -> None:
        results = self.results()
        stamp = {"scale": self.args.scale, "at": time.strftime("%Y-%m-%d %H:%M", time.gmtime())}
        results.setdefault(self._part, {})[name] = figures | stamp
        self.args.results.parent.mkdir(parents=True, exist_ok=True)
        self.args.results.write_text(json.dumps(results, indent=1))

    def measure(self, name: str, measure: Callable[[], dict]) -> None:
        self.record(name, self.attempt(name, measure))

    def results(self) -> dict:
        return json.loads(self.args.results.read_text()) if self.args.results.exists() else {}
