import itertools
from datetime import timedelta
from decimal import Decimal

import pytest

from examples import auction, audit, loans, market, out_of_order, packages, shop
from ingather import OutcomeUnknown
from ingather.testing import Simulation


def test_auction():
    def bid(id, price):
        return auction.Bid(id=id, auction="bolts", vendor=id, price=price)

    sim = Simulation(auction.flow)
    sim.send(auction.BIDS, bid("a", 5), bid("a", 5), bid("b", 3), bid("c", 3), bid("d", 1))
    assert sim.take(auction.WINNERS) == [bid("b", 3)]
    assert [late.value for late in sim.take(auction.LATE_BIDS)] == [bid("d", 1)]


def test_loan_broker():
    def quote(loan, bank, rate):
        return loans.Quote(loan=loan, bank=bank, rate=rate)

    sim = Simulation(loans.flow)
    sim.send(loans.LOANS, *(loans.Loan(id=id, banks=["a", "b", "c"], good_rate=2) for id in "XYZ"))
    assert len(sim.take(loans.ASKS)) == 9
    sim.send(loans.QUOTES, quote("X", "a", 4.1), quote("X", "b", 3.5), quote("Y", "c", 1.9))
    sim.advance(timedelta(seconds=29))
    assert sim.take(loans.OFFERS) == [quote("Y", "c", 1.9)]
    sim.crash()
    sim.advance(timedelta(seconds=1))
    assert sim.take(loans.OFFERS) == [quote("X", "b", 3.5)]
    assert [(i.key, i.missing) for i in sim.take(loans.NO_OFFER)] == [("Z", ["a", "b", "c"])]


def test_missing_message_detector():
    sim = Simulation(audit.flow)
    sim.send(audit.PROCESSED, audit.Processed(id="1", result="ok"))
    sim.send(audit.SENT, audit.Sent(id="1"), audit.Sent(id="2"), audit.Sent(id="2"))
    sim.advance(timedelta(seconds=30))
    assert sim.take(audit.CHECKED) == [audit.Processed(id="1", result="ok")]
    assert sim.take(audit.LOST) == [audit.Lost(id="2", missing=["Processed"])]


def test_market_close():
    def trade(symbol, shares):
        return market.Trade(symbol=symbol, shares=shares, price=Decimal("0.10"))

    sim = Simulation(market.flow)
    for _ in ("Monday", "Tuesday"):
        sim.send(market.TRADES, trade("A", 1), trade("B", 5), trade("A", 2))
        sim.advance(timedelta(hours=7))
        sim.send(market.BELLS, market.Bell(market="main"))
        sim.send(market.TRADES, trade("A", 100))
        turnover = {day.symbol: day.turnover for day in sim.take(market.SUMMARIES)}
        assert turnover == {"A": Decimal("0.30"), "B": Decimal("0.50")}
        assert [letter.reason for letter in sim.dead_letters()] == ["late"]
        sim.advance(timedelta(hours=17))


def test_packages_end_the_same_in_every_order():
    sim = Simulation(packages.flow)
    for index, order in enumerate(itertools.permutations(range(4))):
        events = out_of_order.history(str(index))
        for position in order:
            sim.send(*events[position])
        assert sim.get(packages.lines, index) == packages.Line(
            status="placed", package=f"for-{index}", package_deleted=True, applied=4
        )
        assert [change.may_cancel for change in sim.take(packages.CHANGES)] == [False] * 3 + [True]


def test_a_line_is_cancelled_only_once_its_gap_has_closed_and_it_is_placed():
    sim, cancel = Simulation(packages.flow), packages.Cancel(line="x")
    created, in_transit, deleted, placed = out_of_order.history("x")
    for event in (created, in_transit):
        sim.send(*event)
    assert sim.call(packages.CANCEL, cancel) == packages.Refused(status="in_transit")
    sim.send(*placed)
    with pytest.raises(OutcomeUnknown):
        sim.call(packages.CANCEL, cancel, id="again")
    sim.send(*deleted)
    assert sim.outcome(packages.CANCEL, "again", key="x") == packages.Cancelled()


def test_a_shortage_rejects_the_order_and_releases_its_other_lines():
    def items(**quantities):
        return [shop.Items(sku=sku, quantity=quantity) for sku, quantity in quantities.items()]

    sim = Simulation(shop.flow)
    sim.send(shop.RESTOCKS, *items(nut=10, bolt=3))
    for id, lines in [("1", items(nut=4, bolt=2)), ("2", items(nut=4, bolt=2)), ("3", [])]:
        sim.call(shop.PLACE, shop.Order(id=id, lines=lines))
        sim.crash()
    assert [invoice.order for invoice in sim.take(shop.INVOICES)] == ["1", "3"]
    assert sim.call(shop.LOOK_UP, shop.Lookup(order="2")) == shop.Status(
        status="rejected", short=[shop.OutOfStock(sku="bolt", left=1)]
    )
    assert [sim.get(shop.stock, sku).left for sku in ("nut", "bolt")] == [6, 1]
    assert sim.dead_letters() == []
