import json
import random

import pytest

from ingather import Flow, Gap, Topic
from ingather.testing import CRASH, Simulation
from tests.simulated.kit import HOUR, MS, OUT, REPLIES, SECOND, Reply, by_key, replies

GAPS = Topic("gaps", Gap, key=by_key)
OTHERS = [Topic(name, Reply, key=by_key) for name in ("second", "third")]


def resequencing(*, fails=(), report=True, **options):
    def check(reply):
        assert reply.n not in fails
        return reply

    flow = Flow("test")
    options = {"gap_timeout": SECOND, "remember": HOUR, "number": lambda r: int(r.n), **options}
    ordered = flow.read(REPLIES | OTHERS[0] | OTHERS[1]).resequence("order", **options)
    ordered.map(check).to(OUT)
    if report:
        ordered.gaps.to(GAPS)
    return flow


def out(sim, *ns):
    sim.send(REPLIES, *replies(*ns))
    return [reply.n for reply in sim.take(OUT)]


def gaps(sim):
    return [(gap.first, gap.last, gap.status) for gap in sim.take(GAPS)]


def test_events_come_out_as_soon_as_their_turn_comes():
    sim = Simulation(resequencing())
    assert [out(sim, n) for n in (3, 1, 2, 5, 6, 4)] == [[], [1], [2, 3], [], [], [4, 5, 6]]
    sim.advance(HOUR)
    assert (gaps(sim), sim.state("order", "k")) == ([], None)


def test_a_gap_is_reported_once_and_the_key_keeps_waiting():
    sim = Simulation(resequencing())
    assert out(sim, 1, 2, 4, 5) == [1, 2]
    sim.advance(SECOND - MS)
    assert gaps(sim) == []
    sim.crash()
    sim.advance(10 * SECOND)
    assert out(sim, 5) == []
    sim.advance(10 * SECOND)
    assert gaps(sim) == [(3, 3, "waiting")]
    assert out(sim, 3) == [3, 4, 5]
    sim.send(REPLIES, Reply(n=4, who="another body"))
    assert (sim.take(OUT), sim.counts) == ([], {"order: repeats": 2})


def test_skipping_is_opt_in_and_a_skipped_event_is_not_called_a_repeat():
    sim = Simulation(resequencing(on_gap="skip"))
    assert out(sim, 1, 4, 7) == [1]
    sim.advance(2 * SECOND)
    assert (out(sim, 2, 4), gaps(sim)) == ([4, 7], [(2, 3, "skipped"), (5, 6, "skipped")])
    assert [(letter.reason, letter.error) for letter in sim.dead_letters()] == [("late", "skipped")]


@pytest.mark.parametrize("waiting", [2, 500])
def test_a_buffer_that_outlives_its_key_goes_to_the_dead_letters(waiting):
    sim = Simulation(resequencing(report=False))
    out(sim, *reversed(range(3, 3 + waiting)))
    sim.advance(HOUR)
    first, second, *rest = sim.dead_letters()
    assert [(letter.reason, letter.error) for letter in (first, second)] == [
        ("gap", "waiting"),
        ("gap", "abandoned"),
    ]
    assert [json.loads(letter.value)["n"] for letter in rest] == list(range(3, 3 + waiting))
    assert sim.state("order", "k") is None


def test_a_full_buffer_still_admits_the_missing_number():
    sim = Simulation(resequencing(max_buffer=3))
    assert out(sim, 2, 3, 4, 5) == []
    assert ["buffer is full" in letter.error for letter in sim.dead_letters()] == [True]
    assert out(sim, 1) == [1, 2, 3, 4]


@pytest.mark.parametrize("order", [(1, 2, 3), (3, 2, 1)])
def test_an_event_that_fails_holds_its_key_until_it_is_sent_again(order):
    sim = Simulation(resequencing(fails=[2]))
    assert out(sim, *order) == [1]
    assert [json.loads(letter.value)["n"] for letter in sim.dead_letters()] == [2]
    sim.advance(SECOND)
    assert gaps(sim) == [(2, 2, "waiting")]
    sim.start(resequencing())
    assert out(sim, 2) == [2, 3]


@pytest.mark.parametrize(
    ("first", "sent", "delivered", "refused"),
    [(0, (1, 0), [0, 1], 0), (1, (0, 1), [1], 1), (None, (7, 9, 8, 6), [7, 8, 9], 1)],
)
def test_where_numbers_start(first, sent, delivered, refused):
    sim = Simulation(resequencing(first=first))
    assert (out(sim, *sent), len(sim.dead_letters())) == (delivered, refused)


def test_a_number_that_is_not_an_int_is_refused():
    sim = Simulation(resequencing(number=lambda reply: "1"))
    assert out(sim, 1) == []
    assert "must be an int" in sim.dead_letters()[0].error


@pytest.mark.parametrize("seed", range(4))
def test_long_shuffled_histories_come_out_whole_and_in_order(seed):
    rng = random.Random(seed)
    events = [Reply(key=key, n=n) for key in "abc" for n in range(1, 2001)]
    events += rng.sample(events, 600)
    rng.shuffle(events)
    events.sort(key=lambda event: event.n % 3 == 1)  # one topic is late
    sim = Simulation(resequencing(), seed=seed)
    for start in range(0, len(events), 200):
        for index, topic in enumerate([REPLIES, *OTHERS]):
            part = [event for event in events[start : start + 200] if event.n % 3 == index]
            sim.send(topic, *part, *[CRASH] * (rng.random() < 0.1), partition=rng.randrange(3))
    delivered = sim.take(OUT)
    for key in "abc":
        assert [event.n for event in delivered if event.key == key] == list(range(1, 2001))


def test_numbered_events_count_up_for_each_key_and_never_start_again():
    flow = Flow("test")
    flow.read(REPLIES).numbered("n", lambda reply, n: Reply(key=reply.key, n=n / reply.n)).to(OUT)
    sim = Simulation(flow)
    sim.send(REPLIES, *replies(1, 0, 1), CRASH, *replies(1, key="other"))  # 0 fails, and takes none
    sim.advance(100_000 * HOUR)
    sim.send(REPLIES, *replies(1))
    assert sorted((r.key, r.n) for r in sim.take(OUT)) == [
        ("k", 1),
        ("k", 2),
        ("k", 3),
        ("other", 1),
    ]


def test_skipping_keeps_up_with_a_stream_that_keeps_losing_events():
    sim, sent = Simulation(resequencing(on_gap="skip", gap_timeout=60 * SECOND)), []
    for n in (n for n in range(1, 300) if n % 10):
        sim.send(REPLIES, Reply(n=n))
        sim.advance(SECOND)
        sent.append(n)
    sim.advance(60 * SECOND)
    assert out(sim) == sent


def test_a_later_gap_gets_its_own_full_timeout():
    sim = Simulation(resequencing())
    out(sim, 2)
    sim.advance(SECOND / 2)
    out(sim, 4, 1)
    sim.advance(SECOND - MS)
    assert gaps(sim) == []
    sim.advance(MS)
    assert gaps(sim) == [(3, 3, "waiting")]
