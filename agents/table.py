"""A stateful step as a Faust table: listed, assigned and routed by Faust, read from RocksDB."""

from collections.abc import Iterator
from typing import Any

import faust

from ingather.agents.host import Host
from ingather.streams.errors import RecordError
from ingather.streams.keys import as_text


class StepTable(faust.Table[Any, Any]):
    """Read-only. Its "changelog" is the empty assignment topic, so Faust recovers nothing."""

    def __init__(self, host: Host, name: str, help: str) -> None:
        app, self._host = host.app, host
        assignment = app.topic(
            host.names.assignment, key_serializer="raw", acks=False, allow_empty=True
        )
        super().__init__(
            app,
            name=name,
            help=help,
            store="memory://",
            changelog_topic=assignment,
            beacon=app.tables.beacon,
        )

    async def on_start(self) -> None:
        await self._host.start()  # Faust subscribes to the topic once its tables have started
        await self.add_runtime_dependency(self.data)

    def __getitem__(self, key: object) -> Any:
        try:
            text = as_text(key, "key")
        except RecordError:
            raise KeyError(key) from None
        is_step = self.name in self._host.flow.graph.steps
        if (
            not is_step
            or (state := self._host.reader(text).engine.describe(self.name, text)) is None
        ):
            raise KeyError(key)
        return state

    def __contains__(self, key: object) -> bool:
        return self.get(key) is not None

    def __iter__(self) -> Iterator[Any]:
        raise TypeError(f"The table {self.name} is read by key.")

    def on_key_set(self, key: object, value: object) -> None:
        raise TypeError(f"Only its flow changes the table {self.name}.")

    def on_key_del(self, key: object) -> None:
        self.on_key_set(key, None)
