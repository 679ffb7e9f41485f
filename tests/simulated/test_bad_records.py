import json
import math
from typing import Annotated

import pytest
from pydantic import (
    AfterValidator,
    BaseModel,
    Field,
    PlainSerializer,
    computed_field,
    model_validator,
)

from ingather import Flow, Topic
from ingather.testing import Simulation
from tests.simulated.kit import (
    HOUR,
    OUT,
    REPLIES,
    REQUESTS,
    RESULTS,
    SECOND,
    Reply,
    Request,
    aggregator,
    answers,
    by_key,
    replies,
    simulate,
)


def passing(*, fails=lambda reply: False, **read):
    def check(reply):
        if fails(reply):
            raise ValueError("not yet")
        return reply

    flow = Flow("test")
    flow.read(REPLIES, **read).dedup("seen", id=lambda r: r.who, remember=HOUR).map(check).to(OUT)
    return flow


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        (b'{"who": "\xff"}', "Invalid JSON"),
        (b'{"key": "k", "n"', "Invalid JSON"),
        (b"[1]", "should be an object"),
        (b'{"n": "many"}', "n: Input should be a valid number"),
        (None, "has no value"),
        (b"", "Invalid JSON"),
        (b'{"x":' + b"[" * 100_000, "recursion limit"),
        (b'{"key": null}', "routing key is None"),
        (b'{"key": "%s"}' % (b"k" * 1001), "limit is 1,000"),
    ],
    ids=range(9),
)
def test_a_bad_record_is_one_dead_letter_with_its_bytes_and_origin(bad, cause):
    sim = Simulation(passing(), partitions=1)
    sim.stop()
    sim.send(REPLIES, Reply(who="before"))
    sim.send_raw(REPLIES, bad, key=b"\xfe", headers=[("trace", b"\x00")])
    sim.send(REPLIES, Reply(who="after"))
    sim.start()
    assert [reply.who for reply in sim.take(OUT)] == ["before", "after"]
    [letter] = sim.dead_letters()
    assert (letter.key, letter.value, letter.headers) == (b"\xfe", bad, [("trace", b"\x00")])
    assert (letter.origin.topic, letter.origin.offset, letter.step) == (
        "replies",
        1,
        "read(replies)",
    )
    assert cause in letter.error


def test_empty_and_zero_keys_are_valid_and_a_number_is_its_text():
    sim = simulate(count=2, timeout=SECOND)
    sim.send(REPLIES, Reply(key="", n=1), Reply(key=0, n=2), Reply(key="0", n=3))
    sim.advance(SECOND)
    assert {result.key: result.value for result in sim.take(RESULTS)} == {"": [1], "0": [2, 3]}


def test_where_and_tombstones_drop_on_purpose_and_count():
    sim = Simulation(passing(where=lambda reply: reply.key is not None, tombstones="skip"))
    sim.send_raw(REPLIES, None)
    sim.send_raw(REPLIES, b'{"key": null}')
    assert sim.counts == {"read(replies): tombstones": 1, "read(replies): filtered": 1}


def test_a_failed_record_leaves_no_id_behind_so_fixed_code_handles_it_once():
    sim = Simulation(passing(fails=lambda reply: reply.who == "x"))
    sim.send(REPLIES, Reply(who="x"), Reply(who="x"))
    letters = sim.dead_letters()
    assert [letter.step for letter in letters] == ["dedup('seen').map()"] * 2
    assert letters[0].error.startswith("ValueError: not yet (test_bad_records.py:")
    sim.start(passing())
    sim.send(REPLIES, Reply(who="x"), Reply(who="x"))
    assert len(sim.take(OUT)) == 1


def spoiling(total, reply):
    total.append(reply.n)
    if reply.n < 0:
        raise ValueError("negative")
    return total


