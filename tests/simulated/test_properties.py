"""Random input against a plain model, whatever the batch cuts, crashes and outages."""

import random

import pytest

from ingather import Flow
from ingather.testing import CRASH, Simulation
from tests.simulated.kit import INCOMPLETE, LATE, REPLIES, RESULTS, SECOND, Reply


def model(events, *, count, limit, seconds, remember, window):
    """Each key's outcomes in order, and its late members, from (second, reply) pairs."""
    outcomes, late = {}, {}
    for key in {reply.key for _, reply in events}:
        seen, members, deadline, forgotten = {}, [], None, 0
        outcomes[key], late[key] = [], []
        for now, reply in [*(event for event in events if event[1].key == key), (10**6, None)]:
            if members and now >= deadline:
                outcomes[key].append((members, limit))
                members, forgotten = [], deadline + remember
            if reply is None or seen.get(reply.who, 0) > now:
                continue
            if now < forgotten:
                late[key].append(reply.n)
            elif reply.n < 0:
                continue  # it fails, and so is not remembered
            else:
                deadline = now + seconds if not members or limit == "idle" else deadline
                members = [*members, reply.n]
                if len(members) == count:
                    outcomes[key].append((members, "count"))
                    members, forgotten = [], now + remember
            seen[reply.who] = now + window
    return outcomes, late


def add(total, reply):
    total.append(reply.n)
    assert reply.n >= 0
    return total


@pytest.mark.parametrize("seed", range(40))
def test_the_engine_agrees_with_the_model(seed):
    rng = random.Random(seed)
    count, limit = rng.choice([2, 5, 60]), rng.choice(["timeout", "idle", "give_up_after"])
    seconds, remember, window = (rng.randrange(1, 30) for _ in range(3))
    flow = Flow("random")
    gathered = (
        flow.read(REPLIES)
        .dedup("seen", id=lambda reply: reply.who, remember=window * SECOND)
        .gather("group", remember=remember * SECOND)
        .until(count=count, **{limit: seconds * SECOND})
        .fold([], add)
    )
    gathered.results.to(RESULTS)
    gathered.incomplete.to(INCOMPLETE)
    gathered.late.to(LATE)

    events, now = [], 0
    with Simulation(flow, partitions=rng.randrange(1, 4), seed=seed) as sim:
        for _ in range(40):
            batch = [
                Reply(
                    key=rng.choice("aaaabc"),
                    who=f"{rng.randrange(80):030}",
                    n=rng.randrange(-2, 20),
                )
                for _ in range(rng.randrange(25))
            ]
            events += [(now, reply) for reply in batch]
            if rng.random() < 0.1:
                batch.insert(rng.randrange(len(batch) + 1), CRASH)
            sim.send(REPLIES, *batch)
            if rng.random() < 0.2:
                rng.choice([sim.stop, sim.start])()
            pause = rng.choice([0, 1, 1, 3, 20])
            sim.advance(pause * SECOND)
            now += pause
        sim.start()
        sim.advance(100 * SECOND)
        results, incomplete, late = map(sim.take, (RESULTS, INCOMPLETE, LATE))

    outcomes, lates = model(
        events, count=count, limit=limit, seconds=seconds, remember=remember, window=window
    )
    assert results or incomplete
    for key, expected in outcomes.items():
        given_up = [outcome for outcome in expected if outcome[1] == "give_up_after"]
        assert [(r.value, r.reason) for r in results if r.key == key] == [
            outcome for outcome in expected if outcome not in given_up
        ]
        assert [
            ([m.n for m in i.members], i.reason) for i in incomplete if i.key == key
        ] == given_up
        assert [item.value["n"] for item in late if item.key == key] == lates[key]
