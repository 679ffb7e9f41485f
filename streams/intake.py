"""Takes one topic's records in: decodes each, finds its row, and gives it its turn."""

from collections.abc import Sequence
from typing import Any

from ingather.streams import dead_letters
from ingather.streams.backlog import Backlog, Record
from ingather.streams.errors import RecordError, WrongPartition
from ingather.streams.graph import Source, Wiring, fan_out
from ingather.streams.keys import as_text, partition_of
from ingather.streams.step import Step
from ingather.tables.errors import Halt
from ingather.tables.rows import Row


class Intake(Step):
    def __init__(self, source: Source, wiring: Wiring) -> None:
        super().__init__(f"read({source.topic.name})", wiring.turn)
        turn, self._source = wiring.turn, source
        self._tag = turn.freezer.tag(source.topic.name)
        self._inlet = fan_out([wiring.inlet(node) for node in source.streams])
        self._reached: list[object] = []
        self._signals = [
            (wiring.step(name), path(turn, lambda value, _: self._reached.append(value)))
            for name, path in source.signals
        ]
        self.size_bytes = 0
        """Of the records since the last commit."""

    def take(self, backlog: Backlog, records: Sequence[Record]) -> None:
        placement = self.turn.placement
        self.turn.backlog = backlog
        if backlog.partition % placement.partitions == placement.partition:
            self._handle(records)
        if self._signals:
            for record in records:
                self._signal(record)

    def _handle(self, records: Sequence[Record]) -> None:
        # The hot loop. Names are bound once, and each object is freed while the CPU's cache
        # still holds it.
        turn, source, inlet, tag = self.turn, self._source, self._inlet, self._tag
        state, now_ms, attempt = turn.state, turn.now_ms, turn.attempt
        clock_ms, recent, undo = state.checkpoint.clock_ms, state.rows.recent, state.undo
        codec, key_of, where = source.topic.codec, source.topic.key, source.where
        parse, has_headers = codec.parse, bool(codec.header_fields)
        size_bytes = 0
        error: Exception | None
        for turn.record in records:
            record = turn.record
            try:
                document = record.value
                if document is None:
                    self._tombstone()
                    continue
                size_bytes += len(document)
                if has_headers:
                    document = codec.merge_headers(document, record.headers)
                value = parse(document)
                if where is not None and not where(value):
                    self.count("filtered")
                    continue
                key = key_of(value)
                if type(key) is not str or (row := recent.get(key)) is None:
                    key = as_text(key, "routing key")
                    row = recent.get(key) or self._load(key)
            except (Halt, MemoryError):
                raise
            except Exception as undecodable:
                turn.row = []
                dead_letters.report_failure(turn, undecodable, self.name)
                continue
            time_ms = record.timestamp or now_ms
            turn.time_ms = (
                clock_ms if time_ms < clock_ms else time_ms if time_ms < now_ms else now_ms
            )
            turn.key, turn.row = key, row
            error = attempt(inlet, value, tag + document)
            if error is not None:
                dead_letters.report_failure(turn, error, self.name)
        undo.clear()
        self.size_bytes += size_bytes

    def _tombstone(self) -> None:
        if self._source.tombstones == "fail":
            raise RecordError('the record has no value; read(..., tombstones="skip") skips such')
        self.count("tombstones")

    def _load(self, key: str) -> Row:
        turn = self.turn
        if not self._source.keyed:
            return turn.state.rows.decode(None)
        owner = partition_of(key.encode(), turn.placement.partitions)
        if owner != turn.placement.partition:
            assert turn.backlog
            assert turn.record
            raise WrongPartition(
                f"The record at offset {turn.record.offset} of {turn.backlog.topic} partition "
                f"{turn.backlog.partition} has the routing key {key!r}, which belongs to "
                f"partition {owner} of {turn.placement.partitions}. Handling it could start a "
                "second group. Producers must send the routing key as the Kafka key and place it "
                "by murmur2 (with confluent-kafka or kcat, set partitioner=murmur2_random), on a "
                f"topic of {turn.placement.partitions} partitions. Write the records that way to "
                "a new topic, and read that one."
            )
        return turn.state.rows.load(key)

    def _signal(self, record: Record) -> None:
        """Every task sees the record, but only one counts it or reports its failure."""
        turn, source = self.turn, self._source
        time_ms = max(
            min(record.timestamp or turn.now_ms, turn.now_ms), turn.state.checkpoint.clock_ms
        )
        for aggregator, path in self._signals:

            def probe(*_: Any, path: Any = path) -> None:
                value = source.topic.decode(record.value or b"", record.headers)
                if source.where is None or source.where(value):
                    as_text(source.topic.key(value), "routing key")
                    path(value, None)

            turn.row = []
            self._reached.clear()
            if turn.attempt(probe, None, None) is None and self._reached:
                aggregator.signal_all(time_ms)
            turn.state.undo_to(0)
