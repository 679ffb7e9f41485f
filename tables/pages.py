"""A list that only grows. Its end stays in the row and the rest is written once, in pages.

The part in the row is one bytes object, which costs the CPU's cache far less than a list of them:
a head (how many pages there are, and their size), then each item behind its length.
"""

import struct

from ingather.tables.layout import side_key
from ingather.tables.state import State

MAX_BYTES = 64 << 20

_PAGE_BYTES = 4096
_HEAD = struct.Struct(">II")
_NO_PAGES = _HEAD.pack(0, 0)


class ListFull(Exception):
    pass


class Pages:
    """One such list for each routing key. An empty list is b""."""

    def __init__(self, state: State, prefix: bytes) -> None:
        self._state, self._prefix = state, prefix

    def append(self, key: str, items: bytes, item: bytes) -> bytes:
        items = b"".join((items or _NO_PAGES, len(item).to_bytes(4), item))
        if len(items) < _PAGE_BYTES:
            return items
        pages, size_bytes = _HEAD.unpack_from(items)
        if size_bytes + len(items) > MAX_BYTES:
            raise ListFull(f"a group can store {MAX_BYTES >> 20} MiB")
        self._state.put(self._page_key(key, pages), items[_HEAD.size :])
        return _HEAD.pack(pages + 1, size_bytes + len(items))

    def read(self, key: str, items: bytes) -> list[bytes]:
        found: list[bytes] = []
        if not items:
            return found
        pages = [*map(self._state.entries.get, self._page_keys(key, items)), items[_HEAD.size :]]
        for page in pages:
            assert page is not None, "a row and its pages commit together"
            end = 0
            while end < len(page):
                start = end + 4
                end = start + int.from_bytes(page[end:start])
                found.append(page[start:end])
        return found

    def delete(self, key: str, items: bytes) -> None:
        if items and items[: _HEAD.size] != _NO_PAGES:
            for page_key in self._page_keys(key, items):
                self._state.put(page_key, None)

    def _page_keys(self, key: str, items: bytes) -> list[bytes]:
        pages, _ = _HEAD.unpack_from(items)
        return [self._page_key(key, number) for number in range(pages)]

    def _page_key(self, key: str, number: int) -> bytes:
        return side_key(self._prefix, key, number.to_bytes(4))
