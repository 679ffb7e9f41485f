"""A worker's own partitions in Prometheus's text format. No key or value appears in it."""

from collections.abc import Iterator, Mapping
from typing import Any

from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

Reports = Mapping[str, Mapping[int, Mapping[str, Any]]]


def exposition(reports: Reports) -> bytes:
    return generate_latest(_Snapshot(reports))


class _Snapshot(Collector):
    def __init__(self, reports: Reports) -> None:
        self._reports = reports

    def collect(self) -> Iterator[Metric]:
        place = ["flow", "partition"]
        stalled = GaugeMetricFamily("ingather_stalled", "1 if it makes no progress", labels=place)
        lag = GaugeMetricFamily("ingather_lag_offsets", "Input not yet handled", labels=place)
        clock = GaugeMetricFamily(
            "ingather_clock_seconds", "Deadlines up to this time fire", labels=place
        )
        records = CounterMetricFamily(
            "ingather_records", "Read and written", labels=[*place, "direction", "topic"]
        )
        dropped = CounterMetricFamily(
            "ingather_set_aside", "Dropped, or made dead letters", labels=[*place, "step", "as"]
        )
        for flow, partitions in self._reports.items():
            for number, report in partitions.items():
                labels = [flow, str(number)]
                stalled.add_metric(labels, report["status"] == "stalled")
                if "lag" in report:
                    lag.add_metric(labels, report["lag"])
                    clock.add_metric(labels, report["clock_ms"] / 1000)
                    for name, count in report["traffic"].items():
                        records.add_metric([*labels, *name.split(":")], count)
                    for name, count in report["counts"].items():
                        dropped.add_metric([*labels, *name.rsplit(": ", 1)], count)
        yield from (stalled, lag, clock, records, dropped)
