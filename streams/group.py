"""A group as it is stored. A closed one is only the time at which it is forgotten."""

import msgspec

from ingather.streams.outcomes import Reason
from ingather.tables.layout import NEVER


class Group(msgspec.Struct, array_like=True, omit_defaults=True, gc=False):
    """Copied before each change. The order of the fields is part of the stored format."""

    began_ms: int
    due_ms: int = NEVER
    limit_ms: int = NEVER
    """The deadline that no member moves. `due_ms` is earlier only through `idle=`."""
    limit_reason: Reason = "never_opened"
    opened: bool = False
    count: int = 0
    target: int | None = None
    value: bytes | None = None
    """The reducer's one value."""
    members: bytes = b""
    opener: bytes | None = None
    senders: bytes = b""
    idle_ms: int = 0
    unfolded: tuple[bytes, ...] = ()
    held: bytes = b""
    """Members that cannot be judged yet, each behind its own time."""
    held_count: int = 0

    def limit(self, time_ms: int, reason: Reason) -> None:
        if time_ms < self.limit_ms:
            self.limit_ms, self.limit_reason = time_ms, reason
