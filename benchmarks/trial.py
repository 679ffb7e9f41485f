"""One pinned worker on one input: checks every answer, and finds what a record cost."""

import contextlib
import pstats
import signal
import time
from collections import Counter
from collections.abc import Callable, Iterable
from pathlib import Path

from results import Results, TopicResults
from sitting import Sitting
from topics import unique
from worker import Worker, faust_worker

RUNNING = " is running"
_PATIENCE_S, _LINGER_S, _SAMPLE_S = 180, 0.3, 0.1


class Trial(contextlib.ExitStack):
    """`job` is a module, or `module:function`. Leaving ends the worker and deletes its topics."""

    def __init__(
        self,
        sitting: Sitting,
        job: str,
        inputs: list[str],
        partitions: int = 8,
        results: Callable[["Trial"], Results] = TopicResults,
        **env: object,
    ) -> None:
        super().__init__()
        self.kafka, self.name, self.partitions = sitting.kafka, unique("trial"), partitions
        self.inputs, self._core, self._results = inputs, sitting.core, results
        self.folder = Path(self.enter_context(sitting.scratch()))
        self.callback(self.kafka.delete, self.name)
        self._is_profiled = getattr(sitting.args, "profile", False)
        module, _, function = job.partition(":")
        launcher = "profiled.py" if self._is_profiled else "-m faust"
        self._command = faust_worker(module, "--without-web -l info", launcher)
        self.env = env | {
            "BOOTSTRAP": self.kafka.address,
            "APP_ID": self.name,
            "IN_TOPIC": ",".join(inputs),
            "OUT_TOPIC": f"{self.name}-out",
            "JOB": function,
        }

    def start(self) -> None:
        """Returns as the first partition starts to work. All before that is start-up."""
        self.results = self._results(self)
        self.worker = self.enter_context(
            Worker(self._command, self.env, self.folder, cpu=self._core)
        )
        self.worker.wait_for(RUNNING)
        self._started, (self._start_up_s, _) = time.monotonic(), self.worker.usage()
        self._toggle_profile()

    def _rehearse(self) -> float:
        """The CPU seconds until every partition runs, on an input that is empty."""
        empty = f"{self.name}-empty"
        self.kafka.create([empty], self.partitions)
        env = self.env | {"IN_TOPIC": empty, "OUT_TOPIC": f"{empty}-out", "APP_ID": empty}
        with Worker(self._command, env, self.folder, 1, self._core) as worker:
            worker.wait_for(RUNNING, self.partitions)
            return worker.usage()[0]

    def measure(self, records: int, expected: Iterable[str]) -> dict:
        """Of many partitions, some still start while others work. That is no cost of a record."""
        if self.partitions <= 8:
            self.start()
            return self.finish(records, expected)
        start_up_s = self._rehearse()
        self.start()
        self._start_up_s = start_up_s
        return self.finish(records, expected) | {"start_up_cpu_s": round(start_up_s, 2)}

    def finish(self, records: int, expected: Iterable[str]) -> dict:
        """Wait for these answers, in any order, and for no others."""
        expected, peak, count = list(expected), 0, 0
        progressed = sampled = time.monotonic()
        while count < len(expected):
            if (found := self.results.poll()) > count:
                count, progressed = found, time.monotonic()
            if time.monotonic() - sampled > _SAMPLE_S:
                sampled, peak = time.monotonic(), max(peak, self.worker.usage()[1])
                if self.worker.process.poll() is not None or sampled - progressed > _PATIENCE_S:
                    raise self.worker.failure(f"it stopped at {count} of {len(expected)} answers")
        ended, (cpu_s, rss) = time.monotonic(), self.worker.usage()
        self._toggle_profile()
        self._check(Counter(expected))
        if self._is_profiled:
            self._print_profile()
        return {
            "records": records,
            "cpu_us": round((cpu_s - self._start_up_s) / records * 1e6, 2),
            "seconds": round(ended - self._started, 2),
            "peak_mb": max(peak, rss) >> 20,
        }

    def _check(self, expected: Counter) -> None:
        until = time.monotonic() + _LINGER_S  # for any answers that come twice
        while time.monotonic() < until:
            self.results.poll()
        found = Counter(self.results.answers())
        if not expected or found != expected:
            missing, extra = (
                list((expected - found).elements()),
                list((found - expected).elements()),
            )
            raise self.worker.failure(
                f"of {expected.total()} answers, {len(missing)} are missing {missing[:2]}, "
                f"and {len(extra)} are wrong or doubled {extra[:2]}"
            )
        for topic in self.kafka.named(self.name):
            is_stray = topic.endswith("-dead-letters") and topic != self.results.topic
            if is_stray and any(self.kafka.ends(topic)):
                raise self.worker.failure("there are dead letters")

    def _toggle_profile(self) -> None:
        if self._is_profiled:
            self.worker.signal(signal.SIGPROF)

    def _print_profile(self) -> None:
        self.worker.wait_for("profile written")
        stats = pstats.Stats(str(self.worker.state / "profile")).strip_dirs()
        stats.sort_stats("tottime").print_stats(35).sort_stats("cumtime").print_stats(35)


def size_mb(files: Iterable[Path]) -> float:
    total = 0
    for file in files:
        with contextlib.suppress(FileNotFoundError):  # compaction has just taken it
            total += file.stat().st_size
    return round(total / (1 << 20), 1)
