"""The packed forms in `tables`, against plain Python."""

import contextlib
import random
from collections import Counter, deque
from datetime import UTC, date, datetime
from decimal import Decimal
from uuid import UUID

import pytest

from ingather.streams.freezer import Freezer, freeze
from ingather.tables import values
from ingather.tables.errors import IncompatibleState
from ingather.tables.layout import SIDE, Checkpoint, side_prefix
from ingather.tables.pages import Pages
from ingather.tables.state import State
from ingather.tables.store import Store
from ingather.tables.windowed import WindowedSets, last_expiry, unexpired
from tests.stored.app import Colour, Event, Label, Weight
from tests.unit.test_fuzz_records import mutate
from tests.unit.test_limits_cap import capped

KEYS = ["", "a", "aa", "a\0", "é"]
LEAVES = [None, True, -1, 2**70, 0.5, "", "é\ud800", b"\xff", Decimal("1.10"), UUID(int=1)]
LEAVES += [date(2030, 1, 1), datetime(2030, 1, 1, tzinfo=UTC), Colour.RED]


@pytest.fixture
def state(tmp_path):
    with contextlib.closing(Store(tmp_path)) as store:
        yield State(store, Checkpoint(clocks_ms=[0]), [])


def commit(state):
    state.seal(0)
    state.entries.settle(0)


def random_value(rng, depth=3):
    if not depth or rng.random() < 0.2:
        return rng.choice([*LEAVES, Event(key="k")])
    items = [random_value(rng, depth - 1) for _ in range(rng.randrange(4))]
    leaves = rng.sample(LEAVES, len(items))
    kinds = [list, tuple, deque, Weight, Label]
    others = [dict(zip(leaves, items, strict=True)), frozenset(leaves[:1]), Counter(leaves)]
    return rng.choice([*(kind(items) for kind in kinds), *others])


def test_a_value_comes_back_with_its_types():
    rng = random.Random(1)
    for _ in range(2000):
        value = random_value(rng)
        assert repr(values.load(values.dump(value))) == repr(value)


@capped
def test_a_damaged_value_loads_or_is_a_clear_stop():
    rng, freezer, stops = random.Random(2), Freezer([]), 0
    for _ in range(10_000):
        frozen = freeze(random_value(rng))
        try:
            freezer.thaw(frozen[:4] + mutate(rng, frozen[4:]))
        except IncompatibleState:
            stops += 1
    assert stops > 5000


@pytest.mark.parametrize("seed", range(4))
def test_a_windowed_set_knows_what_a_dict_knows(state, seed):
    rng, window_ms = random.Random(seed), [40, 400, 2000, 10_000][seed]
    sets, windows, expiries = WindowedSets(state, 0, side_prefix(0), window_ms), {}, {}
    members = [*KEYS, "ÿ", "þ1", "x" * 1000, *map(str, range(150))]
    clock_ms = 0
    for _ in range(10_000):
        clock_ms += rng.randrange(3)
        key, member, time_ms = rng.choice(KEYS), rng.choice(members), clock_ms + rng.randrange(30)
        if windows.get(key) and last_expiry(windows[key]) <= clock_ms:
            windows[key] = unexpired(windows[key], clock_ms)
        added = sets.add(key, windows.get(key), member, time_ms)
        assert (added is None) == (expiries.get((key, member), -1) > time_ms)
        if added is not None:
            windows[key], expiries[key, member] = added, time_ms + window_ms
        if rng.random() < 0.01:
            commit(state)


def test_pages_hold_what_a_list_holds_and_leave_nothing(state):
    rng, pages = random.Random(1), Pages(state, side_prefix(0, b"m"))
    ends, lists = dict.fromkeys(KEYS, b""), {key: [] for key in KEYS}
    for _ in range(3000):
        key, item = rng.choice(KEYS), rng.randbytes(rng.choice([0, 0, 1, 300, 4083, 4084, 9000]))
        if rng.random() < 0.05:
            pages.delete(key, ends[key])
            ends[key], lists[key] = b"", []
        else:
            ends[key] = pages.append(key, ends[key], item)
            lists[key].append(item)
        if rng.random() < 0.1:
            commit(state)
        assert pages.read(key, ends[key]) == lists[key]
    for key in KEYS:
        pages.delete(key, ends[key])
    assert state.entries.scan(SIDE, b"", 1) == []
