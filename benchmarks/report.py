#!/usr/bin/env python3
"""Prints the results file as Markdown tables, and draws its side-by-side figures."""

import argparse
import json
from pathlib import Path

import chart
from sitting import RESULTS
from worker import HERE

LABELS = {
    "ingather": "ingather, pydantic models",
    "structs": "ingather, msgspec Structs",
    "streams": "Kafka Streams",
    "folded": "Kafka Streams, ids kept in the auction",
    "quix": "Quix Streams",
    "faust": "Faust, not exactly once",
    "loop": "Bare Python loop, nothing durable",
    "projection-ingather": "ingather",
    "projection-streams": "Kafka Streams",
    "projection-loop": "Bare Python loop, nothing durable",
    "latency-ingather": "ingather",
    "latency-streams": "Kafka Streams, 10 ms commits",
}
AUCTION, PROJECTION, LATENCY = list(LABELS)[:7], list(LABELS)[7:10], list(LABELS)[10:]
RATIOS = [
    ("Speed over Kafka Streams", "ingather", "streams", "bids_per_s"),
    ("Speed over Kafka Streams with ids kept in the auction", "ingather", "folded", "bids_per_s"),
    ("Speed over Kafka Streams, with Structs", "structs", "streams", "bids_per_s"),
    ("Speed over Quix Streams", "ingather", "quix", "bids_per_s"),
    ("Speed over Faust", "ingather", "faust", "bids_per_s"),
    ("Speed against the bare loop", "ingather", "loop", "bids_per_s"),
    ("Speed over Kafka Streams, on the projection", *PROJECTION[:2], "bids_per_s"),
    ("The bare loop's, on the projection", "projection-loop", "projection-streams", "bids_per_s"),
    ("Median latency against Kafka Streams", *LATENCY, "p50_ms"),
    ("99th percentile against Kafka Streams", *LATENCY, "p99_ms"),
    ("Peak memory against Kafka Streams", "ingather", "streams", "peak_mb"),
]
COST = {"records": "Records", "cpu_us": "CPU µs a record", "peak_mb": "Peak MB"}


def cell(value: object) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, int | float):
        return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
    return ", ".join(map(cell, value)) if isinstance(value, list) else str(value)


def table(header: list[str], rows: list[list]) -> str:
    lines = [f"| {' | '.join(map(cell, row))} |\n" for row in [header, *rows]]
    return "".join(["\n", lines[0], "|---" * len(header), "|\n", *lines[1:]]) if rows else ""


def passed(results: dict, part: str) -> dict:
    return {name: found for name, found in results.get(part, {}).items() if "failed" not in found}


def compared(results: dict) -> str:
    found = passed(results, "compare")

    def rows(names: list[str], *figures: str) -> list[list]:
        return [
            [LABELS[name], *(found[name][figure] for figure in figures), len(found[name]["runs"])]
            for name in names
            if name in found
        ]

    speed, header = ("bids", "bids_per_s", "peak_mb"), ["Records", "Records/s", "Peak MB", "Runs"]
    ratios = [
        [label, f"{found[ours][figure] / found[theirs][figure]:.2f}x"]
        for label, ours, theirs, figure in RATIOS
        if ours in found and theirs in found
    ]
    return (
        table(["The auction job", *header], rows(AUCTION, *speed))
        + table(["The projection job", *header], rows(PROJECTION, *speed))
        + table(["At 2,000 bids/s", "p50 ms", "p99 ms", "Runs"], rows(LATENCY, "p50_ms", "p99_ms"))
        + table(["ingather", "Ratio"], ratios)
    )


def costs(results: dict, part: str, yardstick: str) -> str:
    """Costs per record, worst first. Then whatever else was measured."""
    found = passed(results, part)

    def multiple(figures: dict, name: str) -> str:
        return f"{figures[name] / found[yardstick][name]:.2f}x" if yardstick in found else ""

    timed = sorted((n for n in found if "cpu_us" in found[n]), key=lambda n: -found[n]["cpu_us"])
    rows = [
        [f"`{name}`", found[name]["what"], *(found[name][figure] for figure in COST)]
        + [multiple(found[name], figure) for figure in ("cpu_us", "peak_mb")]
        for name in timed
    ]
    header = ["Case", "What", *COST.values(), f"CPU over `{yardstick}`", "Memory over it"]
    return table(header, rows) + others(results, part)


def others(results: dict, part: str) -> str:
    shown = {"what", "scale", "at"}
    rows = [
        [f"`{name}`", f"`{figure}`", value]
        for name, figures in passed(results, part).items()
        for figure, value in figures.items()
        if figure not in shown and not ("cpu_us" in figures and figure in {*COST, "seconds"})
    ]
    return table(["Case", "Figure", "Value"], rows)


def caveats(results: dict) -> str:
    """So that a failure or a trial run does not pass for a measurement."""
    rows = [
        [part, name, figures.get("failed") or f"run at a scale of {figures['scale']}"]
        for part, cases in results.items()
        for name, figures in cases.items()
        if "failed" in figures or figures["scale"] != 1
    ]
    return table(["Part", "Case", "Beware"], rows)


def panels(results: dict) -> dict[str, list[chart.Bar]]:
    found = passed(results, "compare")

    def bars(names: list[str], figure: str, suffix: str = "") -> list[chart.Bar]:
        values = {LABELS[name] + suffix: found[name][figure] for name in names if name in found}
        return [
            chart.Bar(label, value, cell(value), label.startswith("ingather"))
            for label, value in sorted(values.items(), key=lambda item: -item[1])
        ]

    drawn = {
        "The auction job: bids a second on one core": bars(AUCTION, "bids_per_s"),
        "The projection job: events a second on one core": bars(PROJECTION, "bids_per_s"),
        "Latency at 2,000 bids a second, in ms (less is better)": (
            bars(LATENCY, "p50_ms", ": median") + bars(LATENCY, "p99_ms", ": p99")
        ),
        "Peak memory on the auction job, in MB (less is better)": bars(AUCTION[:4], "peak_mb"),
    }
    return {title: bars for title, bars in drawn.items() if bars}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--results", type=Path, default=RESULTS)
    parser.add_argument("--plot", type=Path, default=HERE.parent / "docs" / "performance.svg")
    args = parser.parse_args()
    results = json.loads(args.results.read_text())
    print(
        compared(results),
        costs(results, "wide", "auction"),
        costs(results, "growth", "records-1m"),
        others(results, "failover"),
        others(results, "effects"),
        caveats(results),
        sep="",
    )
    if drawn := panels(results):
        args.plot.write_text(chart.svg(drawn))


if __name__ == "__main__":
    main()
