from datetime import UTC, datetime

import pytest

from ingather.testing import CRASH
from tests.simulated.kit import (
    HOUR,
    INCOMPLETE,
    LATE,
    MS,
    REPLIES,
    REQUESTS,
    RESULTS,
    SECOND,
    SIGNALS,
    Reply,
    Request,
    answers,
    replies,
    simulate,
)

BY_SENDER = {"distinct": lambda reply: reply.who}


def test_a_count_closes_the_group_and_a_straggler_is_late():
    sim = simulate(count=2, give_up_after=HOUR)
    sim.send(REPLIES, *replies(1, 2, 3))
    assert answers(sim) == [([1, 2], "count")]
    assert [(late.value["n"], late.reason) for late in sim.take(LATE)] == [(3, "closed")]


def test_a_count_can_come_from_the_first_member():
    sim = simulate(count=lambda reply: int(reply.n), give_up_after=HOUR)
    sim.send(REPLIES, *replies(3, 1, 1))
    assert answers(sim) == [([3, 1, 1], "count")]


def test_giving_up_keeps_every_member_and_names_who_is_missing():
    lowest = lambda until: until.lowest(lambda reply: reply.n)  # noqa: E731
    sim = simulate(lowest, gather=BY_SENDER, expect=["a", "b", "c", "d"], give_up_after=SECOND)
    sent = [Reply(who="c", n=2), Reply(who="a", n=1)]
    sim.send(REPLIES, *sent, Reply(who="a", n=0), Reply(who="stranger"))
    sim.advance(SECOND)
    [outcome] = sim.take(INCOMPLETE)
    assert (outcome.members, outcome.missing, outcome.reason) == (sent, ["b", "d"], "give_up_after")
    assert [late.reason for late in sim.take(LATE)] == ["unexpected"]
    assert sim.counts["group: duplicates"] == 1
    assert answers(sim) == []


def test_a_stranger_starts_no_group():
    sim = simulate(gather=BY_SENDER, expect=["a"], give_up_after=SECOND)
    sim.send(REPLIES, Reply(who="stranger"))
    assert sim.state("group", "k") is None


def test_a_timeout_fires_in_silence_with_what_came():
    sim = simulate(count=3, timeout=3 * SECOND)
    sim.send(REPLIES, *replies(7))
    sim.advance(3 * SECOND - MS)
    assert answers(sim) == []
    sim.advance(MS)
    assert answers(sim) == [([7], "timeout")]


@pytest.mark.parametrize(("limit", "members"), [("timeout", 6), ("idle", 10)])
def test_members_move_an_idle_deadline_but_not_a_timeout(limit, members):
    sim = simulate(**{limit: 3 * SECOND})
    for n in range(10):
        sim.send(REPLIES, Reply(n=n))
        sim.advance(SECOND / 2)
    sim.advance(3 * SECOND)
    assert answers(sim) == [(list(range(members)), limit)]


def test_a_duplicate_neither_counts_nor_moves_an_idle_deadline():
    sim = simulate(gather=BY_SENDER, count=2, idle=3 * SECOND)
    sim.send(REPLIES, Reply(n=1))
    sim.advance(2 * SECOND)
    sim.send(REPLIES, Reply(n=2))
    sim.advance(SECOND)
    assert answers(sim) == [([1], "idle")]


def test_an_absolute_deadline():
    end = datetime(2030, 1, 1, 0, 5, tzinfo=UTC)
    sim = simulate(opened=True, at=lambda request: end)
    sim.send(REQUESTS, Request())
    sim.send(REPLIES, *replies(1))
    sim.advance(end - sim.now - MS)
    assert answers(sim) == []
    sim.advance(MS)
    assert answers(sim) == [([1], "at")]


def test_a_good_enough_answer_overrides_the_timeout():
    sim = simulate(opened=True, timeout=HOUR, match=lambda reply, request: reply.n > request.count)
    sim.send(REQUESTS, Request(count=5))
    sim.send(REPLIES, *replies(1, 9, 2))
    [result] = sim.take(RESULTS)
    assert (result.value, result.reason, result.count) == ([1, 9], "match", 2)
    assert result.opener["count"] == 5


