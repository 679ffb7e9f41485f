from datetime import datetime

import faust
import pytest

from ingather import Flow, FlowError, Gap, Topic
from ingather.faust import attach
from tests.simulated.kit import HOUR, OUT, REPLIES, SIGNALS, Reply, by_key


async def slow(reply):
    return reply


def gather(flow, **options):
    return flow.read(REPLIES).gather("g", remember=HOUR, **options)


def dedup(stream, name="d"):
    return stream.dedup(name, id=by_key, remember=HOUR)


MISTAKES = {
    "reads nothing": lambda flow: None,
    "needs a Topic": lambda flow: flow.read("replies"),
    "needs one Topic": lambda flow: flow.read(REPLIES).to("out"),
    "cannot name a topic": lambda flow: Topic("my topic", Reply, key=by_key),
    "key= needs a function": lambda flow: Topic("t", Reply, key="id"),
    "cannot be a model": lambda flow: Topic("t", Flow, key=by_key),
    r"or A \| B": lambda flow: flow.read([REPLIES, SIGNALS]),
    "Write Reply, with no": lambda flow: Topic("t", Reply(), key=by_key),
    "Make it a pydantic BaseModel": lambda flow: Topic("t", faust.Record, key=by_key),
    "codec= needs an object": lambda flow: Topic("t", Reply, key=by_key, codec="avro"),
    "Give a timedelta": lambda flow: flow.read(REPLIES).gather("g", remember=60),
    "Two steps are named": lambda flow: dedup(dedup(flow.read(REPLIES))),
    "not an async one": lambda flow: flow.read(REPLIES).map(slow),
    r"Nothing reads read\(replies\).map": lambda flow: flow.read(REPLIES).map(by_key),
    "Nothing reads g.values": lambda flow: gather(flow).until(timeout=HOUR).first(),
    r"Write list\(\)": lambda flow: gather(flow).until(timeout=HOUR).fold(list, max),
    "on the very stream": lambda flow: flow.read(REPLIES).split(list).rejoin("whole"),
    "is unfinished": lambda flow: gather(flow).until(timeout=HOUR),
    "needs a limit in time": lambda flow: gather(flow).until(count=3),
    "needs distinct=": lambda flow: gather(flow).until(expect=["a"], timeout=HOUR),
    "list of the senders": lambda flow: gather(flow).until(expect="ab", timeout=HOUR),
    "with a time zone": lambda flow: gather(flow).until(at=datetime(2030, 1, 1)),
    "lambda member: ": lambda flow: gather(flow).until(timeout=HOUR, match=lambda a, b: True),
    "stream of this flow": lambda flow: gather(flow, opened_by=SIGNALS),
    "Add opened_by=": lambda flow: gather(flow, hold_for=HOUR),
    "starting value first": lambda flow: gather(flow).until(timeout=HOUR).fold(lambda: 0, max),
    "to have add": lambda flow: gather(flow).using(Reply),
    "cannot come from a named step": lambda flow: gather(flow).until(
        timeout=HOUR, signal_all=dedup(flow.read(SIGNALS))
    ),
    "has no handler": lambda flow: (flow.read(REPLIES).drop(), flow.table("t", Reply)),
    "pass initial=": lambda flow: flow.table("t", Gap),
    "longer than gap_timeout": lambda flow: flow.read(REPLIES).resequence(
        "r", number=by_key, gap_timeout=HOUR, remember=HOUR
    ),
    "read twice": lambda flow: (flow.read(REPLIES), flow.read(REPLIES, start="latest")),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_mistake_is_named_before_anything_runs(message):
    def define():
        flow = Flow("f")
        MISTAKES[message](flow)
        flow.graph.seal()

    with pytest.raises(FlowError, match=message):
        define()


def test_half_an_aggregator_says_what_comes_next():
    with pytest.raises(AttributeError, match=r"Go on with \.until"):
        gather(Flow("f")).collect()
    with pytest.raises(AttributeError, match=r"Go on with \.lowest"):
        gather(Flow("f")).until(timeout=HOUR).to(OUT)
    with pytest.raises(AttributeError, match=r"Pick one of its streams first: \.values"):
        gather(Flow("f")).until(timeout=HOUR).first().to(OUT)


def test_a_flow_cannot_change_once_attached_or_share_a_table_name():
    app, first, second = faust.App("app"), Flow("first"), Flow("second")
    for flow in (first, second):
        dedup(flow.read(REPLIES)).to(OUT)
    attach(app, first)
    with pytest.raises(FlowError, match="before attach"):
        first.read(SIGNALS)
    with pytest.raises(FlowError, match="already has a table named 'd'"):
        attach(app, second)
