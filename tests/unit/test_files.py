"""`ingather run`, and the files that it and `send` read."""

import json
import random
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import Literal

import pytest
from click.testing import CliRunner
from pydantic import BaseModel, Field

from examples import shop
from ingather import Flow, Topic
from ingather.avro import Avro
from ingather.cli import main
from ingather.files import BadRow, Dialect, FileError, read_file
from ingather.replay import replay
from ingather.testing import Simulation
from tests.simulated.kit import INCOMPLETE, LATE, REPLIES, RESULTS, SECOND, Reply, aggregator


class Sale(BaseModel):
    order_id: str
    price: Decimal
    sold_at: datetime
    kind: Literal["new", "used"] = "new"
    tags: list[str] = []
    rating: int | None = None


SALES = Topic("sales", Sale, key=lambda sale: sale.order_id)
CLEAN = [
    Sale(order_id="007", price="1234.5", sold_at=datetime(2024, 3, 25, 14, 5)),
    Sale(order_id="é,1", price="-0.25", sold_at=datetime(2024, 3, 4), kind="used"),
]


def read(tmp_path, content, name="sales.csv", **dialect):
    path = tmp_path / name
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    rows = read_file(path, SALES, Dialect(**dialect), lambda _: None)
    return [row[1:] if isinstance(row, BadRow) else row.value for row in rows]


@pytest.mark.parametrize(
    "saved",
    [
        'order_id,price,sold_at,kind\n007,1234.5,2024-03-25T14:05:00,\n"é,1",-0.25,2024-03-04,used\n',
        "\ufeffSales, March\r\n\r\nOrder ID;PRICE;Sold at;Kind;\r\n"
        "007;1.234,50;25.03.2024 14:05;New;\r\n;;;\r\né,1;-0,25;04.03.2024;USED",
        "note\tkind\tsoldAt\tprice\torder-id\trating\n"
        "x\tnew\t3/25/2024 2:05 PM\t$1,234.50\t007\tN/A\n\tused\t3/4/24\t(0.25)\té,1\t\n",
        'order_id, price, sold_at, kind\r007, "1,234.5", 25 Mar 2024 14:05\r'
        '"é,1", -.25, "March 4, 2024", used\r',
        '\n{"order_id":"007","price":1234.5,"sold_at":"2024-03-25T14:05"}\r\n\n{"order_id":"é,1","price":"-0.25","sold_at":"2024-03-04","kind":"used"}',
        'order_id,price,sold_at,kind\n007,１，２３４．５,2024-03-25T14:05,\n"é,1",－０．２５,2024-03-04,used\n',  # noqa: RUF001
    ],
    ids=["clean", "european", "american", "typed", "json lines", "full width"],
)
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, saved):
    assert read(tmp_path, saved) == CLEAN


@pytest.mark.parametrize(
    ("row", "field", "cause"),
    [
        ("a;1.234;2024-01-01", "price", "--decimal"),
        ("a;1;01/02/2024", "sold_at", "--dates"),
        ("a;1;March 2024", "sold_at", "whole date"),
        ("a;1;4 March 2024 10:00 CST", "sold_at", "several offsets"),
        ("a;1 2;2024-01-01", "price", "not a number"),
        ("a;10²;2024-01-01", "price", "not a number"),
        ("a;1;24-01-02", "sold_at", "four digits"),
        ("a;1;Thu 01/02/2024", "sold_at", "--dates"),
        ('a;"1" x;2024-01-01', "", "quote"),
        ("a;cheap;2024-01-01", "price", "'cheap'"),
        (";1;2024-01-01", "order_id", "empty"),
        ("a;1", "sold_at", "ends before"),
        ("a;1;2024-01-01;x", "", "4 cells"),
    ],
)
def test_a_bad_or_ambiguous_row_is_named_by_line_and_field(tmp_path, row, field, cause):
    _, (line, found, problem), good = read(
        tmp_path,
        f'title\norder_id;price;sold_at\n"two\nlines";1;2024-01-01\n{row}\nb;2;2024-01-01\n',
    )
    assert (line, found, good.order_id) == (5, field, "b")
    assert cause in problem


@pytest.mark.parametrize(
    ("cell", "moment"),
    [
        ("2024-01-02 10:00 GMT+1", "2024-01-02T10:00+01:00"),
        ("10:30 01/02/2024", "2024-02-01T10:30"),
        ("01 02 2024", "2024-02-01"),
        ("20240102120000", "2024-01-02T12:00"),
        ("1704189600", "2024-01-02T10:00Z"),
    ],
)
def test_dates_that_are_easily_misread(tmp_path, cell, moment):
    [sale] = read(tmp_path, f"order_id,price,sold_at\na,1,{cell}\n", dates="dmy")
    assert sale.sold_at == datetime.fromisoformat(moment)


def test_one_odd_number_does_not_change_what_the_others_mean(tmp_path):
    doubtful, odd = read(
        tmp_path, 'order_id,price,sold_at\na,1.250,2024-01-01\nb,"1,5",2024-01-01\n'
    )
    assert ("--decimal" in doubtful[2], odd.price) == (True, Decimal("1.5"))


