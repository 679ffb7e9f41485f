"""Ids that are soon forgotten take no more memory or disk for being many."""

import tempfile
from pathlib import Path

import psutil

from ingather import Flow
from ingather.streams.backlog import Backlog, StoredRecord, merge
from ingather.streams.engine import Engine, Times
from ingather.streams.turn import Placement
from ingather.tables.layout import Position
from ingather.tables.store import Store
from tests.simulated.kit import REPLIES, SECOND
from tests.unit.test_limits_cap import capped

IDS, PER_SECOND, MIB = 1_000_000, 2000, 1 << 20


@capped
def test_a_million_ids_with_a_short_remember_level_off():
    flow = Flow("test")
    flow.read(REPLIES).dedup("seen", id=lambda reply: reply.who, remember=3 * SECOND).drop()
    backlog, samples = Backlog(Position(REPLIES.name, 0, 0)), []
    with tempfile.TemporaryDirectory() as folder:
        store = Store(Path(folder))
        engine = Engine(flow, Placement("test", 0, 1, "murmur2", "route", "letters"), store)
        for start in range(0, IDS, PER_SECOND):
            now_ms, end = 10**12 + 1000 * start // PER_SECOND, start + PER_SECOND
            # Half of the ids share one key, and each of the others has its own.
            bodies = {n: b'{"key":%d,"who":"%d"}' % (n % 2 * n, n) for n in range(start, end)}
            backlog.add([StoredRecord(n, now_ms, None, bodies[n], ()) for n in bodies], end)
            engine.keep_up(now_ms)
            engine.step(merge([backlog], PER_SECOND, now_ms), now_ms)
            engine.advance([Times(now_ms)], now_ms, 10 * PER_SECOND)
            engine.seal([backlog], now_ms)
            engine.settle(end)
            if end % (IDS // 20) == 0:
                disk = sum(file.stat().st_size for file in Path(folder).glob("*.sst"))
                samples.append((psutil.Process().memory_info().rss, disk))
        assert engine.checkpoint.counts.popitem()[1] == IDS
        assert sum(1 for _ in store.items()) < 5 * PER_SECOND
        store.close()
    (memory, disk), (later_memory, later_disk) = (
        map(max, zip(*half, strict=True)) for half in (samples[:10], samples[10:])
    )
    assert later_memory < memory + 16 * MIB, samples
    assert later_disk < disk + 4 * MIB, samples
