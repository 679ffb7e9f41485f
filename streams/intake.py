"""Takes one topic's records in: decodes each, and gives it its turn or sends it to its owner."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from ingather.streams import dead_letters
from ingather.streams.backlog import Backlog, Record, check_read, place_of
from ingather.streams.broadcast import Broadcast
from ingather.streams.errors import RecordError
from ingather.streams.freezer import tag_of
from ingather.streams.graph import Source
from ingather.streams.keys import as_text
from ingather.streams.route import Forwarded
from ingather.streams.step import Step
from ingather.streams.wiring import Wiring, fan_out
from ingather.tables.errors import Halt
from ingather.tables.layout import NEVER
from ingather.tables.rows import Row


class Intake(Step):
    def __init__(self, source: Source, wiring: Wiring) -> None:
        super().__init__(f"read({source.topic.name})", wiring.turn)
        turn = wiring.turn
        self._source = source = replace(source, topic=turn.placement.topic(source.topic))
        self._gate = wiring.gates[0]
        self._is_gated = source.keyed and not wiring.graph.is_urgent(source.topic.name)
        self._broadcast = Broadcast(source, wiring) if source.signals else None
        self._traffic = f"in:{source.topic.name}"
        codec, inlet = source.topic.codec, fan_out([wiring.inlet(node) for node in source.streams])
        merge_headers = codec.merge_headers if codec.has_headers else None
        self._way_in = merge_headers, codec.parse, source.where, source.topic.key, inlet
        self._tag = tag_of(source.topic.name)

    def take(self, backlog: Backlog, records: Sequence[Record]) -> None:
        placement = self.turn.placement
        self.turn.backlog = backlog
        if backlog.partition % placement.partitions == placement.partition:
            self.turn.state.add_traffic(self._traffic, len(records))
            self.handle(records)
        if self._broadcast:
            for record in records:
                self._broadcast.take(record)

    def handle(self, records: Iterable[Record]) -> None:
        # The hot loop. Names are bound once, and each object is freed while the CPU's cache
        # still holds it.
        turn, gate, tag = self.turn, self._gate, self._tag
        merge_headers, parse, where, key_of, inlet = self._way_in
        recent = turn.state.rows.recent
        open_until_ms = gate.open_until_ms if self._is_gated else NEVER
        size_bytes = handled = 0
        timestamp_ms: int | None = None
        time_ms = turn.now_ms
        for record in records:
            turn.record = record
            try:
                document = record.value
                if document is None:
                    self._tombstone(record)
                    continue
                if merge_headers:
                    document = merge_headers(document, record.headers)
                size_bytes += len(document)
                value = parse(document)
                if where is not None and not where(value):
                    self.count("filtered")
                    continue
                key = key_of(value)
                if type(key) is not str or (row := recent.get(key)) is None:
                    key = as_text(key, "routing key")
                    if (row := recent.get(key) or self._load_or_forward(key, record)) is None:
                        continue
                if record.timestamp != timestamp_ms:
                    timestamp_ms = record.timestamp
                    time_ms = gate.time_of(timestamp_ms)
                if time_ms > open_until_ms:
                    item, open_until_ms = self._packed(record), -1
                    place_ms = place_of(timestamp_ms, turn.now_ms)
                    gate.hold(f"{item.topic} {item.partition}", place_ms, item)
                    continue
            except (Halt, MemoryError):
                raise
            except Exception as undecodable:
                turn.row = []
                dead_letters.report_failure(turn, undecodable, self.name)
                continue
            turn.key, turn.row, turn.time_ms = key, row, time_ms
            handled += 1
            if (error := turn.attempt(inlet, value, tag + document)) is not None:
                dead_letters.report_failure(turn, error, self.name)
        turn.unsealed_bytes += size_bytes
        turn.handled += handled

    def _tombstone(self, record: Record) -> None:
        check_read(record)
        if self._source.tombstones == "fail":
            raise RecordError('the record has no value; read(..., tombstones="skip") skips such')
        self.count("tombstones")

    def _load_or_forward(self, key: str, record: Record) -> Row | None:
        turn = self.turn
        if not self._source.keyed:
            return turn.state.rows.decode(None)
        owner = turn.placement.owner(key)
        if owner == turn.placement.partition:
            return turn.state.rows.get(key)
        turn.outbox.add(owner, place_of(record.timestamp, turn.now_ms), self._packed(record))
        return None

    def _packed(self, record: Record) -> Forwarded:
        origin = self.turn.origin
        assert origin
        return Forwarded(*origin, record.key, record.value, record.headers)
