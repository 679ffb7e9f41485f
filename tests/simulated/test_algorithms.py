from collections import Counter
from decimal import Decimal

import pytest

from ingather import Flow
from ingather.testing import CRASH, Simulation
from tests.simulated.kit import (
    HOUR,
    INCOMPLETE,
    OUT,
    REPLIES,
    REQUESTS,
    RESULTS,
    SECOND,
    Reply,
    Request,
    answers,
    replies,
    simulate,
)


@pytest.mark.parametrize(("best", "winner"), [("lowest", "b"), ("highest", "a")])
def test_a_tie_keeps_the_first_even_across_a_crash(best, winner):
    sim = simulate(lambda u: getattr(u, best)(lambda r: Decimal(r.n)), count=4, timeout=HOUR)
    sim.send(REPLIES, Reply(who="a", n=2), Reply(who="b", n=1))
    sim.send(REPLIES, Reply(who="c", n=2), CRASH, Reply(who="d", n=1))
    assert [result.value["who"] for result in sim.take(RESULTS)] == [winner]


def test_a_score_that_cannot_be_ranked_fails_its_member():
    sim = simulate(lambda until: until.lowest(lambda reply: reply.n), count=2, timeout=HOUR)
    sim.send_raw(REPLIES, b'{"n": NaN}', key=b"k")
    sim.send(REPLIES, *replies(2, 1))
    assert [result.value["n"] for result in sim.take(RESULTS)] == [1]
    assert ["cannot rank" in letter.error for letter in sim.dead_letters()] == [True]


def test_first_best():
    sim = simulate(lambda until: until.first(), count=1, give_up_after=HOUR)
    sim.send(REPLIES, *replies(5, 1))
    assert [result.value["n"] for result in sim.take(RESULTS)] == [5]


def test_each_group_folds_its_own_copy_of_a_mutable_total():
    def tally(total, reply):
        total[reply.who] += 1
        return total

    sim = simulate(lambda until: until.fold(Counter(), tally), count=300, timeout=HOUR)
    for n in range(300):
        sim.send(REPLIES, Reply(key="x", who=f"x{n % 100}"), Reply(key="y", who="y"))
        if n % 70 == 0:
            sim.crash()
    totals = {result.key: result.value for result in sim.take(RESULTS)}
    assert totals == {"x": {f"x{n}": 3 for n in range(100)}, "y": {"y": 300}}


def test_a_fold_that_forgets_to_return_fails_loudly():
    sim = simulate(lambda until: until.fold([], list.append), count=1, timeout=HOUR)
    sim.send(REPLIES, Reply())
    assert "must return the new total" in sim.dead_letters()[0].error


def test_collect_keeps_order_across_pages_and_crashes():
    sim = simulate(lambda until: until.collect(), count=500, give_up_after=HOUR)
    sim.send(REPLIES, *replies(*range(250)))
    sim.send(REPLIES, *replies(*range(250, 400)), CRASH, *replies(*range(400, 500)))
    assert [member["n"] for member in sim.take(RESULTS)[0].value] == list(range(500))


class Budget:
    """Takes members until they add up to a limit."""

    def __init__(self, request=None):
        self.left = request.count if request else 10
        self.taken = []

    def add(self, reply):
        self.taken.append(reply.n)
        self.left -= reply.n
        if reply.n < 0:
            raise ValueError("negative")

    def is_complete(self):
        return self.left <= 0

    def result(self):
        return self.taken


def test_a_users_class_decides_and_is_rebuilt_after_a_crash_or_its_own_error():
    flow = Flow("own")
    budget = flow.read(REPLIES).gather("budget", remember=HOUR).using(Budget)
    budget.results.to(RESULTS)
    budget.incomplete.to(INCOMPLETE)
    sim = Simulation(flow)
    sim.send(REPLIES, *replies(4), *replies(1, key="slow"))
    sim.crash()
    sim.send(REPLIES, *replies(5, -100, 1))
    assert answers(sim) == [([4, 5, 1], "is_complete")]
    sim.advance(HOUR)
    assert [outcome.members for outcome in sim.take(INCOMPLETE)] == [replies(1, key="slow")]


def test_a_users_class_can_be_made_from_the_opener():
    sim = simulate(lambda u: u.using(lambda request: Budget(request)), opened=True, timeout=SECOND)
    sim.send(REQUESTS, Request(count=3))
    sim.send(REPLIES, *replies(1, 2))
    assert answers(sim) == [([1, 2], "is_complete")]


def test_mapped_values_come_back_exactly_and_aggregators_chain():
    seen = []
    flow = Flow("chain")
    pairs = (
        flow.read(REPLIES)
        .map(lambda reply: (Decimal(reply.n), {reply.who}))
        .gather("inner", remember=SECOND)
        .until(timeout=SECOND)
        .collect()
    )
    rounds = pairs.values.gather("outer", remember=HOUR).until(timeout=10 * SECOND).collect()
    rounds.values.map(lambda value: seen.append(value) or Reply()).to(OUT)
    sim = Simulation(flow)
    for n in (1, 2):
        sim.send(REPLIES, Reply(n=n, who="a"))
        sim.crash()
        sim.advance(3 * SECOND)
    sim.advance(HOUR)
    assert seen == [[[(Decimal(1), {"a"})], [(Decimal(2), {"a"})]]]


def test_a_full_group_refuses_a_member_without_going_through_the_others():
    added = []

    class Counting:
        add, is_complete, result = added.append, bool, list

    until = {"gather": {"max_members": 5}, "timeout": HOUR}
    sim = simulate(lambda group: group.using(Counting), **until)
    sim.send(REPLIES, *replies(*range(5)))
    added.clear()
    sim.send(REPLIES, *replies(5, 6, 7))
    assert (added, len(sim.dead_letters())) == ([], 3)
