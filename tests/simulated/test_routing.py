import random

import pytest

from ingather import Flow, Topic
from ingather.testing import CRASH, Simulation
from tests.simulated.kit import (
    HOUR,
    LATE,
    OUT,
    REPLIES,
    RESULTS,
    SECOND,
    SIGNALS,
    Reply,
    Request,
    aggregator,
    answers,
    by_key,
    numbers,
    replies,
    simulate,
)


def test_members_meet_whichever_partitions_they_came_on():
    sim = simulate(count=6, timeout=HOUR)
    for partition in range(3):
        sim.send(REPLIES, *replies(2 * partition, 2 * partition + 1), CRASH, partition=partition)
    assert answers(sim) == [([0, 1, 2, 3, 4, 5], "count")]


def test_a_forwarded_record_keeps_its_own_time_and_origin():
    sim = simulate(routed=False, timeout=10 * SECOND)
    sim.send(REPLIES, Reply(n=0))
    sim.stop()
    for seconds in (5, 10):
        sim.advance(seconds * SECOND)
        for partition in range(3):
            sim.send(REPLIES, Reply(n=seconds), partition=partition)
    sim.start()
    assert answers(sim) == [([0, 5, 5, 5], "timeout")]
    origins = {(letter.origin.topic, letter.origin.partition) for letter in sim.dead_letters()}
    assert origins == {("replies", partition) for partition in range(3)}


@pytest.mark.parametrize("seed", range(5))
def test_an_idle_deadline_is_right_however_a_backlog_is_interleaved(seed):
    rng, sim = random.Random(seed), simulate(idle=3 * SECOND)
    sim.send(REPLIES, Reply(n=0))
    sim.stop()
    for n in range(1, 21):
        sim.advance((2 if n < 20 else 3) * SECOND)
        sim.send(REPLIES, Reply(n=n), partition=rng.randrange(3))
    sim.start()
    [(members, reason)] = answers(sim)
    assert (sorted(members), reason) == (list(range(20)), "idle")
    assert [late.value["n"] for late in sim.take(LATE)] == [20]


@pytest.mark.parametrize("declared", ["crc32", "murmur2"])
def test_input_placed_as_its_topic_declares_needs_no_hop(declared):
    topic, flow = Topic("replies", Reply, key=by_key, partitioner=declared), Flow("test")
    flow.read(topic).dedup("seen", id=lambda reply: 1, remember=HOUR).to(OUT)
    sim = Simulation(flow)
    sim.send(topic, *(Reply(key=n) for n in range(50)))
    assert len(sim.take(OUT)) == 50
    assert not any(log for (name, _), log in sim._logs.items() if name.endswith("route"))


def test_a_flow_keeps_the_partitioner_that_it_began_with():
    def deduplicating(topic):
        flow = Flow("test")
        flow.read(topic).dedup("seen", id=lambda reply: 1, remember=HOUR).to(OUT)
        return flow

    sent, crc32 = (
        [Reply(key=n) for n in range(50)],
        Topic("replies", Reply, key=by_key, partitioner="crc32"),
    )
    sim = Simulation(deduplicating(REPLIES))
    sim.send(REPLIES, *sent)
    sim.start(deduplicating(crc32))
    sim.send(crc32, *sent)
    assert len(sim.take(OUT)) == 50


def test_key_by_makes_ids_flow_wide():
    flow = Flow("test")
    by_id = flow.read(REPLIES).key_by("by-id", lambda reply: reply.who)
    by_id.dedup("seen", id=lambda reply: reply.who, remember=HOUR).to(OUT)
    sim = Simulation(flow)
    sim.send(REPLIES, *(Reply(key=n, who=str(n % 5)) for n in range(100)), CRASH)
    assert sorted(reply.who for reply in sim.take(OUT)) == list("01234")


def test_a_later_stage_waits_for_what_an_earlier_deadline_makes():
    flow = Flow("test")
    firsts = (
        flow.read(REPLIES)
        .gather("first", remember=HOUR)
        .until(timeout=lambda r: r.n * SECOND)
        .first()
    )
    everyone = firsts.values.key_by("all", lambda reply: "all").gather("second", remember=HOUR)
    numbers(everyone.until(at=Simulation(aggregator(timeout=HOUR)).now + 20.5 * SECOND)).results.to(
        RESULTS
    )
    sim = Simulation(flow)
    sim.send(REPLIES, *(Reply(key=n, n=n) for n in range(1, 31)))
    sim.stop()
    sim.advance(HOUR / 2)
    sim.start()
    assert sorted(sim.take(RESULTS)[0].value) == list(range(1, 21))
    assert [letter.reason for letter in sim.dead_letters()] == ["late"] * 10


