"""Looks at a partition's committed state. Each call does a bounded amount of work."""

from typing import Any, NamedTuple

import msgspec

from ingather.streams.engine import Engine
from ingather.streams.group import Group
from ingather.tables.layout import NEVER, ROW, TIMER
from ingather.tables.store import Store

_ROWS_PER_SCAN, _SHOWN = 500, 100


class Page(NamedTuple):
    items: list[dict[str, Any]]
    reached: Any
    """Where the scan stopped, or None if it came to the end."""


class Reader:
    def __init__(self, engine: Engine, store: Store) -> None:
        """The engine must never step, so that it sees only what the store holds."""
        self.engine, self._store = engine, store

    def page(self, name: str, prefix: str, after: str | None, limit: int) -> Page:
        """A step's keys in order. It can come back short, as other steps' keys lie between."""
        start = b"" if after is None else ROW + after.encode() + b"\0"
        items: list[dict[str, Any]] = []
        entries = self._store.scan(ROW + prefix.encode(), start, _ROWS_PER_SCAN)
        for entry, _ in entries:
            key = entry[len(ROW) :].decode()
            if (state := self.engine.describe(name, key)) is not None:
                items.append({"key": key, "state": state})
            if len(items) == limit:
                return Page(items, key)
        return Page(items, key if len(entries) == _ROWS_PER_SCAN else None)

    def open_groups(self, name: str, stage: int, start: bytes) -> tuple[Page, bytes]:
        """Those in the next pack of timers, and where the pack after it starts.

        A row's timer is never later than its group's deadline, so all that are due before `reached`
        have been seen.
        """
        packs = self._store.scan(TIMER + bytes([stage]), start, 2)
        items = []
        for _, key in msgspec.msgpack.decode(packs[0][1]) if packs else ():
            if isinstance(key, str):
                step, stored = self.engine.look_up(name, key)
                if isinstance(stored, Group):
                    items.append({"key": key, "state": step.describe(stored)})
        if len(packs) < 2:
            return Page(items, None), b""
        return Page(items, min(int.from_bytes(packs[1][0][2:10]), NEVER)), packs[1][0]

    def story(self, key: str, *, everything: bool = False) -> dict[str, Any]:
        """What each step holds for a key, with the values that it stores."""
        found = {}
        for name in self.engine.step_names:
            step, stored = self.engine.look_up(name, key)
            if stored is not None:
                found[name] = step.tell(stored, NEVER if everything else _SHOWN)
        return found
