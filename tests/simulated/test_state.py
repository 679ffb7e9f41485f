"""Dedup, what state costs, and flows that change."""

from typing import Annotated

import pytest
from pydantic import BaseModel

from ingather import Flow, Halt, Header, Topic
from ingather.testing import CRASH, Simulation
from tests.simulated.kit import (
    HOUR,
    MS,
    OUT,
    REPLIES,
    RESULTS,
    SECOND,
    Reply,
    aggregator,
    answers,
    by_key,
    replies,
    simulate,
)


def deduplicating(*names, remember=HOUR, retire=None):
    flow = Flow("test")
    stream = flow.read(REPLIES)
    for name in names:
        stream = stream.dedup(name, id=lambda reply: (reply.who, int(reply.n)), remember=remember)
    stream.to(OUT)
    if retire:
        flow.retire(retire)
    return flow


def stored(sim):
    return {k: v for task in sim._tasks for k, v in task.changelog.items() if v and k[:1] in b"RS"}


@pytest.mark.parametrize("ids", [3, 500])
def test_an_id_is_remembered_for_its_window_from_when_it_was_first_seen(ids):
    sim, sent = Simulation(deduplicating("seen")), replies(*range(ids))
    sim.send(REPLIES, *sent, CRASH, *sent)
    assert sim.take(OUT) == sent
    sim.advance(HOUR - MS)
    sim.send(REPLIES, *sent)
    assert sim.take(OUT) == []
    sim.advance(MS)
    sim.send(REPLIES, *sent, *sent)
    assert sim.take(OUT) == sent
    assert sim.counts == {"seen: duplicates": 3 * ids}


def test_ids_are_scoped_to_their_routing_key():
    sim = Simulation(deduplicating("seen"), partitions=1)
    sim.send(REPLIES, Reply(key="a"), Reply(key="b"))
    assert len(sim.take(OUT)) == 2


def test_a_sweep_spares_an_id_that_was_seen_anew():
    sim, sent = Simulation(deduplicating("seen")), replies(*range(200))
    sim.send(REPLIES, *sent)
    sim.stop()
    sim.advance(HOUR)
    sim.send(REPLIES, *sent)
    sim.start()
    sim.send(REPLIES, *sent)
    assert len(sim.take(OUT)) == 400


def test_with_a_short_window_state_levels_off_and_then_is_gone():
    sim, sizes = Simulation(deduplicating("seen", remember=3 * SECOND)), []
    for second in range(12):
        ids = range(second * 1000, (second + 1) * 1000)
        sim.send(REPLIES, *(Reply(key="hot" if n % 2 else n, n=n) for n in ids))
        sim.advance(SECOND)
        sizes.append(len(stored(sim)))
    assert max(sizes) < 1.2 * sizes[2]
    sim.advance(HOUR)
    assert [[k for k, v in task.changelog.items() if v] for task in sim._tasks] == [[b"C"]] * 3


def test_a_large_group_costs_changelog_bytes_in_proportion():
    sim = simulate(lambda u: u.collect(), gather={"distinct": lambda r: int(r.n)}, timeout=HOUR)
    written = 0
    for n in range(3000):
        before = stored(sim)
        sim.send(REPLIES, Reply(n=n, who="x" * 1000))
        written += sum(len(v) for k, v in stored(sim).items() if before.get(k) is not v)
    assert written < 3000 * 10_000
    sim.advance(3 * HOUR)
    assert stored(sim) == {}


def test_a_large_reorder_buffer_costs_changelog_bytes_in_proportion():
    flow = Flow("test")
    flow.read(REPLIES).resequence(
        "order", number=lambda reply: int(reply.n), gap_timeout=HOUR, remember=2 * HOUR
    ).to(OUT)
    sim, written = Simulation(flow, partitions=1), 0
    sent = [Reply(n=n, who="x" * 1000) for n in range(1, 3002)]
    for reply in sent[1:]:
        sim._tasks[0].changelog, before = {}, sim._tasks[0].changelog
        sim.send(REPLIES, reply)
        written += sum(map(len, stored(sim).values()))
        before |= sim._tasks[0].changelog
        sim._tasks[0].changelog = before
    assert 3000 * 1000 < written < 3000 * 10_000
    sim.crash()
    sim.send(REPLIES, sent[0])
    assert sim.take(OUT) == sent


