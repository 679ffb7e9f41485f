"""Damaged records, requests, replies and parcels. Each is handled or reported, and that is all."""

import contextlib
import random
from collections import Counter
from decimal import Decimal

import msgspec
import pytest

from ingather import Flow, Topic
from ingather.avro import Avro
from ingather.streams.asking import encode_query, encode_request
from ingather.streams.command import EXPIRES, ID, QUERY, REPLY_TO, read_reply
from ingather.streams.route import Forwarded, Redrive, Release
from ingather.tables.errors import IncompatibleState
from ingather.tables.store import Store
from ingather.testing import Simulation
from tests.registry import Registry
from tests.simulated.kit import HOUR, OUT, Reply, by_key
from tests.simulated.test_formats import SCHEMA, Data, Model, Struct
from tests.stored.app import IN, REMOTE, TAKE, Event
from tests.stored.driver import DEAD_LETTERS, ROUTE, START_MS, Driver

ODD = [b"\xff", b"\0", b"\\ud800", b'"', b"\n", b"-", b"1e999", b"9" * 5000, b"[" * 3000, b"null"]
ODD += [b"\x91" * 3000, b"\xcf" + b"\xff" * 8, b"\xd3\x80" + bytes(7), "²٣".encode(), b"/", b":"]


def mutate(rng, data):
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 1, 2, 5])):
        start = rng.randrange(len(data) + 1)
        end = start + rng.choice([0, 1, 1, 1, 4, len(data)])
        data[start:end] = rng.choice([b"", rng.randbytes(1), rng.randbytes(1), rng.choice(ODD)])
    return bytes(data)


def mutate_record(rng, body, headers):
    headers = list(headers)
    if not headers or rng.random() < 0.5:
        return mutate(rng, body), headers
    name, value = headers.pop(rng.randrange(len(headers)))
    return body, headers + [(name, rng.choice([None, mutate(rng, value)]))] * rng.randrange(3)


@pytest.fixture
def driver(tmp_path):
    with contextlib.closing(Store(tmp_path)) as store:
        driver = Driver(store, START_MS)
        driver.catch_up()
        yield driver


@pytest.mark.parametrize("is_avro", [False, True])
@pytest.mark.parametrize("model", [Model, Data, Struct])
def test_a_record_is_stored_and_comes_back_or_is_one_dead_letter(model, is_avro):
    rng, flow = random.Random(1), Flow("test")
    with Registry() as registry:
        topic = Topic(
            "in", model, key=by_key, codec=Avro(registry.url, SCHEMA) if is_avro else None
        )
        group = flow.read(topic).gather("all", remember=HOUR).until(timeout=HOUR).collect()
        group.values.map(lambda members: Reply(n=len(members))).to(OUT)
        sim, good = Simulation(flow), topic.encode(model(key="key", id=7, price=Decimal("1.25")))
        sim.stop()
        for _ in range(600):
            body, headers = mutate_record(rng, good.value, good.headers)
            sim.send_raw(topic, body, headers=headers)
        sim.start()
        sim.advance(HOUR)
    offsets = [letter.origin.offset for letter in sim.dead_letters()]
    assert 100 < len(set(offsets)) == len(offsets) < 590
    assert sum(reply.n for reply in sim.take(OUT)) == 600 - len(offsets)


def test_each_request_with_an_address_gets_one_reply(driver):
    rng, statuses = random.Random(2), Counter()
    for number in range(2000):
        request = encode_request(TAKE, Event(key="k"), str(number), "0:me", START_MS + 1)
        if number % 5 == 0:
            request = encode_query(TAKE, "k", str(number - 1), "0:me")
        body, headers = mutate_record(rng, request.value, request.headers)
        driver.feed(request.topic, body, headers=headers)
        driver.commit()
        replies, letters = driver.take(TAKE.replies.name), driver.take(DEAD_LETTERS)
        address = dict(headers).get(REPLY_TO)
        assert len(replies) == (address is not None and len(address) <= 2000)
        assert len(letters) <= 1
        assert not (letters and replies) or replies[0]["status"] == "failed"
        statuses.update(reply["status"] for reply in replies)
    assert statuses.keys() >= {"accepted", "failed", "expired", "unknown"}


@pytest.mark.parametrize("name", [ID, EXPIRES, QUERY, "source"])
def test_a_request_with_a_header_that_is_not_text_does_not_run(driver, name):
    request = encode_request(TAKE, Event(key="k"), "1", "me", None)
    driver.feed(request.topic, request.value, headers=[*request.headers, (name, b"\xff")])
    driver.commit()
    [reply] = driver.take(TAKE.replies.name)
    assert reply["status"] == "failed"
    assert f"the header {name} is not UTF-8" in reply["error"]


def test_each_call_ends_once_whatever_replies_come(driver):
    rng, unreadable = random.Random(3), 0
    driver.send("call", *range(1000))
    address = f"0:stored/call-remote@{START_MS + 3_600_000}/call"
    for number in range(1000):
        status = rng.choice(["accepted", "rejected", "failed"])
        reply = {"id": str(number), "status": status, "body": {"left": 1}, "reply_to": address}
        damaged = mutate(rng, msgspec.json.encode(reply))
        driver.feed(REMOTE.replies.name, damaged)
        try:
            read_reply(damaged)
        except ValueError:  # all that a client's listener expects
            unreadable += 1
    driver.catch_up(3_600_000)
    ended = [o["value"][0] if o["step"] == "call" else o["value"] for o in driver.take("out")]
    letters = driver.take(DEAD_LETTERS)
    bad_answers = [d for d in letters if d["origin"] is None and d["reason"] == "failed"]
    assert len(set(ended)) == len(ended) == 1000 - len(bad_answers)
    assert len(letters) >= unreadable > 100


def test_a_strangers_bytes_on_the_route_topic_are_dead_letters(driver):
    rng = random.Random(4)
    strays = [None, b"", b"\x90", b'{"key": "k"}', b"\x91" * 500_000, b"\xdd\xff\xff\xff\xff"]
    strays += [rng.randbytes(rng.randrange(40)) for _ in range(1000)]
    for stray in strays:
        driver.feed(ROUTE, stray)
    driver.send("hop", 1, 2, 3, note="there")
    driver.catch_up()
    origins = [letter["origin"] for letter in driver.take(DEAD_LETTERS)]
    assert [(o["topic"], o["offset"]) for o in origins] == [(ROUTE, n) for n in range(len(strays))]
    assert driver.take("out") == [{"step": "hop", "value": [1, 2, 3]}]


def test_a_damaged_parcel_stops_a_task_only_if_it_looks_like_other_codes_work(driver):
    rng, stops = random.Random(5), []
    driver.send("hop", 1, note="there")
    driver.commit()
    _, key, value, headers, _ = IN.encode(Event(key="order/a", n=2))
    forwarded = Forwarded(IN.name, 0, 0, START_MS, key, value, headers)
    items = [forwarded, Redrive("order/a", "1", forwarded), Release("order/a", "order", True, 1)]
    parcels = [driver.parcels.pop(), *(msgspec.msgpack.encode([item]) for item in items)]
    for _ in range(4000):
        try:
            driver.feed(ROUTE, mutate(rng, rng.choice(parcels)))
        except IncompatibleState as stop:
            stops.append(str(stop))
    assert all("flow.retire" in stop or "A step holds" in stop for stop in stops)
    driver.commit()
    assert len(driver.take(DEAD_LETTERS)) > 1000
