"""Whether this code can open a flow's stored state. It changes nothing."""

import contextlib
import tempfile
from pathlib import Path

from ingather.agents.restore import restore, starting_positions
from ingather.agents.site import Site
from ingather.streams.engine import Engine
from ingather.streams.reader import Reader
from ingather.tables.errors import Halt
from ingather.tables.layout import CHECKPOINT, ROW, Checkpoint
from ingather.tables.store import Store


async def check_partition(site: Site, partition: int) -> tuple[int, str | None]:
    """Restores it to a scratch folder and decodes all of it. Returns its keys and any problem."""
    keys = 0
    with tempfile.TemporaryDirectory() as folder, contextlib.closing(Store(Path(folder))) as store:
        try:
            await restore(site, partition, store)
            checkpoint = Checkpoint.decode(store.get(CHECKPOINT))
            checkpoint.positions = [at for at in checkpoint.positions if at.topic != site.route]
            await starting_positions(site, partition, checkpoint)
            reader = Reader(Engine(site.flow, site.placement(partition), store), store)
            for entry, _ in store.items():
                if entry.startswith(ROW):
                    reader.story(entry[len(ROW) :].decode(), everything=True)
                    keys += 1
        except Halt as error:
            return keys, str(error)
    return keys, None
