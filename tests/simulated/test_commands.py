import json
import random

import pytest
from pydantic import BaseModel

from ingather import (
    DELETE,
    Command,
    CommandExpired,
    CommandFailed,
    Flow,
    FlowError,
    OutcomeUnknown,
    Topic,
    Unanswered,
)
from ingather.testing import CRASH, Simulation
from tests.simulated.kit import (
    HOUR,
    OUT,
    REPLIES,
    REQUESTS,
    RESULTS,
    SECOND,
    Reply,
    Request,
    by_key,
)


class Stock(BaseModel):
    left: float = 10


class Taken(BaseModel):
    left: float


class Short(BaseModel):
    left: float


TAKE = Command("take", Reply, ok=Taken, rejected=Short, key=by_key)


def take(stock, request):
    stock.left -= request.n
    if request.who == "raise":
        raise ValueError("no")
    if request.who == "close":
        return DELETE, Taken(left=0), [request]
    if request.who == "forget":
        return stock
    return (
        (stock, Taken(left=stock.left)) if stock.left >= 0 else Short(left=stock.left + request.n)
    )


def shop(*, waits=False):
    flow = Flow("test")
    stock, events = flow.table("stock", Stock, emits=Reply), None
    if waits:
        events = flow.read(REPLIES).resequence(
            "order", number=lambda r: int(r.n), gap_timeout=SECOND, remember=9 * HOUR
        )
        events.gaps.drop()
        stock.on(events)(lambda stock, _: Stock(left=stock.left + 100))
    stock.handles(TAKE, remember=HOUR, wait_for=events)(take)
    stock.events.to(OUT)
    return flow, stock


def test_a_rejection_changes_nothing_even_if_the_handler_did():
    sim = Simulation(shop()[0])
    answers = [sim.call(TAKE, Reply(n=n)) for n in (4, 7, 6)]
    assert answers == [Taken(left=6), Short(left=6), Taken(left=0)]


def test_a_retry_gets_its_first_answer_until_that_is_forgotten():
    flow, stock = shop()
    sim = Simulation(flow)
    first = [sim.call(TAKE, Reply(n=n), id=str(n)) for n in (4, 7)]
    sim.call(TAKE, Reply(n=-5))
    sim.crash()
    assert [sim.call(TAKE, Reply(n=n), id=str(n)) for n in (4, 7)] == first
    assert sim.outcome(TAKE, "7", key="k") == Short(left=6)
    assert sim.get(stock, "k").left == 11
    sim.advance(HOUR)
    with pytest.raises(OutcomeUnknown):
        sim.outcome(TAKE, "7", key="k")
    assert sim.call(TAKE, Reply(n=7), id="7") == Taken(left=4)


def test_the_same_id_with_another_body_is_an_error_and_keeps_the_first_answer():
    sim = Simulation(shop()[0])
    sim.call(TAKE, Reply(n=1), id="x")
    with pytest.raises(CommandFailed, match="another body"):
        sim.call(TAKE, Reply(n=2), id="x")
    assert sim.outcome(TAKE, "x", key="k") == Taken(left=9)


@pytest.mark.parametrize(("who", "cause"), [("raise", "ValueError: no"), ("forget", "a pair of")])
def test_a_handler_that_fails_gives_an_error_and_leaves_the_id_free(who, cause):
    sim = Simulation(shop()[0])
    with pytest.raises(CommandFailed, match=cause):
        sim.call(TAKE, Reply(n=1, who=who), id="x")
    with pytest.raises(CommandFailed, match=cause):
        sim.outcome(TAKE, "x", key="k")
    assert [letter.origin.topic for letter in sim.dead_letters()] == ["take-commands"]
    assert sim.call(TAKE, Reply(n=1), id="x") == Taken(left=9)


def test_a_command_that_waited_too_long_expires_without_effect():
    flow, stock = shop()
    sim = Simulation(flow)
    sim.stop()
    with pytest.raises(OutcomeUnknown):
        sim.call(TAKE, Reply(n=1), id="x", expires=SECOND)
    sim.advance(SECOND)
    sim.start()
    with pytest.raises(CommandExpired):
        sim.outcome(TAKE, "x", key="k")
    assert sim.get(stock, "k") is None