def test_aliases_choices_and_avro_topics_need_nothing_outside(tmp_path):
    class Shipment(BaseModel, populate_by_name=True):
        qty: int = Field(1, validation_alias="quantity")
        region: Literal["NA", "EU"] | None

    flow = Flow("test")
    into, out = (
        Topic(n, Shipment, key=lambda s: s.qty, codec=Avro("http://127.0.0.1:1")) for n in "ab"
    )
    flow.read(into).to(out)
    (tmp_path / "s.csv").write_text("quantity,region\n7,NA\n")
    assert [item.value for item in replay(flow, {into: tmp_path / "s.csv"})] == [
        Shipment(qty=7, region="NA")
    ]


def test_options_settle_what_is_ambiguous(tmp_path):
    saved = "order_id;price;sold_at\né;1.234;01/02/2024\n".encode("cp1252")
    [sale] = read(tmp_path, saved, encoding="cp1252", decimal=",", dates="dmy")
    assert (sale.order_id, sale.price, sale.sold_at.month) == ("é", 1234, 2)


@pytest.mark.parametrize(
    ("saved", "name", "cause"),
    [
        ("order_id,price\n", "a.csv", "no column for sold_at"),
        ("order_id,price,sold_at,Price\n", "a.csv", "two columns"),
        ('order_id,price,sold_at\n"a,1,2024-01-01\nb,1,2024-01-01\n', "a.csv", "a.csv:2: a quote"),
        ("order_id".encode("utf-16"), "a.csv", "--encoding"),
        ("[{}]", "a.json", "JSON array"),
        ("x" * 5_000_000, "a.csv", "the line is over"),
    ],
    ids=range(6),
)
def test_a_file_that_cannot_be_read_says_why(tmp_path, saved, name, cause):
    with pytest.raises(FileError, match=cause):
        read(tmp_path, saved, name)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("limit", ["timeout", "idle", "give_up_after"])
def test_a_replay_gives_what_the_simulation_gives(tmp_path, limit, seed):
    rng = random.Random(seed)
    replies = [Reply(key=rng.choice("abc"), n=n) for n in rng.sample(range(1, 900), 300)]
    (tmp_path / "replies").write_text("\n".join(reply.model_dump_json() for reply in replies))
    flow = aggregator(gather={"remember": 5 * SECOND}, count=4, **{limit: 20 * SECOND})
    written = list(replay(flow, {REPLIES: tmp_path / "replies"}, time=lambda reply: reply.n))

    sim = Simulation(flow, now=datetime.fromtimestamp(0, UTC))
    for reply in sorted(replies, key=lambda reply: reply.n):
        sim.advance(datetime.fromtimestamp(reply.n, UTC) - sim.now)
        sim.send(REPLIES, reply)
    sim.advance(timedelta(days=1))
    assert written
    for topic in (RESULTS, INCOMPLETE, LATE):
        replayed = [item.value for item in written if item.topic is topic]
        assert sorted(replayed, key=lambda v: v.key) == sorted(sim.take(topic), key=lambda v: v.key)


def test_a_replay_follows_hops_commands_and_topics_that_the_flow_reads_back(tmp_path):
    flow, baskets = Flow("test"), Topic("baskets", shop.Order, key=lambda order: order.id)
    flow.table("stock", shop.Stock, initial=lambda: shop.Stock(left=3)).handles(
        shop.RESERVE, remember=shop.DAY
    )(shop.reserve)
    lines = flow.read(baskets).split(lambda order: order.lines, id=lambda order: order.id)
    answers = lines.call(shop.RESERVE, request=lambda p: p.value, id=lambda p: p.id, timeout=SECOND)
    done = answers.map(lambda answer: answer.asked.holding(type(answer.reply).__name__))
    lines.rejoin("all", done, give_up_after=SECOND, remember=SECOND).results.to(RESULTS)
    (tmp_path / "b.csv").write_text(
        "id;lines\n" + "".join(f'{n};[{{"sku": "a", "quantity": 2}}]\n' for n in (20, 10))
    )
    written = replay(flow, {baskets: tmp_path / "b.csv"}, time=lambda order: int(order.id))
    results = [(item.value.key, item.value.value) for item in written if item.topic is RESULTS]
    assert results == [("10", ["Reserved"]), ("20", ["OutOfStock"])]


def test_run_prints_outcomes_and_bad_rows_and_exits_with_one(tmp_path):
    (tmp_path / "bids.csv").write_text(
        "id,auction,vendor,price\n1,a,v,3\n2,a,v,x\n2,a,v,1\n3,a,\x1b[2J,2\n4,b,\x1b[2J,9\n"
    )
    result = CliRunner().invoke(
        main, ["run", "-A", "examples.auction", "--json", str(tmp_path / "bids.csv")]
    )
    won, unsold = map(json.loads, result.stdout.splitlines())
    assert (won["topic"], won["value"]["price"], unsold["value"]["key"]) == ("winners", "1", "b")
    assert "bids.csv:3: price: 'x'" in result.stderr
    assert "\x1b" not in result.output
    assert result.exit_code == 1


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["-A", "nothing_here", "README.md"], "No module named"),
        (["-A", "examples.loans", "README.md"], "Write TOPIC="),
        (["-A", "examples.loans", "lons=README.md"], "There is no topic"),
        (["-A", "examples.loans", "loans=nothing.csv"], "does not exist"),
        (["-A", "examples.loans", "loans=README.md", "--time", "when"], "no field 'when'"),
    ],
)
def test_wrong_usage_is_named_and_exits_with_two(arguments, cause):
    result = CliRunner().invoke(main, ["run", *arguments])
    assert (result.exit_code, cause in result.stderr) == (2, True)
