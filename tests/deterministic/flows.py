"""Draws a chain of steps, and builds it with a tap in front of each: a topic of what reached it."""

from datetime import UTC, datetime, timedelta
from functools import singledispatch

from pydantic import BaseModel

from ingather import Command, Flow, Topic
from tests.deterministic import model

MS, LONG = timedelta(milliseconds=1), timedelta(hours=1)


class Item(BaseModel):
    key: str
    name: str
    """Unique, unlike `n`."""
    n: int
    is_poison: bool = False
    members: list[str] = []
    reason: str = ""


class Count(BaseModel):
    count: int = 0


class Refused(BaseModel): ...


class Names:
    def __init__(self):
        self.names = []

    def add(self, item):
        self.names.append(item.name)

    def is_complete(self):
        return False

    def result(self):
        return self.names


def topic(name):
    return Topic(name, Item, key=lambda item: item.key)


def draw(rng, start_ms):
    def gather():
        limit = rng.choice(["timeout", "idle", "give_up_after", "at"])
        return model.Gather(
            count=rng.choice([2, 4, 100]),
            limit=limit,
            limit_ms=rng.randrange(100, 2500) + start_ms * (limit == "at"),
            remember_ms=rng.choice([200, 1500, 60_000]),
            algorithm=rng.choice(["collect", "fold", "using", "highest"]),
            match=rng.choice([None, 3]),
            has_opener=limit == "at" and rng.random() < 0.6,
        )

    kinds = [
        *[gather] * 3,
        *[lambda: model.Rekey(rng.randrange(1, 4))] * 2,
        lambda: model.Dedup(rng.choice([300, 2000, 60_000])),
        lambda: model.Number(rng.random() < 0.5),
        model.Resequence,
        model.Split,
    ]
    steps = [rng.choice(kinds)() for _ in range(rng.randrange(1, 5))]
    return steps + [model.Call(rng.randrange(1, 4))] * (rng.random() < 0.15)


def poisoned_at(steps):
    """Poison raises after the first steps that pass an item straight on, which must undo them."""
    passing = [isinstance(step, model.Dedup | model.Number) for step in steps]
    return [*passing, False].index(False)


def build(steps, partitions):
    def refuse_poison(item):
        assert not item.is_poison
        return item

    flow = Flow("flow", partitions=partitions)
    stream = flow.read(topic("a") | topic("b"))
    for number, step in enumerate([*steps, None]):
        stream.to(topic(f"tap{number}"))
        if number == poisoned_at(steps):
            stream.map(refuse_poison).drop()
        stream = step and add(step, stream, flow, f"step{number}")
    return flow


@singledispatch
def add(step, stream, flow, name):
    raise NotImplementedError(step)


@add.register
def _(step: model.Dedup, stream, flow, name):
    return stream.dedup(name, id=lambda item: item.n, remember=step.window_ms * MS)


@add.register
def _(step: model.Resequence, stream, flow, name):
    ordered = stream.resequence(
        name, number=lambda item: item.n, gap_timeout=900 * MS, remember=LONG
    )
    ordered.gaps.drop()
    return ordered


@add.register
def _(step: model.Number, stream, flow, name):
    if not step.by_table:
        return stream.numbered(name, lambda item, n: item.model_copy(update={"n": n}))
    table = flow.table(name, Count, emits=Item)

    @table.on(stream)
    def count(state, item):
        state.count += 1  # in place, which an undo must also take back
        return state, [item.model_copy(update={"n": state.count})]

    return table.events


@add.register
def _(step: model.Rekey, stream, flow, name):
    moved = stream.map(lambda item: item.model_copy(update={"key": step.key(vars(item))}))
    return moved.key_by(name, lambda item: item.key)


@add.register
def _(step: model.Split, stream, flow, name):
    return stream.split(
        lambda item: [
            item.model_copy(update={"name": f"{item.name}.{part}"}) for part in range(item.n % 3)
        ]
    )


@add.register
def _(step: model.Gather, stream, flow, name):
    def outcome(key, names, reason):
        label = f"{name}-{model.digest([key, *names, reason])}"
        return Item(key=key, name=label, n=len(names) + 1, members=names, reason=reason)

    opened_by, members = {}, stream
    if step.has_opener:
        opened_by = {"opened_by": stream.filter(lambda item: item.n == 1)}
        members = stream.filter(lambda item: item.n != 1)
    limit = step.limit_ms * MS
    conditions = {
        step.limit: datetime.fromtimestamp(0, UTC) + limit if step.limit == "at" else limit
    }
    if step.match:
        conditions["match"] = lambda item, *_: item.n == step.match
    until = members.gather(name, remember=step.remember_ms * MS, **opened_by).until(
        count=step.count, **conditions
    )
    group, names = {
        "collect": lambda: (until.collect(), lambda items: [item.name for item in items]),
        "fold": lambda: (until.fold([], lambda names, i: names.append(i.name) or names), list),
        "using": lambda: (until.using(Names), list),
        "highest": lambda: (until.highest(lambda item: item.n), lambda item: [item.name]),
    }[step.algorithm]()
    group.late.map(lambda late: late.value).to(topic(f"{name}-late"))
    group.incomplete.map(
        lambda given_up: outcome(given_up.key, [m.name for m in given_up.members], given_up.reason)
    ).to(topic(f"{name}-incomplete"))
    return group.results.map(lambda result: outcome(result.key, names(result.value), result.reason))


@add.register
def _(step: model.Call, stream, flow, name):
    ticket = Command(
        "ticket", Item, ok=Count, rejected=Refused, key=lambda item: item.n % step.counters
    )

    @flow.table("tickets", Count).handles(ticket, remember=LONG)
    def issue(counter, _):
        return (Count(count=counter.count + 1),) * 2

    answers = stream.call(ticket, id=lambda item: f"{item.key} {item.name}", timeout=LONG)
    return answers.map(lambda a: a.asked.model_copy(update={"reason": str(a.reply.count)}))
