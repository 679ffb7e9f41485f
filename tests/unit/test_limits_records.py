"""Past each limit of docs/limits.md, a record is a dead letter that names it, and no more."""

import itertools
from typing import Annotated, Any

import msgspec
import pytest
from pydantic import BaseModel

from ingather import Command, CommandFailed, Flow, Header, Topic
from ingather.avro import Avro
from ingather.streams.command import ID, REPLY_TO, read_reply
from ingather.testing import Simulation
from tests.registry import Registry
from tests.simulated.kit import HOUR, OUT, REPLIES, Reply, by_key, replies
from tests.unit.test_limits_cap import capped

MIB = 1 << 20


class Model(BaseModel):
    key: str = "k"
    tree: Any = None


class WithHeader(Model):
    id: Annotated[str, Header("id")] = ""


class Struct(msgspec.Struct):
    key: str = "k"
    tree: Any = None


class Refusal(BaseModel):
    pass


def nested(depth):
    return b'{"tree":%b%b}' % (b"[" * depth, b"]" * depth)


def errors(sim):
    return [letter.error for letter in sim.dead_letters()]


def assert_refused(sim, *causes):
    found = errors(sim)
    assert len(found) == len(causes), found
    assert all(
        cause.lower() in error.lower() for cause, error in zip(causes, found, strict=True)
    ), found


def counting(flow, stream):
    """Stores each value, and reads it back when the group closes."""
    group = stream.gather("all", remember=HOUR).until(timeout=HOUR).collect()
    group.values.map(lambda members: Reply(n=len(members))).to(OUT)
    return Simulation(flow, partitions=1)


def counted(sim):
    sim.crash()
    sim.advance(HOUR)
    return sum(reply.n for reply in sim.take(OUT))


@capped
def test_json_is_refused_or_comes_back_from_the_store_at_any_depth():
    depths = [*range(150, 250, 10), *range(850, 1000), 400_000]
    for model in (Model, WithHeader, Struct):
        flow, topic = Flow("test"), Topic("in", model, key=by_key)
        sim = counting(flow, flow.read(topic))
        for depth in depths:
            sim.send_raw(topic, nested(depth))
        found = errors(sim)
        assert found
        assert all("recursion limit" in e or "nested too deeply" in e for e in found), found
        assert counted(sim) == len(depths) - len(found) >= 5


@capped
def test_a_deep_request_is_answered_and_a_deep_reply_is_an_ordinary_error():
    for model in (Model, WithHeader, Struct):
        flow, command = Flow("test"), Command("do", model, ok=Reply, rejected=Refusal, key=by_key)
        flow.table("state", Reply).handles(command, remember=HOUR)(lambda state, _: (state, state))
        sim = Simulation(flow)
        sim.send_raw(command.topic, nested(400_000), headers=[(ID, b"1"), (REPLY_TO, b"me")])
        assert [reply.status for reply in sim.take(command.replies)] == ["failed"]
        assert_refused(sim, "recursion")
    with pytest.raises(ValueError, match="nested too deeply"):
        read_reply(b'{"id":"1","status":"accepted","body":%b}' % nested(400_000))


@capped
def test_a_value_that_would_be_pickled_too_deep_or_too_large():
    def grow(reply):
        value = "x" * len(reply.who)
        for _ in range(int(reply.n)):
            value = [value]
        return value

    flow = Flow("test")
    sim = counting(flow, flow.read(REPLIES).map(grow))
    sim.send(REPLIES, Reply(n=100), Reply(n=200_000), Reply(who="x" * MIB), Reply(who="x" * 10**6))
    assert_refused(sim, "nested too deeply", "the limit is 1,048,576")
    assert counted(sim) == 2