def test_a_failure_on_either_side_of_key_by_has_the_origin_and_sends_nothing_twice():
    flow = Flow("test")
    stream = flow.read(REPLIES)
    stream.key_by("hop", lambda reply: reply.who).map(lambda reply: Reply(n=1 / reply.n)).to(OUT)
    stream.map(lambda reply: 1 / (reply.n - 1)).drop()
    sim = Simulation(flow)
    sim.send(REPLIES, *replies(0, 1, 2))
    assert sim.take(OUT) == replies(0.5)
    letters = {letter.origin.offset: letter for letter in sim.dead_letters()}
    assert letters.keys() == {0, 1}
    assert REPLIES.decode(letters[0].value) == Reply(n=0)


def test_a_step_that_moves_to_another_stage_keeps_its_deadlines():
    def flow_with(hop):
        flow = Flow("test")
        stream = flow.read(REPLIES).key_by("hop", by_key) if hop else flow.read(REPLIES)
        numbers(stream.gather("group", remember=SECOND).until(timeout=SECOND)).results.to(RESULTS)
        return flow

    sim = Simulation(flow_with(False))
    for hop in (True, False):
        sim.send(REPLIES, Reply(n=1))
        sim.start(flow_with(hop))
        sim.advance(5 * SECOND)
        assert answers(sim) == [([1], "timeout")]


def timed_history(rng):
    for n in range(60):
        topic = SIGNALS if rng.random() < 0.1 else REPLIES
        value = (
            Request(key=rng.choice("ab")) if topic is SIGNALS else Reply(key=rng.choice("ab"), n=n)
        )
        yield rng.choice([1, 2, 5, 40]) * SECOND, topic, value, rng.randrange(3)


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("hop", [False, True])
@pytest.mark.parametrize("limit", ["timeout", "idle", "signal", "signal_all"])
def test_a_backlog_on_any_partitions_gives_what_live_input_gives(limit, hop, seed):
    def run(live):
        flow = Flow("test")
        members = (
            flow.read(REPLIES).key_by("hop", lambda reply: reply.key) if hop else flow.read(REPLIES)
        )
        until = {limit: 10 * SECOND}
        if limit.startswith("signal"):
            until = {limit: flow.read(SIGNALS), "timeout": 100 * SECOND}
        gathered = numbers(members.gather("group", remember=4 * SECOND).until(**until))
        gathered.results.to(RESULTS)
        gathered.late.to(LATE)
        gathered.incomplete.drop()
        sim = Simulation(flow, seed=seed)
        if not live:
            sim.stop()
        for pause, topic, value, partition in timed_history(random.Random(seed)):
            sim.send(topic, value, partition=partition)
            sim.advance(pause)
        sim.start()
        sim.advance(HOUR)
        return sorted(answers(sim)), sorted(late.value["n"] for late in sim.take(LATE))

    assert run(live=False) == run(live=True)


def test_records_that_wait_keep_their_partitions_order_whatever_their_timestamps():
    sim, rng = simulate(count=600, timeout=HOUR), random.Random(1)
    sim.stop()
    sim.advance(HOUR / 4)
    for n in range(600):
        sim.send(REPLIES, Reply(n=n), at=sim.now - rng.randrange(600) * SECOND, partition=0)
    sim.start()
    assert answers(sim) == [(list(range(600)), "count")]


def test_a_timestamp_in_the_future_moves_no_other_record_to_a_later_group():
    flow = Flow("test")
    fresh = flow.read(REPLIES).dedup("seen", id=lambda reply: int(reply.n), remember=HOUR)
    group = fresh.key_by("by-who", lambda reply: reply.who).gather("group", remember=SECOND)
    group.until(timeout=10 * SECOND).fold([], lambda ns, reply: [*ns, reply.n]).results.to(RESULTS)
    sim = Simulation(flow)
    sim.stop()
    sim.send(REPLIES, Reply(key="a", who="other", n=0), at=sim.now + 24 * HOUR)
    for n, (key, pause) in enumerate([("b", 1), ("a", 1), ("b", 60)], 1):
        sim.advance(pause * SECOND)
        sim.send(REPLIES, Reply(key=key, who="x", n=n))
    sim.advance(60 * SECOND)
    sim.start()
    assert [result.value for result in sim.take(RESULTS) if result.key == "x"] == [[1, 2], [3]]
