"""Ids kept inside the document that they changed, for stores with no transaction across two."""

from datetime import datetime, timedelta

from pydantic import Field, RootModel

from ingather.streams.errors import RecordError
from ingather.streams.keys import Key, as_text

MAX_IDS = 10_000


class RecentIds(RootModel[dict[str, datetime]]):
    """A field for a document. It maps each id to the time at which it is forgotten."""

    root: dict[str, datetime] = Field(default_factory=dict)

    def claim(self, id: Key, *, at: datetime, remember: timedelta) -> bool:
        """Note an id. Returns False if it is noted already, and the event must not be applied."""
        text = as_text(id, "id")
        if text in self.root and self.root[text] > at:
            return False
        # Only what a whole further window has passed over, as `at` can step back a little.
        kept = {other: expiry for other, expiry in self.root.items() if expiry + remember > at}
        if len(kept) >= MAX_IDS:  # dropping one early would let its repeat in
            raise RecordError(f"a document holds up to {MAX_IDS:,} ids; use dedup or an inbox")
        self.root = kept | {text: at + remember}
        return True