@capped
def test_avro_that_claims_more_than_it_holds():
    fields = {
        "text": "string",
        "nulls": {"type": "array", "items": "null"},
        "price": {"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2},
        "tree": ["null", "Node"],
    }
    schema = {"type": "record", "name": "Node"}
    schema["fields"] = [{"name": name, "type": kind} for name, kind in fields.items()]
    trillions, million = b"\xfe\xff\xff\xff\xff\x7f", b"\x80\x89\x7a"
    with Registry() as registry:
        registry.add("in-value", schema)
        flow, topic = Flow("test"), Topic("in", Model, key=by_key, codec=Avro(registry.url))
        sim = counting(flow, flow.read(topic))
        for body, cause in [
            (trillions, "EOFError"),
            (b"\0" + trillions, "limit"),
            (b"\0\0" + million + b"\x11" * 10**6 + b"\0", "the limit is 1,000"),
            (b"\0\0\0\2" * 200_000, "recursion"),
        ]:
            sim.send_raw(topic, b"\0\0\0\0\1" + body)
            assert_refused(sim, cause)
        sim.send_raw(topic, b"\0\0\0\0\1" + b"\0\0\0\0")
        registry.status = 404  # as for an id that does not fit the registry's own integers
        sim.send_raw(topic, b"\0\x80\0\0\0")
        assert_refused(sim, "no registry has a schema")
        assert counted(sim) == 1


@capped
def test_keys_ids_and_senders_have_a_thousand_characters():
    def part(index):
        return lambda reply: reply.who.split(",")[index]

    flow = Flow("test")
    moved = flow.read(REPLIES).dedup("seen", id=part(0), remember=HOUR).key_by("hop", part(1))
    moved.gather("one", distinct=part(2), remember=HOUR).until(timeout=HOUR).first().values.to(OUT)
    sim, longest = Simulation(flow), "🙂" * 1000
    for index, role in enumerate(["routing key", "id", "new key", "distinct= value"]):
        key, *rest = (str(index) + "x" * 1000 * (place == index) for place in range(4))
        sim.send_raw(REPLIES, Reply(key=key, who=",".join(rest)).model_dump_json().encode())
        assert_refused(sim, f"the {role} has 1,001 characters; the limit is 1,000")
    sim.send(REPLIES, Reply(key=longest, who=",".join([longest] * 3), n=1))
    assert counted(sim) == 1


@capped
def test_a_full_group_keeps_what_it_has():
    flow = Flow("test")
    sim = counting(flow, flow.read(REPLIES))
    sim.send(REPLIES, *[Reply(who="x" * (MIB - 200))] * 65, Reply(key="other", who="x" * MIB))
    assert_refused(sim, "a group can store 64 MiB", "the limit is 1,048,576")
    assert counted(sim) == 64

    flow = Flow("test")
    sim = counting(flow, flow.read(REPLIES).split(lambda reply: range(int(reply.n))))
    sim.send(REPLIES, *replies(100_000, 1))
    assert_refused(sim, "max_members= is 100,000")
    assert counted(sim) == 100_000


@capped
def test_a_full_reorder_buffer_keeps_what_it_has():
    flow = Flow("test")
    ordered = flow.read(REPLIES).resequence(
        "order", number=lambda reply: int(reply.n), gap_timeout=HOUR, remember=2 * HOUR
    )
    ordered.map(lambda reply: Reply(n=reply.n)).to(OUT)
    sim = Simulation(flow, partitions=1)
    sim.send(REPLIES, *(Reply(n=n, who="x" * (MIB - 200)) for n in [*range(2, 68), 1]))
    assert_refused(sim, "the buffer is full")
    assert sim.take(OUT) == replies(*range(1, 67))


@capped
def test_ten_thousand_requests_can_wait_for_a_gap():
    flow, command = Flow("test"), Command("do", Reply, ok=Reply, rejected=Refusal, key=by_key)
    ordered = flow.read(REPLIES).resequence(
        "order", number=lambda reply: int(reply.n), gap_timeout=HOUR, remember=2 * HOUR
    )
    table = flow.table("state", Reply)
    table.on(ordered)(lambda _, event: event)
    table.handles(command, remember=HOUR, wait_for=ordered)(lambda state, _: (state, state))
    sim = Simulation(flow, partitions=1)
    sim.send(REPLIES, Reply(n=2))
    sim.stop()
    for id in range(10_001):
        sim.send_raw(command.topic, b"{}", headers=[(ID, b"%d" % id), (REPLY_TO, b"me")])
    sim.start()
    assert_refused(sim, "10,000 requests already wait")
    sim.send(REPLIES, Reply(n=1))
    statuses = [reply.status for reply in sim.take(command.replies)]
    assert statuses == ["failed"] + ["accepted"] * 10_000


@capped
def test_a_split_without_end_is_undone():
    def endless(reply):
        return itertools.repeat(reply, 2 if reply.n == 2 else 2**62)

    def thousand(reply):
        return [reply] * (1 if reply.n == 2 else 1000)

    for who, cause, split in [
        ("", "100,000 parts", lambda stream: stream.split(endless)),
        ("", "100,000 parts", lambda s: s.split(endless, id=by_key).map(lambda part: part.value)),
        ("", "100,000 parts", lambda s: s.split(thousand).split(thousand).split(lambda r: [r, r])),
        ("x" * 500_000, "64 MiB", lambda stream: stream.split(endless)),
        ("x" * 500_000, "64 MiB", lambda stream: stream.split(endless).key_by("hop", by_key)),
    ]:
        flow = Flow("test")
        split(flow.read(REPLIES)).to(OUT)
        with Simulation(flow) as sim:
            sim.send(REPLIES, Reply(who=who), Reply(n=2))
            assert_refused(sim, cause)
            assert sim.take(OUT) == replies(2, 2)


@capped
def test_a_row_that_would_outgrow_the_changelog_costs_only_its_record():
    def keep(_, request):
        return request, Reply()

    flow = Flow("test")
    commands = [Command(f"c{n}", Reply, ok=Reply, rejected=Refusal, key=by_key) for n in range(9)]
    tables = [flow.table(f"t{n}", Reply) for n in range(9)]
    for table, command in zip(tables, commands, strict=True):
        table.handles(command, remember=HOUR)(keep)
    sim, large = Simulation(flow, partitions=1), Reply(who="x" * 10**6)
    for command in commands[:8]:
        sim.call(command, large)
    with pytest.raises(CommandFailed, match=r"the changelog's max\.message\.bytes"):
        sim.call(commands[8], large)
    sim.crash()
    assert [sim.get(table, "k") for table in tables] == [large] * 8 + [None]
    sim.call(commands[0], Reply())
    sim.call(commands[8], large)

    flow = Flow("test")
    events = flow.read(REPLIES)
    for number in range(9):
        own = events.filter(lambda reply, number=number: reply.n == number)
        own.gather(f"g{number}", remember=HOUR).until(timeout=HOUR).first().values.to(OUT)
    sim = Simulation(flow, partitions=1)
    sim.send(REPLIES, *(Reply(n=n, who=large.who) for n in range(9)))
    assert_refused(sim, "the changelog's max.message.bytes")
    assert counted(sim) == sum(range(8))