def test_a_handler_can_delete_and_emit():
    flow, stock = shop()
    sim = Simulation(flow)
    sim.call(TAKE, Reply(n=1))
    sim.call(TAKE, Reply(who="close"))
    assert (sim.get(stock, "k"), sim.take(OUT)) == (None, [Reply(who="close")])


def test_the_wire_format():
    sim, replies = Simulation(shop()[0]), Topic("take-replies", dict, key=str)

    def send(body, **headers):
        marks = [(f"ingather-{name}".replace("_", "-"), value) for name, value in headers.items()]
        sim.send_raw(TAKE.topic, body, headers=[("ingather-reply-to", b"2:me"), *marks])
        [reply] = sim.take(replies)
        return reply

    accepted = {"id": "a", "status": "accepted", "body": {"left": 9}, "reply_to": "2:me"}
    assert send(b'{"n": 1}', id=b"a") == accepted
    assert send(b'{ "key": "k", "n": 1.0 }', id=b"a") == accepted
    assert send(b"", id=b"a", query=b"k") == accepted
    assert send(b'{"n": 1}', id=b"b", expires=b"1")["status"] == "expired"
    for body, headers, cause in [
        (b"{", {"id": b"c"}, "Invalid JSON"),
        (b'{"key": null}', {"id": b"c"}, "routing key is None"),
        (b"{}", {}, "ingather-id is missing"),
        (b"{}", {"id": b"c", "expires": b"soon"}, "milliseconds"),
    ]:
        reply = send(body, **headers)
        assert reply["status"] == "failed"
        assert cause in reply["error"]
    assert len(sim.dead_letters()) == 4


def test_a_command_waits_for_a_known_gap_in_order_and_can_expire_there():
    sim = Simulation(shop(waits=True)[0])
    sim.send(REPLIES, Reply(n=2))
    for id, expires in [("first", None), ("brief", SECOND), ("second", None), ("first", None)]:
        with pytest.raises(OutcomeUnknown):
            sim.call(TAKE, Reply(n=150), id=id, expires=expires)
    sim.advance(SECOND)
    with pytest.raises(CommandExpired):
        sim.outcome(TAKE, "brief", key="k")
    sim.send(REPLIES, CRASH, Reply(n=1))
    assert [sim.outcome(TAKE, id, key="k") for id in ("first", "second")] == [
        Taken(left=60),
        Short(left=60),
    ]


def test_a_flow_calls_a_command_and_hears_of_failures():
    flow, _ = shop()
    failures = Topic("failures", Unanswered[Request], key=by_key)
    answers = flow.read(REQUESTS).call(
        TAKE,
        request=lambda r: Reply(n=r.count, who="".join(r.who)),
        id=lambda r: r.key,
        timeout=HOUR,
    )
    answers.map(lambda a: Reply(key=a.asked.key, n=a.reply.left, who=type(a.reply).__name__)).to(
        OUT
    )
    answers.unanswered.to(failures)
    sim = Simulation(flow)
    for request in (
        Request(key="a/b", count=6),
        Request(key="c", count=6),
        Request(key="d", who=["raise"]),
    ):
        sim.send(REQUESTS, request, CRASH)
    assert [(r.key, r.n, r.who) for r in sim.take(OUT)] == [("a/b", 4, "Taken"), ("c", 4, "Short")]
    sim.advance(2 * HOUR)
    assert [(failure.key, failure.reason) for failure in sim.take(failures)] == [("d", "failed")]
    assert sim.state("call-take", "c") is None


