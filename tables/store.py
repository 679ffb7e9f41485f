"""One partition's RocksDB. It holds only what Kafka has committed, so it can always be rebuilt."""

import contextlib
import functools
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path

import rocksdict

from ingather.tables.errors import CorruptStore, Halt

BLOCK_CACHE_BYTES = 64 << 20
WRITE_BUFFER_BYTES = 96 << 20

_OFFSET = b"\0offset"  # sorts before every entry, and never goes to the changelog


@functools.cache
def _options() -> rocksdict.Options:
    """Made once, so that all of a process's stores share one cache and one write budget."""
    table = rocksdict.BlockBasedOptions()
    table.set_block_cache(rocksdict.Cache(BLOCK_CACHE_BYTES))
    table.set_cache_index_and_filter_blocks(True)
    table.set_pin_l0_filter_and_index_blocks_in_cache(True)
    table.set_bloom_filter(10, False)
    options = rocksdict.Options(raw_mode=True)
    options.create_if_missing(True)
    options.set_block_based_table_factory(table)
    options.set_write_buffer_manager(rocksdict.WriteBufferManager(WRITE_BUFFER_BYTES, False))
    options.set_write_buffer_size(16 << 20)
    options.set_memtable_prefix_bloom_ratio(0.02)
    options.set_memtable_whole_key_filtering(True)
    options.set_allow_concurrent_memtable_write(False)
    options.set_compression_type(rocksdict.DBCompressionType.lz4())
    options.set_max_open_files(64)
    options.set_keep_log_file_num(2)
    options.set_max_log_file_size(1 << 20)
    return options


class Store:
    def __init__(self, path: Path) -> None:
        self._path = path
        self.offset = 0
        """The changelog offset that comes after what the store holds."""
        self.damage: CorruptStore | None = None
        """What any reader has run into, for the task that can rebuild it."""
        # The changelog is the write-ahead log. Memtables reach the disk whole and in order, so
        # after a crash the store is an earlier, consistent one, with the offset to go on from.
        self._unlogged = rocksdict.WriteOptions()
        self._unlogged.disable_wal = True  # type: ignore[method-assign, assignment]
        try:
            self._open()
        except CorruptStore:
            self.clear()

    def get(self, key: bytes) -> bytes | None:
        try:
            value: bytes | None = self._db.get(key)
        except Exception as error:
            raise self._explain(error) from error
        return value

    def scan(self, prefix: bytes, start: bytes, limit: int) -> list[tuple[bytes, bytes]]:
        """Up to `limit` entries under `prefix`, from `start` on."""
        found: list[tuple[bytes, bytes]] = []
        cursor = self._db.iter()
        try:
            cursor.seek(max(start, prefix, b"\1"))
            while len(found) < limit and cursor.valid() and cursor.key().startswith(prefix):
                found.append((cursor.key(), cursor.value()))
                cursor.next()
            cursor.status()
        except Exception as error:
            raise self._explain(error) from error
        finally:
            del cursor  # a live iterator keeps the lock after close()
        return found

    def items(self) -> Iterator[tuple[bytes, bytes]]:
        """Every entry, in order of key."""
        start = b""
        while entries := self.scan(b"", start, 1000):
            yield from entries
            start = entries[-1][0] + b"\0"

    def apply(self, changes: Iterable[tuple[bytes, bytes | None]], offset: int) -> None:
        """Write changelog records that end before `offset`, all or none."""
        batch = rocksdict.WriteBatch(raw_mode=True)
        put = batch.put
        for key, value in changes:
            if value is None:
                batch.delete(key)
            else:
                put(key, value)
        put(_OFFSET, b"%d" % offset)
        try:
            self._db.write(batch, self._unlogged)
        except Exception as error:
            raise self._explain(error) from error
        self.offset = offset

    def clear(self) -> None:
        self.close()
        shutil.rmtree(self._path)
        self._open()

    def close(self) -> None:
        # A failed last flush loses nothing: the next start reads that much more changelog.
        with contextlib.suppress(Exception):
            self._db.close()

    def _open(self) -> None:
        try:
            self._path.mkdir(parents=True, exist_ok=True)
            self._db = rocksdict.Rdict(str(self._path), _options())
        except Exception as error:
            raise self._explain(error) from error
        self.offset, self.damage = int(self.get(_OFFSET) or 0), None

    def _explain(self, error: Exception) -> Halt:
        # rocksdict raises plain Exceptions, which carry RocksDB's status as text.
        if "Corruption" in str(error) or "No such file" in str(error):
            self.damage = CorruptStore(f"The store in {self._path} is damaged: {error}")
            return self.damage
        return Halt(
            f"RocksDB cannot use {self._path}: {error}. Nothing is lost, as Kafka holds the state. "
            "Free space or repair the disk, then start the worker again."
        )