def test_a_fold_that_changes_its_total_and_then_raises_costs_only_that_member():
    sim = simulate(lambda until: until.fold([], spoiling), count=40, timeout=HOUR)
    sim.send(REPLIES, *replies(*(sign * n for n in range(1, 41) for sign in (-1, 1))))
    assert answers(sim) == [(list(range(1, 41)), "count")]
    assert len(sim.dead_letters()) == 40


def test_a_held_member_that_fails_does_not_fail_its_opener():
    sim = simulate(lambda until: until.fold([], spoiling), opened=True, count=2, timeout=HOUR)
    sim.send(REPLIES, *replies(1, -1, 2))
    sim.send(REQUESTS, Request())
    assert answers(sim) == [([1, 2], "count")]
    assert [json.loads(letter.value)["n"] for letter in sim.dead_letters()] == [-1]


def test_when_one_branch_fails_the_others_write_nothing():
    flow = Flow("test")
    stream = flow.read(REPLIES)
    stream.to(OUT)
    stream.split(lambda reply: [1, 0]).map(lambda part: Reply(n=1 / part)).to(OUT)
    sim = Simulation(flow)
    sim.send(REPLIES, Reply())
    assert (sim.take(OUT), len(sim.dead_letters())) == ([], 1)


class Broken:
    def add(self, reply):
        pass

    def is_complete(self):
        return False

    def result(self):
        raise RuntimeError("cannot combine")


def test_when_the_final_combine_raises_no_member_is_lost():
    sim = simulate(lambda until: until.using(Broken), count=3, timeout=SECOND)
    sim.send(REPLIES, *replies(1, 2, 3))
    assert [json.loads(letter.value)["n"] for letter in sim.dead_letters()] == [3]
    sim.advance(SECOND)
    letters = sim.dead_letters()
    assert [json.loads(letter.value)["n"] for letter in letters] == [1, 2]
    assert all("cannot combine" in letter.error for letter in letters)
    assert sim.state("group", "k")["status"] == "closed"


@pytest.mark.parametrize("limit", ["timeout", "give_up_after"])
def test_an_oversize_outcome_becomes_a_dead_letter_for_each_member(limit):
    sim = simulate(lambda until: until.collect(), routed=False, **{limit: SECOND})
    sim.send(REPLIES, *(Reply(n=n, who="x" * 1000) for n in range(3000)))
    sim.advance(SECOND)
    letters = sim.dead_letters()
    assert [json.loads(letter.value)["n"] for letter in letters] == list(range(3000))
    assert "max.message.bytes" in letters[0].error


def test_an_oversize_dead_letter_is_cut_short_and_keeps_its_origin():
    sim = Simulation(passing())
    sim.send_raw(REPLIES, b"x" * 1_000_000, headers=[("h", b"y" * 1_000_000)])
    [letter] = sim.dead_letters()
    assert letter.truncated
    assert letter.origin.offset == 0
    assert set(letter.value) == {ord("x")}


def test_side_streams_that_nothing_reads_go_to_the_dead_letters():
    sim = Simulation(aggregator(routed=False, count=2, give_up_after=SECOND))
    sim.send(REPLIES, *replies(1))
    sim.advance(SECOND)
    sim.send(REPLIES, *replies(2))
    incomplete, late = sim.dead_letters()
    assert (incomplete.reason, incomplete.error) == ("incomplete", "give_up_after")
    assert [member["n"] for member in json.loads(incomplete.value)["members"]] == [1]
    assert (late.reason, late.error, late.origin.offset) == ("late", "closed", 1)


def test_a_value_of_the_wrong_type_is_not_written():
    flow = Flow("test")
    flow.read(REPLIES).map(lambda reply: reply.model_copy(update={"n": "text"})).to(OUT)
    sim = Simulation(flow)
    sim.send(REPLIES, Reply())
    assert (sim.take(OUT), sim.dead_letters()[0].step) == ([], "to(out)")


