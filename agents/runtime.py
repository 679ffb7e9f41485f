"""What an app's own agents and views can ask of an attached flow."""

import asyncio
from datetime import timedelta
from typing import Any, TypeVar

from ingather.agents.client import TIMEOUT, Client
from ingather.agents.host import Host, NotHeld
from ingather.agents.settings import connection_settings
from ingather.streams.command import Command
from ingather.streams.keys import Key, as_text
from ingather.streams.table import Table
from ingather.tables.errors import CorruptStore

S = TypeVar("S")
Q = TypeVar("Q")
A = TypeVar("A")
R = TypeVar("R")


class Runtime:
    """What `attach` returns."""

    def __init__(self, host: Host) -> None:
        self._host = host
        self._client: Client | None = None
        self._connecting = asyncio.Lock()

    async def get(self, table: Table[S, Any], key: Key) -> S | None:
        """A table's committed state for a key, or None.

        Waits while the key's partition is being restored. Raises NotHeld if another worker has it.
        """
        text = as_text(key, "key")
        while True:
            try:
                step, stored = self._host.reader(text).engine.look_up(table.name, text)
                return None if stored is None else step.decode(stored)
            except (NotHeld, CorruptStore):
                if not self._host.may_come(text):
                    raise
            await asyncio.sleep(0.05)

    async def call(
        self,
        command: Command[Q, A, R],
        request: Q,
        *,
        id: str | None = None,
        expires: timedelta | None = None,
        timeout: timedelta = TIMEOUT,
    ) -> A | R:
        """As `Client.call`, with the app's brokers and credentials."""
        async with self._connecting:
            if self._client is None:
                settings = connection_settings(self._host.app)
                client = Client(settings.pop("bootstrap_servers"), **settings)
                self._client = await self._host.resources.enter_async_context(client)
        return await self._client.call(command, request, id=id, expires=expires, timeout=timeout)
