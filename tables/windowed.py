"""A set for each routing key, whose members leave it after a window of time.

The members in a row are one bytes object, which costs the CPU's cache far less than a dict. Each is
0xFF, its text, 0xFE and its expiry in decimal; UTF-8 has neither byte. Once that is full, members
get entries of their own, so a busy key's cost stays flat, and one last member, 0xFD, says
when the last of those expires.
"""

from ingather.tables.expiring import ExpiringEntries
from ingather.tables.state import State

_IN_ROW_BYTES = 768
_OUTSIDE = b"\xff\xfd\xfe"


class WindowedSets:
    def __init__(self, state: State, stage: int, prefix: bytes, window_ms: int) -> None:
        self._outside, self._window_ms = ExpiringEntries(state, stage, prefix), window_ms
        self._time_ms, self._expiry = 0, b"%d" % window_ms

    def add(self, key: str, window: bytes | None, member: str, time_ms: int) -> bytes | None:
        """The window with this member in it, or None if it is there already."""
        if time_ms != self._time_ms:  # under load, many share a millisecond
            self._time_ms, self._expiry = time_ms, b"%d" % (time_ms + self._window_ms)
        label = b"".join((b"\xff", member.encode(), b"\xfe"))
        if window is None:
            return label + self._expiry
        _, is_there, rest = window.rpartition(label)
        if is_there and int(rest.partition(b"\xff")[0]) > time_ms:
            return None
        if len(window) < _IN_ROW_BYTES:
            return b"".join((window, label, self._expiry))
        expires_ms = time_ms + self._window_ms
        if self._outside.get(key, member, time_ms) is not None:
            return None
        self._outside.put(key, member, expires_ms)
        inside, _, outside_ms = window.partition(_OUTSIDE)
        return b"%b%b%d" % (inside, _OUTSIDE, max(expires_ms, int(outside_ms or 0)))


def last_expiry(window: bytes) -> int:
    """Of the member added last, which is not the latest if timestamps were out of order."""
    return int(window.rpartition(b"\xfe")[2])


def unexpired(window: bytes, clock_ms: int) -> bytes | None:
    """What is left of a window whose last member has expired."""
    members = (b"\xff" + part for part in window.split(b"\xff")[1:])
    return b"".join(part for part in members if last_expiry(part) > clock_ms) or None


def listed(window: bytes) -> tuple[list[str], bool]:
    """The members in the row, and whether there are more outside it."""
    inside, outside, _ = window.partition(_OUTSIDE)
    return [part.partition(b"\xfe")[0].decode() for part in inside.split(b"\xff")[1:]], bool(
        outside
    )
