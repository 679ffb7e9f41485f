"""How evenly keys load partitions."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from pydantic import BaseModel

from ingather.streams.keys import Partitioner, partition_of

_BAR_WIDTH = 30


class PartitionLoad(BaseModel):
    partition: int
    records: int
    keys: int


class KeyLoad(BaseModel):
    key: str
    partition: int
    records: int


class Skew(BaseModel):
    records: int
    without_key: int
    busiest_over_mean: float
    partitions: list[PartitionLoad]
    hottest: list[KeyLoad]

    def lines(self) -> Iterator[str]:
        most = max(load.records for load in self.partitions)
        yield f"{'partition':>9} {'records':>10} {'keys':>9} {'share':>7}"
        for load in self.partitions:
            bar = "#" * round(_BAR_WIDTH * load.records / most)
            counts = f"{load.partition:9} {load.records:10,} {load.keys:9,}"
            yield f"{counts} {load.records / self.records:7.1%}  {bar}".rstrip()
        yield f"\nThe busiest partition has {self.busiest_over_mean:.2f} times the mean load."
        if self.without_key:
            yield f"{self.without_key:,} records have no Kafka key to count."
        if self.hottest and self.hottest[0].records > 1:
            yield f"\n{'partition':>9} {'records':>10} {'share':>7}  hottest keys"
            for hot in self.hottest:
                key = repr(hot.key)  # no raw control characters
                share = hot.records / self.records
                yield f"{hot.partition:9} {hot.records:10,} {share:7.1%}  {key}"


def place(
    keys: Iterable[str], partitions: int, partitioner: Partitioner
) -> list[Counter[bytes | None]]:
    counts: list[Counter[bytes | None]] = [Counter() for _ in range(partitions)]
    for key, count in Counter(keys).items():
        counts[partition_of(key.encode(), partitions, partitioner)][key.encode()] = count
    return counts


def measure(counts: Sequence[Counter[bytes | None]], top: int) -> Skew:
    """There must be a record in `counts`."""
    loads = [
        PartitionLoad(partition=n, records=c.total(), keys=len(c.keys() - {None}))
        for n, c in enumerate(counts)
    ]
    hottest = [
        KeyLoad(
            key=key.decode(errors="backslashreplace"),
            partition=n,
            records=records,
        )
        for n, keys in enumerate(counts)
        for key, records in keys.most_common(top + 1)
        if key is not None
    ]
    total = sum(load.records for load in loads)
    return Skew(
        records=total,
        without_key=sum(keys[None] for keys in counts),
        busiest_over_mean=round(max(load.records for load in loads) * len(loads) / total, 2),
        partitions=loads,
        hottest=sorted(hottest, key=lambda hot: -hot.records)[:top],
    )