def test_give_up_if_wins_over_the_count():
    sim = simulate(count=2, timeout=HOUR, give_up_if=lambda reply: reply.n < 0)
    sim.send(REPLIES, *replies(1, -1))
    [outcome] = sim.take(INCOMPLETE)
    assert (outcome.members, outcome.reason) == (replies(1, -1), "give_up_if")


def test_a_request_that_nobody_answers_and_one_that_expects_nothing():
    sim = simulate(opened=True, count=lambda request: request.count, timeout=SECOND)
    sim.send(REQUESTS, Request(key="none", count=0), Request(key="silent", count=2))
    assert answers(sim) == [([], "count")]
    sim.advance(HOUR)
    assert [(i.key, i.members, i.reason) for i in sim.take(INCOMPLETE)] == [
        ("silent", [], "timeout")
    ]


def test_the_best_of_nothing_is_incomplete():
    sim = simulate(
        lambda u: u.first(), opened=True, gather=BY_SENDER, expect=lambda r: r.who, timeout=HOUR
    )
    sim.send(REQUESTS, Request(who=[]))
    assert [(i.members, i.reason) for i in sim.take(INCOMPLETE)] == [([], "expect")]


def test_members_that_overtake_their_opener_are_held():
    sim = simulate(opened=True, count=lambda request: request.count, give_up_after=SECOND)
    sim.send(REPLIES, *replies(1, 2, 3))
    sim.advance(10 * SECOND)
    assert sim.state("group", "k")["held"] == 3
    sim.crash()
    sim.send(REQUESTS, Request(count=2))
    assert answers(sim) == [([1, 2], "count")]
    assert [late.value["n"] for late in sim.take(LATE)] == [3]


def test_holding_is_bounded_in_count_and_time():
    sim = simulate(opened=True, gather={"hold_for": SECOND, "max_members": 2}, timeout=HOUR)
    sim.send(REPLIES, *replies(1, 2, 3))
    assert ["max_members" in letter.error for letter in sim.dead_letters()] == [True]
    sim.advance(SECOND)
    assert [(i.members, i.reason) for i in sim.take(INCOMPLETE)] == [
        (replies(1, 2), "never_opened")
    ]


def test_a_signal_closes_only_its_group():
    sim = simulate(signal=True, give_up_after=HOUR)
    sim.send(REPLIES, *replies(1, 2), *replies(3, key="other"))
    sim.send(SIGNALS, Request())
    assert answers(sim) == [([1, 2], "signal")]
    assert sim.state("group", "other")["status"] == "open"


def test_a_signal_before_any_member_is_not_lost():
    sim = simulate(signal=True, give_up_after=HOUR)
    sim.send(SIGNALS, Request())
    sim.send(REPLIES, *replies(1))
    assert [(i.members, i.reason) for i in sim.take(INCOMPLETE)] == [([], "signal")]
    assert len(sim.take(LATE)) == 1


def test_a_signal_before_the_opener_is_not_lost():
    sim = simulate(opened=True, signal=True, give_up_after=HOUR)
    for topic, value in [(REPLIES, Reply(n=1)), (SIGNALS, Request()), (REPLIES, Reply(n=2))]:
        sim.send(topic, value)
        sim.advance(SECOND)
    sim.send(REQUESTS, Request())
    assert answers(sim) == [([1], "signal")]
    assert [late.value["n"] for late in sim.take(LATE)] == [2]


def test_one_signal_closes_the_groups_of_every_partition():
    sim = simulate(signal_all=True, give_up_after=HOUR)
    sim.send(REPLIES, *(Reply(key=key) for key in range(1000)))
    sim.send(SIGNALS, Request(), CRASH)
    assert sorted(int(result.key) for result in sim.take(RESULTS)) == list(range(1000))
    sim.send(REPLIES, Reply(key="afterwards"))
    sim.advance(SECOND)
    assert answers(sim) == []


