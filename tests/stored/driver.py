"""Drives one engine by hand, so that it can be stopped with work half done."""

import json
from pathlib import Path

import msgspec

from ingather.streams.asking import encode_request
from ingather.streams.backlog import Backlog, StoredRecord, merge
from ingather.streams.engine import Engine, Times
from ingather.streams.turn import Placement
from ingather.tables.layout import Position
from tests.stored.app import IN, TAKE, Event, build

FOLDER = Path(__file__).parent / "format1"
START_MS = 1_893_456_000_000
PAUSE_MS = 60_000
ROUTE, DEAD_LETTERS = "route", "dead-letters"


class Driver:
    def __init__(self, store, now_ms):
        flow = build()
        self._stages = flow.graph.seal().stages
        self.engine = Engine(flow, Placement("stored", 0, 1, "murmur2", ROUTE, DEAD_LETTERS), store)
        self.now_ms, self._offset = now_ms, store.offset
        self._backlogs = {at.topic: Backlog(at) for at in self.engine.checkpoint.positions}
        self.changelog, self.outputs, self.parcels = [], [], []

    def feed(self, topic, value, key=None, headers=()):

        backlog = self._backlogs.setdefault(topic, Backlog(Position(topic, 0, 0)))
        record = StoredRecord(backlog.offset, self.now_ms, key, value, headers)
        backlog.add([record], record.offset + 1)
        self.engine.step(merge([backlog], 1, self.now_ms), self.now_ms)

    def send(self, key, *ns, note="", topic=IN):
        for n in ns:
            output = topic.encode(Event(key=key, n=n, note=note))
            self.feed(output.topic, output.value, output.key, output.headers)

    def ask(self, id, key, n):
        output = encode_request(TAKE, Event(key=key, n=n), id, "client", None)
        self.feed(output.topic, output.value, output.key, output.headers)

    def commit(self):
        outputs, parcels, changes = self.engine.seal(self._backlogs.values(), self.now_ms)
        self.outputs += outputs
        self.parcels += [parcel.value for parcel in parcels]
        self.changelog += changes.items()
        self._offset += len(changes)
        self.engine.settle(self._offset)

    def deliver(self):
        self.commit()
        while self.parcels:
            self.feed(ROUTE, self.parcels.pop(0))
            self.commit()

    def catch_up(self, passing_ms=0):
        """Deliver what is on its way, and let each stage's clock reach the present."""
        self.now_ms += passing_ms
        for stage in range(self._stages):
            times = [Times(self.now_ms * (n <= stage)) for n in range(self._stages)]
            self.deliver()
            while self.engine.advance(times, self.now_ms, 256):
                self.deliver()
        self.commit()

    def take(self, topic):
        taken = [json.loads(output.value) for output in self.outputs if output.topic == topic]
        self.outputs = [output for output in self.outputs if output.topic != topic]
        return taken


def save_log(name, records):
    """A line for each record: its key and its value, in base64."""
    (FOLDER / name).write_bytes(msgspec.json.Encoder().encode_lines(records))


def load_log(name):
    decoder = msgspec.json.Decoder(tuple[bytes | None, bytes | None])
    return decoder.decode_lines((FOLDER / name).read_bytes())
