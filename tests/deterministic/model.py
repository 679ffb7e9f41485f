"""What each step must do, given what reached it. It imports nothing from ingather.

A step's input is one key's items in the order that it took them, each with its time. Its output is
a list of (item, time). A time of None is unknown, as after a timestamp that the engine corrected.
"""

import zlib
from dataclasses import dataclass

FOR_EVER = 10**15


def digest(names):
    return f"{zlib.crc32(' '.join(names).encode()):x}"


def times_are_known(taken):
    return all(time is not None for _, time in taken)


@dataclass
class Dedup:
    window_ms: int

    def expect(self, taken):
        forgotten, fresh = {}, []
        for item, time in taken:
            if time >= forgotten.get(item["n"], 0):
                forgotten[item["n"]] = time + self.window_ms
                fresh.append((item, time))
        return fresh


@dataclass
class Resequence:
    def expect(self, taken):
        waiting, ordered = {}, []
        for item, time in taken:
            if item["n"] > len(ordered):
                waiting.setdefault(item["n"], (item, time))
            while len(ordered) + 1 in waiting:
                released, its_time = waiting.pop(len(ordered) + 1)
                time = None if None in (time, its_time) else max(time, its_time)
                ordered.append((released, time))
        return ordered, [item for item, _ in waiting.values()]


@dataclass
class Number:
    """`numbered`, or a table that counts."""

    by_table: bool

    def expect(self, taken):
        return [(item | {"n": n}, time) for n, (item, time) in enumerate(taken, 1)]


@dataclass
class Rekey:
    keys: int

    def key(self, item):
        """With three keys, wrong timestamps meet right ones, whose order they must not harm."""
        is_apart = self.keys < 3 and item["key"].startswith("odd")
        return f"{'odd' * is_apart}r{item['n'] % self.keys}"

    def expect(self, taken):
        return [(item | {"key": self.key(item)}, time) for item, time in taken]


@dataclass
class Split:
    def expect(self, taken):
        return [
            (item | {"name": f"{item['name']}.{part}"}, time)
            for item, time in taken
            for part in range(item["n"] % 3)
        ]


@dataclass
class Gather:
    count: int
    limit: str
    """timeout, idle, give_up_after or at."""
    limit_ms: int
    remember_ms: int
    algorithm: str
    """collect, fold, using or highest."""
    match: int | None
    """A member with this number closes its group."""
    has_opener: bool
    """Items with the number 1 are openers, and not members."""

    def answer(self, members, reason):
        if self.algorithm == "highest" and reason not in ("give_up_after", "never_opened"):
            members = [max(members, key=lambda member: member["n"])] if members else []
        return [member["name"] for member in members]

    def expect(self, taken):
        """Outcomes as (names, reason, time), and the names of what is late."""
        outcomes, late, members, held = [], [], [], []
        is_open, began, deadline, forgotten = False, None, None, 0
        queue = [*taken, (None, FOR_EVER)]
        while queue:
            item, time = queue.pop(0)
            if deadline is not None and time >= deadline:
                closed = max(deadline, began)
                if item and time < closed + self.remember_ms:
                    late.append(item["name"])
                    continue
                reason = self.limit if is_open else "never_opened"
                members += [member for member, _ in held]
                outcomes.append((self.answer(members, reason), reason, closed))
                is_open, deadline, members, held = False, None, [], []
                forgotten = closed + self.remember_ms
            if item is None:
                break
            is_opener = self.has_opener and item["n"] == 1
            if (deadline is None and time < forgotten) or (is_opener and is_open):
                late.append(item["name"])
            elif is_opener:
                is_open, began, deadline = True, time, self.limit_ms
                queue[:0], held = held, []
            elif self.has_opener and not is_open:
                held.append((item, time))
                if deadline is None:
                    began, deadline = time, time + self.remember_ms
            elif not is_open and self.limit == "at" and time >= self.limit_ms:
                late.append(item["name"])
            else:
                if not is_open:
                    is_open, began = True, time
                    deadline = self.limit_ms + time * (self.limit != "at")
                if self.limit == "idle":
                    deadline = max(deadline, time + self.limit_ms)
                members.append(item)
                if item["n"] == self.match or len(members) == self.count:
                    reason = "match" if item["n"] == self.match else "count"
                    outcomes.append((self.answer(members, reason), reason, max(time, began)))
                    is_open, deadline, members = False, None, []
                    forgotten = max(time, began) + self.remember_ms
        return outcomes, late


@dataclass
class Call:
    """Each item asks one of a few counters for its next ticket."""

    counters: int
