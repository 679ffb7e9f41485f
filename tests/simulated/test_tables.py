import functools

import pytest
from pydantic import BaseModel, Field, SecretStr

from ingather import DELETE, Flow, FlowError, Halt
from ingather.testing import CRASH, Simulation
from tests.simulated.kit import HOUR, OUT, REPLIES, REQUESTS, Reply, Request, replies


class Account(BaseModel):
    entries: list[float] = []
    balance: float = Field(0, ge=0)
    pin: SecretStr | None = None


def with_handler(handler, model=Account, **options):
    flow = Flow("test")
    table = flow.table("accounts", model, **options)
    table.on(flow.read(REPLIES))(handler)
    if "emits" in options:
        table.events.to(OUT)
    return flow, table


def book(account, reply):
    account.entries.append(reply.n)
    account.balance += reply.n
    return account


def test_handlers_by_type_deletion_and_emitted_events():
    flow = Flow("test")
    accounts, events = flow.table("accounts", Account, emits=Reply), flow.read(REPLIES | REQUESTS)
    accounts.on(events, Reply)(book)
    accounts.on(events, Request)(lambda account, _: (DELETE, [Reply(n=account.balance)]))
    accounts.events.to(OUT)
    sim = Simulation(flow)
    sim.send(REPLIES, *replies(1), CRASH, *replies(2))
    sim.advance(100_000 * HOUR)
    assert sim.get(accounts, "k") == Account(entries=[1, 2], balance=3)
    assert sim.state("accounts", "k")["balance"] == 3
    sim.send(REQUESTS, Request())
    assert (sim.take(OUT), sim.get(accounts, "k")) == (replies(3), None)


def test_a_state_that_breaks_its_model_fails_the_event_that_made_it():
    flow, accounts = with_handler(book)
    sim = Simulation(flow)
    sim.send(REPLIES, *replies(1, -5, 2))
    assert sim.get(accounts, "k").entries == [1, 2]
    assert ["balance" in letter.error for letter in sim.dead_letters()] == [True]


@pytest.mark.parametrize(
    ("handler", "cause"),
    [
        (lambda account, reply: None, "must return the new Account"),
        (lambda account, reply: (account, reply), "(state, [event, ...])"),
        (lambda account, reply: (account, [reply]), "nothing reads accounts.events"),
        (lambda account, reply: Account(pin="1234"), "changes when it is written"),
    ],
)
def test_a_wrong_return_value_is_named_and_changes_nothing(handler, cause):
    flow, accounts = with_handler(handler)
    sim = Simulation(flow)
    sim.send(REPLIES, Reply())
    assert cause in sim.dead_letters()[0].error
    assert sim.get(accounts, "k") is None


def test_an_event_with_no_handler_is_a_dead_letter():
    flow = Flow("test")
    flow.table("accounts", Account).on(flow.read(REPLIES | REQUESTS), Reply)(book)
    sim = Simulation(flow)
    sim.send(REQUESTS, Request())
    assert "no handler for Request" in sim.dead_letters()[0].error


@pytest.mark.parametrize("stopped", [False, True])
def test_a_windowed_table_forgets_a_quiet_key(stopped):
    flow, accounts = with_handler(book, remember=HOUR)
    sim = Simulation(flow)
    if stopped:
        sim.stop()
    for n, pause in [(1, HOUR), (2, HOUR / 2), (3, HOUR / 2)]:
        sim.send(REPLIES, Reply(n=n))
        sim.advance(pause)
    sim.start()
    assert sim.get(accounts, "k").entries == [2, 3]
    sim.advance(HOUR / 2)
    assert sim.get(accounts, "k") is None


def test_a_changed_model_needs_an_upgrade():
    class Cents(BaseModel):
        cents: int

    def changed(**options):
        handler = lambda account, reply: Cents(cents=account.cents + 1)  # noqa: E731
        return with_handler(handler, Cents, initial=lambda: Cents(cents=0), **options)

    sim = Simulation(with_handler(book)[0])
    sim.send(REPLIES, Reply(n=2))
    sim.start(changed()[0])
    with pytest.raises(Halt, match="upgrade="):
        sim.send(REPLIES, Reply())
    flow, accounts = changed(upgrade=lambda old: {"cents": round(100 * old["balance"])})
    sim.start(flow)
    assert sim.get(accounts, "k") == Cents(cents=201)


def test_a_loop_is_refused():
    flow, accounts = with_handler(book, emits=Reply)
    accounts.on(accounts.events.key_by("payee", lambda reply: reply.who))(book)
    with pytest.raises(FlowError, match="has a loop"):
        Simulation(flow)


def test_a_state_may_cache_a_property_but_not_keep_a_private_attribute():
    class Tally(BaseModel):
        n: int = 0
        _hidden: int = 0

        @functools.cached_property
        def next(self):
            return self.n + 1

    flow = Flow("test")
    table = flow.table("tallies", Tally)

    @table.on(flow.read(REPLIES))
    def count(tally, reply):
        tally.n, tally._hidden = tally.next, reply.n
        return tally

    sim = Simulation(flow)
    sim.send(REPLIES, *(Reply(key="k", n=n) for n in (0, 1, 0)))
    assert sim.get(table, "k").n == 2
    assert ["private" in letter.error for letter in sim.dead_letters()] == [True]
