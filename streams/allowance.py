"""How much one record may be split into. All of it is in memory until the record is done."""

from ingather.streams.errors import RecordError

MAX_PARTS = 100_000
MAX_PARTS_BYTES = 64 << 20


class Allowance:
    """Splits inside a split share it."""

    def __init__(self, unsealed_bytes: int) -> None:
        self._parts, self._until_bytes = 0, unsealed_bytes + MAX_PARTS_BYTES

    def spend(self, unsealed_bytes: int) -> None:
        """Call it before each part."""
        self._parts += 1
        if self._parts > MAX_PARTS:
            raise RecordError(f"a record can be split into {MAX_PARTS:,} parts, and this has more")
        if unsealed_bytes > self._until_bytes:
            raise RecordError(f"a record's parts can write {MAX_PARTS_BYTES >> 20} MiB in all")