def test_a_group_that_cannot_give_up_stores_one_value():
    sim = simulate(lambda until: until.lowest(lambda reply: reply.n), timeout=HOUR)
    sim.send(REPLIES, *replies(*range(2000)))
    assert sum(map(len, stored(sim).values())) < 200


def test_a_flow_can_gain_a_step():
    sim = Simulation(deduplicating("old"))
    sim.send(REPLIES, *replies(1))
    sim.start(deduplicating("new", "old"))
    sim.send(REPLIES, *replies(1, 2, 2))
    assert sim.take(OUT) == replies(1, 2)
    assert sim.counts == {"old: duplicates": 1, "new: duplicates": 1}


def test_a_step_that_is_gone_must_be_retired():
    sim = Simulation(deduplicating("old"))
    sim.send(REPLIES, *replies(*range(200)))
    with pytest.raises(Halt, match=r"flow.retire\('old'\)"):
        sim.start(deduplicating("new"))
    sim.start(deduplicating("new", retire="old"))
    sim.advance(HOUR)
    assert stored(sim) == {}
    sim.start(deduplicating("new", "old"))
    sim.send(REPLIES, *replies(1))
    assert len(sim.take(OUT)) == 201


def test_a_step_of_another_kind_refuses_the_old_state():
    sim = simulate(timeout=HOUR)
    with pytest.raises(Halt, match=r"\(gather, fold\), and is now \(gather, collect\)"):
        sim.start(aggregator(lambda until: until.collect(), timeout=HOUR))


def test_open_groups_keep_their_limits_when_the_code_changes():
    sim = simulate(timeout=SECOND)
    sim.send(REPLIES, *replies(1))
    sim.start(aggregator(timeout=HOUR))
    sim.advance(SECOND)
    assert answers(sim) == [([1], "timeout")]


def test_a_model_that_rejects_stored_members_is_a_stop_and_loses_nothing():
    class Stricter(Reply):
        added: int

    def collecting(model):
        flow = Flow("test")
        stream = flow.read(Topic("replies", model, key=by_key))
        stream.gather("g", remember=HOUR).until(timeout=SECOND).collect().results.to(RESULTS)
        return flow

    sim = Simulation(collecting(Reply))
    sim.send(REPLIES, Reply())
    sim.start(collecting(Stricter))
    with pytest.raises(Halt, match="Give new fields a default"):
        sim.advance(SECOND)
    sim.start(collecting(Reply))
    assert len(sim.take(RESULTS)) == 1


def test_keys_and_ids_can_come_from_headers():
    class Event(BaseModel):
        id: Annotated[int, Header("ce_id")]
        order: Annotated[str, Header("correlation")]
        trace: Annotated[str | None, Header("trace")] = None
        item: str

    events, out = (Topic(name, Event, key=lambda event: event.order) for name in ("in", "out"))
    flow = Flow("test")
    fresh = flow.read(events).dedup("seen", id=lambda event: event.id, remember=HOUR)
    order = fresh.gather("order", remember=HOUR).until(count=2, timeout=HOUR).collect()
    order.values.split(lambda items: items).to(out)
    sim = Simulation(flow)
    for id in (b"1", b"1", b"2"):
        sim.send_raw(
            events, b'{"item":"x"}', key=b"o", headers=[("ce_id", id), ("correlation", b"o")]
        )
        sim.crash()
    written = sim.take(out)
    assert written == [Event(id=id, order="o", item="x") for id in (1, 2)]
    assert out.encode(written[0])[2:4] == (
        b'{"item":"x"}',
        [("ce_id", b"1"), ("correlation", b"o")],
    )