@pytest.mark.parametrize("n", [math.inf, math.nan])
def test_a_float_is_not_written_as_a_null_that_its_model_rejects(n):
    flow = Flow("test")
    flow.read(REPLIES).map(lambda _: Reply(n=n)).to(OUT)
    sim = Simulation(flow)
    sim.send(REPLIES, Reply())
    assert sim.take(OUT) == []
    assert "infinite or NaN" in sim.dead_letters()[0].error


def test_a_number_too_large_for_a_float_is_not_passed_on_as_null():
    sim = Simulation(passing())
    sim.send_raw(REPLIES, b'{"n": 1e999}', key=b"k")
    assert (sim.take(OUT), sim.dead_letters()[0].step) == ([], "to(out)")


def test_a_model_that_cannot_read_what_it_writes_is_written_all_the_same():
    class Masked(BaseModel):
        key: Annotated[str, Field(pattern=r"^\d+$"), AfterValidator(lambda _: "*")]
        price: float = Field(None, gt=0)
        gaps: list[float | None] = [math.nan]

    class Renamed(BaseModel):
        key: str = Field(serialization_alias="Key")

    class Hidden(BaseModel):
        key: str = Field(exclude=True)

    class Shown(BaseModel):
        key: Annotated[int, PlainSerializer(lambda number: f"no. {number}")]

    class Computed(BaseModel, extra="forbid"):
        key: str

        @computed_field
        def size(self) -> int:
            return 1

    values = Masked(key="1"), Renamed(key="k"), Hidden(key="k"), Shown(key=1), Computed(key="k")
    assert [Topic("out", type(value), key=by_key).encode(value).value for value in values] == [
        b'{"key":"*","price":null,"gaps":[null]}',
        b'{"Key":"k"}',
        b"{}",
        b'{"key":"no. 1"}',
        b'{"key":"k","size":1}',
    ]


def test_a_value_of_another_class_is_taken_by_its_fields_names_or_not_at_all():
    class Line(BaseModel, alias_generator=str.upper):
        key: str = "k"
        unit_price: int | None = None

    class Priced(BaseModel):
        unit_price: int = 5

    class Unrelated(BaseModel):
        colour: str = "red"

    flow, out = Flow("test"), Topic("out", Line, key=by_key)
    flow.read(REPLIES).map(lambda reply: Priced() if reply.n else Unrelated()).to(out)
    sim = Simulation(flow)
    sim.send(REPLIES, *replies(1, 0))
    assert [line.unit_price for line in sim.take(out)] == [5]
    assert "expected Line, not Unrelated" in sim.dead_letters()[0].error


def test_rejoin_says_how_to_keep_a_part_in_its_place():
    flow = Flow("test")
    parts = flow.read(REPLIES).split(lambda reply: [1], id=by_key)
    bare = parts.map(lambda part: part.value)
    parts.rejoin("whole", bare, give_up_after=HOUR, remember=HOUR).values.drop()
    sim = Simulation(flow)
    sim.send(REPLIES, Reply())
    assert "part.holding(value)" in sim.dead_letters()[0].error


def test_fields_that_the_model_lacks_are_not_passed_on():
    sim = Simulation(passing())
    sim.send_raw(REPLIES, b'{"password": "secret"}', key=b"k")
    assert sim.take(Topic("out", dict, key=str)) == [Reply().model_dump()]


def test_a_stored_record_that_a_validator_has_come_to_reject_stops_nothing():
    rejected = set()

    class Fickle(Reply):
        @model_validator(mode="after")
        def still_valid(self):
            assert self.n not in rejected
            return self

    flow = Flow("test")
    group = flow.read(Topic("replies", Fickle, key=lambda r: r.key)).gather("g", remember=HOUR)
    group.until(timeout=SECOND).collect().results.to(RESULTS)
    sim = Simulation(flow)
    sim.send(REPLIES, *replies(1, 2))
    rejected.add(1)
    sim.advance(SECOND)
    assert [json.loads(letter.value)["n"] for letter in sim.dead_letters()] == [1, 2]
