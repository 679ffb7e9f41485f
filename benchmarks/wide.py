#!/usr/bin/env python3
"""What a record costs in each feature, shape of input and interface, against the auction job.

A cost is the pinned worker's CPU time, from its first running partition to its last answer.
"""

import functools
import time
from functools import partial

import interfaces
import msgspec
import report
from loads import GROUP_SIZE, SCHEMA, keyed
from results import TopicResults
from sitting import Sitting, options
from topics import old_stamps, unique
from trial import Trial
from wide_cases import CASES, Case, Load

from ingather.avro import Avro


class Suite:
    def __init__(self, sitting: Sitting) -> None:
        self._sitting, self._filled = sitting, {}
        self._old_ms = round(time.time() - 600) * 1000  # past every deadline but the hour's

    def run(self, case: Case) -> dict:
        load, env, results = case.load, {}, case.results
        if load not in self._filled:
            self._filled[load] = self._fill(load)
        topics, records = self._filled[load]
        if case.controls:
            topics = [*topics, self._controls(case, len(records))]
        if load.wire == "avro":
            env["REGISTRY"] = self._registry
            results = partial(TopicResults, read=lambda value: self._avro.decode(value, ())["id"])
        expected = list(case.answers(records))
        with Trial(
            self._sitting, case.job, topics, load.partitions, results, RECORDS=len(records), **env
        ) as trial:
            return {"what": case.what} | trial.measure(len(records), expected)

    def keep_only(self, wanted: set[Load]) -> None:
        self._filled = {load: filled for load, filled in self._filled.items() if load in wanted}

    def _fill(self, load: Load) -> tuple[list[str], list[dict]]:
        kafka, records = self._sitting.kafka, list(load.records(self._sitting.sized(load.size)))
        topics = [f"{unique('load')}-{load.wire}" for _ in range(load.topics)]
        encode, extras = msgspec.json.encode, None
        if load.wire == "avro":
            encode = partial(self._avro.encode, topic=topics[0])
        elif load.wire == "commands":
            extras = _command_headers
        elif load.step_ms is not None:
            extras = old_stamps(self._old_ms - load.step_ms * len(records), load.step_ms)
        kafka.create(topics, load.partitions)
        kafka.fill(
            topics, records, load.key, encode=encode, extras=extras, partitioner=load.partitioner
        )
        return topics, records

    def _controls(self, case: Case, bids: int) -> str:
        (which, after_ms), kafka, topic = case.controls, self._sitting.kafka, unique("controls")
        kafka.create([topic], case.load.partitions)
        auctions = range(bids // GROUP_SIZE)[which]
        kafka.fill([topic], keyed(auctions), extras=old_stamps(self._old_ms + after_ms))
        return topic

    @functools.cached_property
    def _registry(self) -> str:
        from tests.registry import Registry

        return self._sitting.enter_context(Registry()).url

    @functools.cached_property
    def _avro(self) -> Avro:
        return Avro(self._registry, SCHEMA)


def _command_headers(count: int, bid: dict) -> dict:
    return {"headers": {"ingather-id": bid["id"], "ingather-reply-to": f"0:{count}"}}


def main() -> None:
    names = [*CASES, *interfaces.CASES]
    parser = options(__doc__, names)
    parser.add_argument(
        "--profile", action="store_true", help="print one case's top functions, and record nothing"
    )
    with Sitting("wide", parser.parse_args()) as sitting:
        suite, chosen = Suite(sitting), sitting.chosen(names)
        if sitting.args.profile:
            if len(chosen) != 1 or chosen[0] not in CASES:
                parser.error(f"--profile takes --only and one of: {', '.join(CASES)}")
            sitting.attempt(chosen[0], partial(suite.run, CASES[chosen[0]]))
            return
        for place, name in enumerate(chosen):
            suite.keep_only({CASES[later].load for later in chosen[place:] if later in CASES})
            if name == "auction":
                sitting.record(name, yardstick(sitting, suite))
            elif name in CASES:
                sitting.measure(name, partial(suite.run, CASES[name]))
            else:
                sitting.measure(name, partial(interfaces.CASES[name], sitting))
        print(report.costs(sitting.results(), "wide", "auction"))


def yardstick(sitting: Sitting, suite: Suite) -> dict:
    """Every multiple rests on this, so it is the median of three. They also warm the broker up."""
    runs = [sitting.attempt("auction", partial(suite.run, CASES["auction"])) for _ in range(3)]
    failed = [run for run in runs if "failed" in run]
    return failed[0] if failed else sorted(runs, key=lambda run: run["cpu_us"])[1]


if __name__ == "__main__":
    main()
