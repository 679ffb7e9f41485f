"""A loan broker asks several banks and offers the best rate, or the first that is good enough."""

from datetime import timedelta

import faust
from pydantic import BaseModel

from ingather import Flow, Incomplete, Topic
from ingather.faust import attach


class Loan(BaseModel):
    id: str
    banks: list[str]
    good_rate: float


class Ask(BaseModel):
    loan: str
    bank: str


class Quote(Ask):
    rate: float


LOANS = Topic("loans", Loan, key=lambda loan: loan.id)
ASKS = Topic("asks", Ask, key=lambda ask: ask.bank)
QUOTES = Topic("quotes", Quote, key=lambda quote: quote.loan)
OFFERS = Topic("offers", Quote, key=lambda quote: quote.loan)
NO_OFFER = Topic("no-offer", Incomplete[Quote], key=lambda outcome: outcome.key)

flow = Flow("broker")
loans = flow.read(LOANS)
loans.split(lambda loan: [Ask(loan=loan.id, bank=bank) for bank in loan.banks]).to(ASKS)
best = (
    flow.read(QUOTES)
    .gather("quotes", opened_by=loans, distinct=lambda q: q.bank, remember=timedelta(days=1))
    .until(
        expect=lambda loan: loan.banks,  # an uninvited bank does not count
        timeout=timedelta(seconds=30),
        match=lambda quote, loan: quote.rate <= loan.good_rate,
    )
    .lowest(lambda quote: quote.rate)
)
best.values.to(OFFERS)
best.incomplete.to(NO_OFFER)  # no bank answered

app = faust.App("loans")
attach(app, flow)