def test_a_call_that_nobody_answers_ends_as_unknown_and_a_later_reply_is_reported():
    flow = Flow("test")
    flow.read(REPLIES).call(TAKE, id=lambda reply: reply.who, timeout=SECOND).drop()
    sim = Simulation(flow)
    sim.send(REPLIES, Reply(who="x"), Reply(who="x"))
    assert len(sim.take(TAKE.topic)) == 1
    sim.advance(SECOND)
    reply = {
        "id": "x",
        "status": "accepted",
        "body": {"left": 1},
        "reply_to": "0:test/call-take@1/k",
    }
    sim.send_raw(TAKE.replies, json.dumps(reply).encode())
    assert [(letter.reason, letter.error[:7]) for letter in sim.dead_letters()] == [
        ("unanswered", "unknown"),
        ("late", "no call"),
    ]


@pytest.mark.parametrize("seed", range(5))
def test_splits_nest_and_an_empty_one_completes(seed):
    rng = random.Random(seed)
    flow, limits = Flow("test"), {"give_up_after": HOUR, "remember": HOUR}
    words = flow.read(REQUESTS).split(lambda request: request.who, id=by_key)
    letters = words.split(lambda word: list(word.value), id=lambda word: word.id)
    upper = letters.key_by("anywhere", lambda letter: letter.value).map(
        lambda p: p.holding(p.value.upper())
    )
    inner = letters.rejoin("letters", upper, **limits)
    words.rejoin(
        "words", inner.results.map(lambda r: r.opener.holding(r.value)), **limits
    ).results.to(RESULTS)
    sent = [
        Request(
            key=str(n),
            who=["".join(rng.choices("abcdef", k=rng.randrange(4))) for _ in range(n % 4)],
        )
        for n in range(20)
    ]
    sim = Simulation(flow, seed=seed)
    sim.send(REQUESTS, *sent[:10], CRASH, *sent[10:])
    sim.advance(3 * HOUR)
    assert sorted((result.key, result.value) for result in sim.take(RESULTS)) == sorted(
        (request.key, [list(word.upper()) for word in request.who]) for request in sent
    )
    assert sim.dead_letters() == []


def test_answers_must_be_told_apart_and_a_command_has_one_handler():
    with pytest.raises(FlowError, match="unrelated"):
        Command("c", Reply, ok=Taken, rejected=Taken, key=by_key)
    flow, _ = shop()
    with pytest.raises(FlowError, match="two handlers"):
        flow.table("other", Stock).handles(TAKE, remember=HOUR)(take)


def test_a_request_is_not_called_expired_while_another_with_its_id_still_waits():
    sim = Simulation(shop(waits=True)[0])
    sim.send(REPLIES, Reply(n=2))
    for expires in (SECOND, 600 * SECOND, 2 * SECOND):
        with pytest.raises(OutcomeUnknown):
            sim.call(TAKE, Reply(n=1), id="x", expires=expires)
    sim.advance(5 * SECOND)
    with pytest.raises(OutcomeUnknown):
        sim.outcome(TAKE, "x", key="k")
    sim.send(REPLIES, Reply(n=1))
    assert sim.outcome(TAKE, "x", key="k") == Taken(left=209)


def test_a_second_call_under_one_id_with_another_request_is_an_error():
    flow = Flow("test")
    flow.read(REPLIES).call(TAKE, id=lambda reply: "same", timeout=SECOND).drop()
    sim = Simulation(flow)
    sim.send(REPLIES, Reply(n=1), Reply(n=2))
    assert ["another request" in letter.error for letter in sim.dead_letters()] == [True]


def test_a_call_made_again_is_not_ended_by_the_first_ones_expiry():
    flow = Flow("test")
    answers = flow.read(REPLIES).call(TAKE, id=lambda reply: "x", timeout=SECOND)
    answers.map(lambda answer: Reply(n=answer.reply.left)).to(OUT)
    sim = Simulation(flow)
    for pause in (SECOND, 0 * SECOND):
        sim.send(REPLIES, Reply())
        sim.advance(pause)
    addresses = [
        dict(r.headers)["ingather-reply-to"].decode() for r in sim._untaken["take-commands"]
    ]
    for address, status in zip(addresses, ("expired", "accepted"), strict=True):
        reply = {"id": "x", "status": status, "body": {"left": 1}, "reply_to": address}
        sim.send_raw(TAKE.replies, json.dumps(reply).encode())
    assert sim.take(OUT) == [Reply(n=1)]
