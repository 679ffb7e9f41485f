import random
from collections import Counter

import pytest

from ingather.agents.balance import Member, balance


def owners(members):
    return {partition: name for name, member in members.items() for partition in member.actives}


def sizes(members):
    return [len(member.actives) for member in members.values()]


def test_nobody_idles_where_fausts_assignor_would_let_one():
    two = balance(4, 1, {"a": Member(), "b": Member()})
    assert sorted(sizes(balance(4, 1, two | {"c": Member()}))) == [1, 1, 2]


def test_a_weight_of_two_gets_twice_the_share():
    assert sizes(balance(12, 1, {"a": Member(2), "b": Member(), "c": Member()})) == [6, 3, 3]


def test_older_code_keeps_what_it_has_and_gains_nothing():
    members = balance(9, 1, {name: Member() for name in "abc"})
    members["a"].may_gain = False
    del members["b"]
    after = balance(9, 1, members)
    assert after["a"].actives == members["a"].actives
    assert len(after["c"].actives) == 6


@pytest.mark.parametrize("seed", range(200))
def test_joins_and_leaves_move_little_and_keep_shares_fair(seed):
    rng = random.Random(seed)
    partitions, copies = rng.choice([1, 4, 8, 12, 64]), rng.randrange(3)
    members = balance(partitions, copies, {"first": Member()})
    for step in range(12):
        settled = balance(partitions, copies, members)
        before = dict(settled)
        if len(before) > 1 and rng.random() < 0.4:
            changed = rng.choice(sorted(before))
            del before[changed]
        else:
            changed = f"w{step}"
            before[changed] = Member(rng.choice([1, 1, 2]))
        members = balance(partitions, copies, before)

        assert sum(sizes(members)) == partitions == len(owners(members))
        total = sum(member.weight for member in members.values())
        for member in members.values():
            share = partitions * member.weight / total
            assert share - 2 - len(members) < len(member.actives) < share + 2
            assert member.actives or share < 1
            assert not member.actives & member.standbys
        copied = Counter(p for member in members.values() for p in member.standbys)
        assert all(copied[p] == min(copies, len(members) - 1) for p in range(partitions))
        was, now = owners(settled), owners(members)
        between_others = [p for p in now if was[p] != now[p] and changed not in (was[p], now[p])]
        assert len(between_others) <= 1  # rounding can cost one


@pytest.mark.parametrize("partitions", [4, 8, 12, 64])
@pytest.mark.parametrize("workers", [2, 3, 4])
def test_a_dead_workers_partitions_go_to_their_standbys(partitions, workers):
    members = balance(partitions, 1, {str(n): Member() for n in range(workers)})
    for dead in members:
        after = balance(partitions, 1, {n: m for n, m in members.items() if n != dead})
        for partition in members[dead].actives:
            assert partition in members[owners(after)[partition]].standbys
