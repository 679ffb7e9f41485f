"""Shares partitions out by weight, moving as few as it can. No I/O."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass
class Member:
    weight: float = 1
    actives: set[int] = field(default_factory=set)
    standbys: set[int] = field(default_factory=set)
    may_gain: bool = True
    """False for a worker whose code may be too old for what another has stored."""


def balance(partitions: int, standbys: int, before: Mapping[str, Member]) -> dict[str, Member]:
    after = {name: Member(m.weight, may_gain=m.may_gain) for name, m in sorted(before.items())}
    total = sum(member.weight for member in after.values())
    shares = {name: partitions * member.weight / total for name, member in after.items()}
    quotas = _quotas(partitions, shares, before)

    free = set(range(partitions))
    for name, member in after.items():
        member.actives = set(sorted(before[name].actives & free)[: quotas[name]])
        free -= member.actives
    abandoned = free.difference(*(member.actives for member in before.values()))
    takers = [name for name, member in after.items() if member.may_gain]

    def room(name: str) -> int:
        return quotas[name] - len(after[name].actives)

    def give(partition: int, names: list[str]) -> None:
        if names:
            after[max(names, key=room)].actives.add(partition)
            free.remove(partition)

    def warm(partition: int) -> list[str]:
        return [name for name in takers if partition in before[name].standbys]

    for partition in sorted(free):
        give(partition, [name for name in warm(partition) if room(name) > 0])
    # A quick failover is worth one partition too many, as long as that leaves nobody idle.
    if all(member.actives for member in after.values()):
        for partition in sorted(free & abandoned):
            give(partition, [name for name in warm(partition) if room(name) == 0])
    for partition in sorted(free):
        give(partition, takers)

    _place_standbys(standbys, before, after)
    return after


def _quotas(
    partitions: int, shares: dict[str, float], before: Mapping[str, Member]
) -> dict[str, int]:
    """Shares, rounded. Rounding up goes first to who would idle, then to who has it already."""
    quotas = {name: math.floor(share + 1e-9) for name, share in shares.items()}

    def claim(name: str) -> tuple[bool, bool, bool, float]:
        rest = shares[name] - quotas[name]
        return rest > 1e-9, quotas[name] == 0, len(before[name].actives) > quotas[name], rest

    for name in sorted(shares, key=claim, reverse=True)[: partitions - sum(quotas.values())]:
        quotas[name] += 1
    return quotas


def _place_standbys(copies: int, before: Mapping[str, Member], after: dict[str, Member]) -> None:
    """Spread each worker's partitions over the others, so that its load would spread if it died."""
    for owner, member in after.items():
        others = [name for name in after if name != owner]
        others = [name for name in others if after[name].may_gain] or others
        total = sum(after[name].weight for name in others)
        wanted = min(copies, len(others))
        room = {name: len(member.actives) * wanted * after[name].weight / total for name in others}
        needs = dict.fromkeys(sorted(member.actives), wanted)
        for keeping in (True, False):  # first those that are warm already
            for partition in needs:
                for name in sorted(others, key=room.__getitem__, reverse=True):
                    is_warm = partition in before[name].standbys | before[name].actives
                    fits = not keeping or (is_warm and room[name] > 0)
                    if needs[partition] and fits and partition not in after[name].standbys:
                        after[name].standbys.add(partition)
                        room[name] -= 1
                        needs[partition] -= 1
