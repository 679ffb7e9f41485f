"""Today's code goes on from what format 1 stored. If this fails, mend the code, not the fixture."""

import shutil

import msgspec
import pytest

from ingather.streams.command import Reply
from ingather.tables.layout import CHECKPOINT, SIDE, TIMER, WAITING, Checkpoint
from ingather.tables.store import Store
from tests.stored.app import OPEN, OUT, REMOTE, TAKE, Event
from tests.stored.driver import (
    DEAD_LETTERS,
    FOLDER,
    PAUSE_MS,
    ROUTE,
    START_MS,
    Driver,
    load_log,
)
from tests.stored.write import redrive

HOUR_MS = 3_600_000


def latest():
    return {key: value for key, value in dict(load_log("changelog.jsonl")).items() if value}


@pytest.fixture(params=["changelog", "store"])
def store(request, tmp_path):
    if request.param == "store":
        shutil.copytree(FOLDER / "store", tmp_path / "store")
    store = Store(tmp_path / "store")
    if request.param == "changelog":
        changelog = load_log("changelog.jsonl")
        store.apply(changelog, len(changelog))
    yield store
    store.close()


@pytest.fixture
def driver(store):
    """It has done what was half done, as the first test shows."""
    driver = resume(store)
    driver.outputs.clear()
    return driver


def resume(store):
    driver = Driver(store, START_MS + PAUSE_MS)
    driver.parcels = [value for _, value in load_log("route.jsonl")]
    driver.catch_up()
    return driver


def shown(driver):
    driver.catch_up()
    values = {}
    for outcome in driver.take(OUT.name):
        values.setdefault(outcome["step"], []).append(outcome["value"])
    return values


def replies(driver):
    driver.catch_up()
    return [(r["id"], r["status"], r["body"]["left"]) for r in driver.take(TAKE.replies.name)]


def test_waiting_records_a_parcel_and_a_signal_take_effect(store):
    assert shown(resume(store)) == {
        "dedup": [77],
        "hop": [[1, 2, 3]],
        "market": [[6, "signal_all"]],
    }


def test_the_store_holds_what_the_changelog_does(store):
    assert dict(store.items()) == latest()
    assert store.offset == len(load_log("changelog.jsonl"))


def test_the_fixture_has_every_kind_of_entry():
    entries = latest()
    assert {key[:1] for key in entries} == {b"B", b"C", b"R", b"S", b"T", b"W"}
    assert {chr(key[2]) for key in entries if key[:1] == SIDE} == set("bdhimoprstw")
    for kind in (TIMER, WAITING):
        assert {key[1] for key in entries if key[:1] == kind} == {0, 1}
    assert Checkpoint.decode(entries[CHECKPOINT]).format == 1


def test_ids_are_still_known_in_the_row_and_outside_it(driver):
    driver.send("dedup/quiet", 1, 2)
    driver.send("dedup/busy", *range(51))
    assert shown(driver) == {"dedup": [2, 50]}


def test_each_algorithm_goes_on(driver):
    for step in ("lowest", "highest", "first", "using"):
        driver.send(step, 4)
    driver.send("fold", 0, note="c")
    driver.send("pickled", 8, 9)
    driver.send("first/closed", 4)
    assert shown(driver) == {
        "lowest": [3],
        "highest": [5],
        "first": [5],
        "using": [2],
        "fold": [["a", "b", "c"]],
        "pickled": [True],
    }
    assert [(d["step"], d["reason"]) for d in driver.take(DEAD_LETTERS)] == [("first", "late")]


def test_opened_groups_keep_their_openers_senders_and_held_members(driver):
    driver.send("opened/small", 2, note="ann")
    driver.send("opened/small", 3, note="bob")
    driver.send("opened/large", 6, note="a" * 900)
    driver.send("opened/large", 7, note="fay")
    driver.send("opened/early", 7, note=" ".join(letter * 900 for letter in "abcde"), topic=OPEN)
    assert shown(driver) == {
        "opened": [[9, [1, 3]], [8, [0, 1, 2, 3, 4, 7]], [7, [0, 1, 2, 3, 4]]],
    }


def test_buffers_drain_and_parked_requests_are_answered(driver):
    driver.send("order/whole", 3, 4)
    driver.send("order/small", 2)
    driver.send("order/large", 1)
    assert shown(driver) == {"order": [4, 2, 3, 1, 2, 3, 4, 5]}
    assert replies(driver) == [
        (f"parked {n}", "accepted" if n < 6 else "rejected", max(5 - n, 0)) for n in range(60)
    ]


def test_a_table_and_its_answers_are_kept(driver):
    driver.ask("accepted", "order/whole", 4)
    driver.ask("new", "order/whole", 1)
    driver.ask("rejected", "order/whole", 100)
    assert replies(driver) == [
        ("accepted", "accepted", 2),
        ("new", "accepted", 1),
        ("rejected", "rejected", 2),
    ]


def test_numbers_go_on_and_a_letter_is_not_redriven_twice(driver):
    for letter in ("letter", "another"):
        driver.feed(ROUTE, redrive(letter, Event(key="numbered")))
    assert shown(driver) == {"numbered": [3]}


def test_a_call_gets_its_reply(driver):
    address = f"0:stored/call-remote@{START_MS + HOUR_MS}/call"
    reply = Reply("1", "accepted", msgspec.Raw(b'{"left":8}'), reply_to=address)
    driver.feed(REMOTE.replies.name, msgspec.json.encode(reply))
    assert shown(driver) == {"call": [[1, 8]]}


def test_deadlines_fire_at_their_time_and_then_all_expires(driver, store):
    driver.catch_up(HOUR_MS - PAUSE_MS - 1)
    assert shown(driver) == {}
    driver.catch_up(1)
    assert {step: sorted(values) for step, values in shown(driver).items()} == {
        "lowest": [3],
        "highest": [5],
        "first": [5],
        "fold": [["a", "b"]],
        "pickled": [True],
        "collect": [[1, 2, 3, 4]],
        "incomplete": [[1, ["bob"]], [5, ["fay"]]],
        "gap": [[1, 1], [2, 2]],
        "unanswered": [1, 2],
        "rejoin": [[[0, 2], ["1"]]],
    }
    assert driver.take(DEAD_LETTERS) == []
    for _ in range(2):
        driver.catch_up(100 * 24 * HOUR_MS)
    lasting = {b"B", b"C", b"Rnumbered", b"Rorder/small", b"Rorder/whole"}
    assert {key for key, _ in store.items()} == lasting
