"""The client for code that is not async."""

import asyncio
import threading
from collections.abc import Callable, Coroutine, Sequence
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

from ingather.agents.client import Client

P = ParamSpec("P")
T = TypeVar("T")


def _blocking(
    method: Callable[Concatenate[Client, P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate["BlockingClient", P], T]:
    def wait(self: "BlockingClient", /, *args: P.args, **kwargs: P.kwargs) -> T:
        if not self._thread.is_alive():
            raise RuntimeError("Use the client inside `with BlockingClient(...) as client:`.")
        return asyncio.run_coroutine_threadsafe(
            method(self._client, *args, **kwargs), self._loop
        ).result()

    wait.__doc__ = method.__doc__
    return wait


class BlockingClient:
    """Use it with `with`. It runs a Client in a thread of its own, and threads can share it."""

    def __init__(self, brokers: str | Sequence[str], **connection: Any) -> None:
        self._client = Client(brokers, **connection)
        self._thread = threading.Thread()

    def __enter__(self) -> Self:
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="ingather", daemon=True)
        self._thread.start()
        try:
            _blocking(Client.__aenter__)(self)
        except BaseException:
            self._end_thread()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        try:
            _blocking(Client.__aexit__)(self)
        finally:
            self._end_thread()

    send = _blocking(Client.send)
    submit = _blocking(Client.submit)
    call = _blocking(Client.call)
    outcome = _blocking(Client.outcome)

    def _end_thread(self) -> None:
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()
