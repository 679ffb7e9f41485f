"""The store as the engine sees it: with the writes that Kafka has not committed yet on top."""

from ingather.tables.layout import Changes
from ingather.tables.store import Store


class Entries:
    def __init__(self, store: Store) -> None:
        self._store = store
        self.pending: Changes = {}
        self._committing: Changes = {}

    def get(self, key: bytes) -> bytes | None:
        if key in self.pending:
            return self.pending[key]
        if key in self._committing:
            return self._committing[key]
        return self._store.get(key)

    def scan(self, prefix: bytes, start: bytes, limit: int) -> list[tuple[bytes, bytes]]:
        """Up to `limit` entries under `prefix`, from `start` on."""
        newer = {
            key: value
            for layer in (self._committing, self.pending)
            for key, value in layer.items()
            if key.startswith(prefix) and key >= start
        }
        deleted = sum(value is None for value in newer.values())
        merged = dict(self._store.scan(prefix, start, limit + deleted)) | newer
        return sorted((key, value) for key, value in merged.items() if value is not None)[:limit]

    def seal(self) -> Changes:
        """Hand the pending writes to a commit. The one before it must have settled."""
        self._committing, self.pending = self.pending, {}
        return self._committing

    def settle(self, offset: int) -> None:
        """Kafka holds the sealed writes, and they end before this changelog offset."""
        self._store.apply(self._committing.items(), offset)
        self._committing = {}
