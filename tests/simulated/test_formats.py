import dataclasses
import enum
import json
import random
from decimal import Decimal
from typing import Annotated

import msgspec
import pytest
from pydantic import BaseModel, create_model

from examples import cloudevents, debezium
from ingather import Flow, Header, Topic, Unavailable
from ingather.avro import Avro
from ingather.testing import CRASH, Simulation
from tests.registry import PASSWORD, Registry
from tests.simulated.kit import HOUR, OUT, REPLIES, SECOND, Reply, by_key


class Model(BaseModel):
    key: str
    id: Annotated[int, Header("id")]
    price: Decimal


@dataclasses.dataclass
class Data:
    key: str
    id: Annotated[int, Header("id")]
    price: Decimal


class Struct(msgspec.Struct, kw_only=True):
    key: str
    id: Annotated[int, Header("id")]
    price: Decimal


PRICE = {"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2}
SCHEMA = {
    "type": "record",
    "name": "Bid",
    "fields": [{"name": "key", "type": "string"}, {"name": "price", "type": PRICE}],
}


@pytest.fixture
def registry():
    with Registry() as registry:
        yield registry


@pytest.mark.parametrize("avro", [False, True])
@pytest.mark.parametrize("model", [Model, Data, Struct])
def test_each_kind_of_model_in_each_format(model, avro, registry):
    bids, best = (
        Topic(name, model, key=by_key, codec=Avro(registry.url, SCHEMA) if avro else None)
        for name in ("bids", "best")
    )
    flow = Flow("test")
    fresh = flow.read(bids).dedup("seen", id=lambda bid: bid.id, remember=HOUR)
    for name, stream in [("direct", fresh), ("mapped", fresh.map(lambda bid: bid))]:
        stream.gather(name, remember=HOUR).until(count=2, give_up_after=SECOND).lowest(
            lambda bid: bid.price
        ).values.to(best)
    sim = Simulation(flow)
    first, second, lone = (
        model(key=key, id=id, price=Decimal(price))
        for key, id, price in [("a", 1, "1.10"), ("a", 2, "2.00"), ("b", 1, "3.00")]
    )
    sim.send(bids, first, first, lone)
    sim.send(bids, CRASH, second)
    sim.send_raw(bids, b"junk")
    sim.advance(SECOND)
    assert sim.take(best) == [first, first]
    failed, *incomplete = sim.dead_letters()
    assert failed.reason == "failed"
    assert [json.loads(letter.value)["members"][0]["price"] for letter in incomplete] == [
        "3.00"
    ] * 2


def test_avro_on_the_wire_and_with_referenced_schemas(registry):
    registry.add("who", {"type": "enum", "name": "Who", "symbols": ["a", "b"]})
    schema = {"type": "record", "name": "Reply", "fields": [{"name": "who", "type": "Who"}]}
    registry.add("replies-value", schema, [{"name": "Who", "subject": "who", "version": 1}])
    who = enum.Enum("Who", {"A": "a", "B": "b"})
    model = create_model("Reply", who=who)
    topic = Topic("replies", model, key=lambda reply: reply.who, codec=Avro(registry.url))
    assert topic.encode(model(who=who.B)).value == b"\0\0\0\0\2\2"
    assert topic.decode(b"\0\0\0\0\2\0") == model(who=who.A)


@pytest.mark.parametrize("status", [401, 404, 500, None])
def test_only_an_unknown_id_is_the_records_fault(registry, status):
    topic, flow = Topic("replies", Reply, key=by_key, codec=Avro(registry.url)), Flow("test")
    flow.read(topic).to(OUT)
    sim, registry.status = Simulation(flow), status or 200
    if status is None:
        sim.send_raw(topic, b"\0\0\0\0\7")
        assert sim.dead_letters()[0].error == "the registry has no schema 7"
    else:
        with pytest.raises(Unavailable, match=str(status)) as raised:
            sim.send_raw(topic, b"\0\0\0\0\7")
        assert PASSWORD not in str(raised.value)


def test_trace_context_passes_through_forwarding_and_hops_and_no_other_header_does():
    flow, trace = Flow("test"), [("traceparent", b"00-ab-cd-01"), ("tracestate", b"a=1")]
    fresh = flow.read(REPLIES).dedup("seen", id=lambda reply: reply.who, remember=HOUR)
    fresh.key_by("hop", lambda reply: reply.who).to(OUT)
    sim = Simulation(flow)
    for n in range(6):
        sim.send_raw(
            REPLIES, b'{"who": "%d"}' % n, key=b"%d" % n, headers=[("secret", b"x"), *trace]
        )
    assert [list(map(tuple, record.headers)) for record in sim._untaken["out"]] == [trace] * 6


def test_cloudevents_are_the_same_event_in_either_mode(public_lines):
    events, sim = (
        [line["event"] for line in public_lines("cloudevents_examples.jsonl")],
        Simulation(cloudevents.flow),
    )

    def binary(event):
        headers = [
            (f"ce_{k}", str(v).encode())
            for k, v in event.items()
            if v is not None and not k.startswith("data")
        ]
        return json.dumps(event.get("data")).encode(), [
            *headers,
            ("content-type", b"application/json"),
        ]

    for n, event in enumerate(events):
        modes = [
            (json.dumps(event).encode(), [("content-type", b"application/cloudevents+json")]),
            binary(event),
        ]
        for body, headers in modes[:: 1 if n % 2 else -1]:
            sim.send_raw(cloudevents.EVENTS, body, headers=headers)
    firsts = {(event["source"], event["id"]): event.get("data") for event in reversed(events)}
    unique = sim.take(cloudevents.UNIQUE)
    assert len(unique) == 19
    assert {(event.source, event.id): event.model_extra.get("data") for event in unique} == firsts
    assert sim.dead_letters() == []


def test_debeziums_own_samples_decode(public_lines):
    lines = public_lines("debezium_transactions.jsonl") + public_lines(
        "debezium_change_events.jsonl"
    )
    values = [line["value"] for line in lines if "unwrapped" not in line["path"]]
    decoded = [
        (debezium.BOUNDARIES if "status" in v else debezium.ORDERS).decode(json.dumps(v).encode())
        for v in values
    ]
    assert sum(isinstance(value, debezium.Change) for value in decoded) == 13
    begin, end, change = decoded[:3]
    assert debezium.BOUNDARIES.key(begin) == debezium.BOUNDARIES.key(end) == debezium.key_of(change)


def test_generated_transactions_come_out_whole_among_tombstones_and_snapshot_rows():
    rng, records, sizes = random.Random(1), [], {}
    tables = [debezium.ORDERS, debezium.LINES]
    for id in range(500, 560):
        size = sizes[str(id)] = rng.randrange(1, 9)
        records.append(
            (debezium.BOUNDARIES, {"status": "BEGIN", "id": f"{id}:100", "event_count": None})
        )
        records.append(
            (debezium.BOUNDARIES, {"status": "END", "id": f"{id}:999", "event_count": size})
        )
        for order in range(1, size + 1):
            op, table = rng.choice("cud"), rng.choice(tables)
            change = {
                "op": op,
                "after": {"pk": order},
                "transaction": {"id": f"{id}:{100 + order}", "total_order": str(order)},
            }
            records += [
                (table, rng.choice([change, {"schema": {}, "payload": change}])),
                *[(table, None)] * (op == "d"),
            ]
    records += [
        (rng.choice(tables), {"op": "r", "after": {"pk": n}, "transaction": None})
        for n in range(20)
    ]
    rng.shuffle(records)
    sim = Simulation(debezium.flow)
    for topic, value in records:
        sim.send_raw(topic, value and json.dumps(value).encode(), key=rng.randbytes(2))
    whole = {
        t.id: [change.after["pk"] for change in t.changes] for t in sim.take(debezium.TRANSACTIONS)
    }
    assert whole == {id: list(range(1, size + 1)) for id, size in sizes.items()}
    assert (len(sim.take(debezium.SNAPSHOT_ROWS)), sim.dead_letters()) == (20, [])
