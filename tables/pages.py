"""A list that only grows. Its end stays in the row and the rest is written once, in pages."""

import msgspec

from ingather.tables.layout import side_key
from ingather.tables.state import State

_PAGE_BYTES = 4096
_ITEM_OVERHEAD_BYTES = 16  # also bounds how many tiny items a row holds


class PagedList(msgspec.Struct, frozen=True, array_like=True, gc=False):
    size_bytes: int = 0
    pages: int = 0
    tail: tuple[bytes, ...] = ()


EMPTY = PagedList()


class Pages:
    """The pages of one such list for each routing key."""

    def __init__(self, state: State, prefix: bytes) -> None:
        self._state, self._prefix = state, prefix

    def append(self, key: str, items: PagedList, item: bytes) -> PagedList:
        size_bytes = items.size_bytes + len(item) + _ITEM_OVERHEAD_BYTES
        tail = items.tail + (item,)  # noqa: RUF005 (unpacking builds a list first)
        if size_bytes // _PAGE_BYTES == items.size_bytes // _PAGE_BYTES:
            return PagedList(size_bytes, items.pages, tail)
        self._state.put(self._page_key(key, items.pages), msgspec.msgpack.encode(tail))
        return PagedList(size_bytes, items.pages + 1)

    def read(self, key: str, items: PagedList) -> list[bytes]:
        found: list[bytes] = []
        for number in range(items.pages):
            page = self._state.entries.get(self._page_key(key, number))
            assert page is not None, "a row and its pages commit together"
            found += msgspec.msgpack.decode(page)
        return [*found, *items.tail]

    def delete(self, key: str, items: PagedList) -> None:
        for number in range(items.pages):
            self._state.put(self._page_key(key, number), None)

    def _page_key(self, key: str, number: int) -> bytes:
        return side_key(self._prefix, key, number.to_bytes(4))
