import heapq
import random

import msgspec
import pytest

from ingather.tables.entries import Entries
from ingather.tables.errors import IncompatibleState
from ingather.tables.layout import NEVER, Checkpoint
from ingather.tables.store import Store
from ingather.tables.timers import Timers
from ingather.tables.waiting import WaitingRoom


@pytest.fixture
def store(tmp_path):
    store = Store(tmp_path / "store")
    yield store
    store.close()


@pytest.mark.parametrize("seed", range(5))
def test_entries_read_the_same_whichever_layer_holds_them(store, seed):
    rng, entries, model, sealed = random.Random(seed), Entries(store), {}, False
    for _ in range(500):
        key = bytes([rng.choice(b"ST"), rng.randrange(30)])
        entries.pending[key] = model[key] = rng.choice([None, rng.randbytes(2)])
        if rng.random() < 0.1:
            entries.settle(1) if sealed else entries.seal()
            sealed = not sealed
        start = bytes([ord("S"), rng.randrange(30)])
        live = sorted((k, v) for k, v in model.items() if v and start <= k < b"T")
        assert entries.scan(b"S", start, 5) == live[:5]
        assert entries.get(start) == model.get(start)


@pytest.mark.parametrize("seed", range(5))
def test_each_timer_is_taken_once_and_never_early(store, seed):
    rng, entries, waiting = random.Random(seed), Entries(store), set()
    checkpoint = Checkpoint()
    timers = Timers(entries, 0, checkpoint)
    for clock in range(0, 300_000, 5000):
        fresh = {(max(0, clock + rng.randrange(-9, 200_000)), f"{clock}-{n}") for n in range(200)}
        timers.pending += fresh
        waiting |= fresh
        while True:
            timers.flush()
            entries.seal()
            entries.settle(1)
            if rng.random() < 0.2:
                timers = Timers(entries, 0, checkpoint)
            if timers.next_ms > clock:
                break
            for timer in timers.take_due(clock, 50):
                assert timer[0] <= clock
                waiting.remove(timer)
        assert min(waiting)[0] > clock


def test_a_damaged_store_opens_empty(tmp_path):
    store = Store(tmp_path)
    store.apply([(b"key", b"value")], 7)
    store.close()
    next(tmp_path.glob("MANIFEST-*")).write_bytes(b"garbage" * 10)
    store = Store(tmp_path)
    assert store.offset == 0
    store.close()


def test_state_from_a_later_format_is_refused():
    with pytest.raises(IncompatibleState, match="format 2"):
        Checkpoint.decode(Checkpoint(format=2).encode())


@pytest.mark.parametrize("seed", range(5))
def test_the_waiting_room_gives_items_back_by_time_through_commits_and_restarts(store, seed):
    rng, entries, checkpoint, model = random.Random(seed), Entries(store), Checkpoint(), []
    room, times = WaitingRoom(entries, 0, checkpoint), dict.fromkeys("abc", 0)
    for serial in range(20_000):
        lane = rng.choice("aaaabbc")
        times[lane] += rng.randrange(3)
        room.add(lane, times[lane], msgspec.msgpack.encode(serial))
        heapq.heappush(model, (times[lane], serial))
        if rng.random() < 0.01:
            until = min(times.values()) if serial < 19_000 else 10**9
            taken = [msgspec.msgpack.decode(item) for item in room.take(until, 300)]
            assert taken == [heapq.heappop(model)[1] for _ in taken]
            assert len(taken) == 300 or not model or model[0][0] > until
        if rng.random() < 0.005:
            room.flush()
            entries.seal()
            entries.settle(1)
            room = rng.choice([room, WaitingRoom(entries, 0, checkpoint)])
        assert room.next_ms == (model[0][0] if model else NEVER)