@pytest.mark.parametrize("kind", ["signal", "signal_all"])
def test_in_a_backlog_a_signal_splits_members_by_their_own_time(kind):
    sim = simulate(**{kind: True}, give_up_after=HOUR)
    sim.stop()
    sim.send(REPLIES, Reply(n=1))
    sim.advance(SECOND)
    sim.send(SIGNALS, Request())
    sim.send(REPLIES, Reply(n=2))
    sim.advance(MS)
    sim.send(REPLIES, Reply(n=3))
    sim.start()
    assert answers(sim) == [([1, 2], kind)]
    assert [late.value["n"] for late in sim.take(LATE)] == [3]


@pytest.mark.parametrize(
    "until",
    [
        {"count": 1, "give_up_after": HOUR},
        {"give_up_after": SECOND},
        {"timeout": SECOND},
        {"idle": SECOND},
        {"at": datetime(2030, 1, 1, 0, 0, 1, tzinfo=UTC)},
        {"match": lambda reply: True, "timeout": HOUR},
        {"give_up_if": lambda reply: True, "timeout": HOUR},
        {"signal": True, "timeout": HOUR},
        {"signal_all": True, "timeout": HOUR},
    ],
    ids=lambda until: next(iter(until)),
)
def test_a_closed_group_is_remembered_through_a_restart_and_then_forgotten(until):
    sim = simulate(opened=True, **until)
    sim.send(REQUESTS, Request())
    sim.send(REPLIES, Reply())
    sim.send(SIGNALS, Request())
    sim.advance(SECOND)
    assert len(sim.take(RESULTS) + sim.take(INCOMPLETE)) == 1
    sim.crash()
    sim.send(REPLIES, Reply())
    sim.send(REQUESTS, Request())
    sim.advance(HOUR / 2)
    assert sim.take(RESULTS) + sim.take(INCOMPLETE) == []
    assert [late.reason for late in sim.take(LATE)] == ["closed", "closed"]
    sim.advance(HOUR / 2)
    assert sim.state("group", "k") is None


def test_an_opener_for_an_open_group_is_late():
    sim = simulate(opened=True, timeout=HOUR)
    sim.send(REQUESTS, Request(), Request())
    assert [late.reason for late in sim.take(LATE)] == ["already_open"]


def test_a_deadline_waits_for_the_backlog():
    sim = simulate(opened=True, count=1, give_up_after=10 * SECOND)
    sim.send(REQUESTS, Request(key="in time"), Request(key="too late"))
    sim.stop()
    sim.advance(5 * SECOND)
    sim.send(REPLIES, Reply(key="in time"))
    sim.advance(15 * SECOND)
    sim.send(REPLIES, Reply(key="too late"))
    sim.start()
    assert [result.key for result in sim.take(RESULTS)] == ["in time"]
    assert [outcome.key for outcome in sim.take(INCOMPLETE)] == ["too late"]
    assert [late.key for late in sim.take(LATE)] == ["too late"]


def test_an_opened_group_counts_its_time_from_when_it_is_handled():
    sim = simulate(opened=True, count=1, give_up_after=10 * SECOND)
    sim.stop()
    sim.send(REQUESTS, Request())
    sim.advance(HOUR / 2)
    sim.start()
    sim.advance(9 * SECOND)
    sim.send(REPLIES, Reply(n=1))
    assert answers(sim) == [([1], "count")]


def test_a_wrong_timestamp_harms_no_other_record():
    sim = simulate(timeout=10 * SECOND)
    sim.send(REPLIES, Reply(n=1))
    sim.send(REPLIES, Reply(n=2), at=sim.now + 1000 * HOUR)
    sim.send(REPLIES, Reply(key="old", n=3), at=sim.now - 1000 * HOUR)
    sim.advance(9 * SECOND)
    assert answers(sim) == []
    sim.advance(SECOND)
    assert sorted(answers(sim)) == [([1, 2], "timeout"), ([3], "timeout")]


def test_a_first_member_after_the_absolute_deadline_is_late():
    sim = simulate(at=datetime(2029, 1, 1, tzinfo=UTC))
    sim.send(REPLIES, Reply())
    assert (answers(sim), len(sim.take(LATE))) == ([], 1)
