"""Sends events and commands from a service that is no worker.

It makes no topic and joins no group. It names one partition of a command's reply topic in each
request, and reads that partition from where it ended when the client first needed it.
"""

import asyncio
import base64
import contextlib
import itertools
import random
import re
import uuid
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from datetime import timedelta
from typing import Any, Self, TypeVar

from aiokafka.errors import KafkaConnectionError

from ingather.agents.clock import now_ms
from ingather.agents.cluster import REQUEST_TIMEOUT_MS
from ingather.agents.errors import PASSING, Retake, is_permanent
from ingather.agents.fetcher import reading
from ingather.agents.producing import producing, write_all
from ingather.streams.asking import encode_query, encode_request, read_answer
from ingather.streams.checks import check_duration
from ingather.streams.command import Command, Reply, read_reply
from ingather.streams.errors import CommandFailed, OutcomeUnknown
from ingather.streams.keys import MAX_KEY_CHARS, Key, as_text
from ingather.streams.topic import Output, Topic
from ingather.tables.layout import NEVER, Position

Q = TypeVar("Q")
A = TypeVar("A")
R = TypeVar("R")

TIMEOUT = timedelta(seconds=30)
_RETRY_S = 0.1


class Client:
    """Use it with `async with`. Further arguments, such as SASL and TLS, are aiokafka's."""

    def __init__(self, brokers: str | Sequence[str], **connection: Any) -> None:
        if not isinstance(brokers, Iterable):
            raise TypeError('A client takes addresses of brokers, such as "127.0.0.1:9092".')
        hosts = brokers.split(",") if isinstance(brokers, str) else brokers
        servers = [host.removeprefix("kafka://") for host in hosts]
        self._settings = {
            "request_timeout_ms": REQUEST_TIMEOUT_MS,
            **connection,
            "bootstrap_servers": servers,
        }
        self._name, self._serials = uuid.uuid4().hex, itertools.count()
        self._waiters: dict[bytes, asyncio.Future[Reply]] = {}
        self._reply_partitions: dict[str, int] = {}
        self._preparing = asyncio.Lock()
        self._jobs: list[asyncio.Task[None]] = []

    async def __aenter__(self) -> Self:
        async with contextlib.AsyncExitStack() as stack:
            try:
                self._cluster, self._fetcher = await stack.enter_async_context(
                    reading(self._settings, [])
                )
                self._producer = await stack.enter_async_context(producing(self._settings))
            except KafkaConnectionError as error:
                error.add_note("Check the address and credentials, or start `ingather broker`.")
                raise
            self._connections = stack.pop_all()
        self._jobs = [asyncio.create_task(self._cluster.refresh_forever())]
        return self

    async def __aexit__(self, *_: object) -> None:
        jobs, self._jobs = self._jobs, []
        for job in jobs:
            job.cancel()
        await asyncio.gather(*jobs, return_exceptions=True)
        self._reply_partitions.clear()
        await self._connections.aclose()

    async def send(self, topic: Topic[Q], event: Q, *, timeout: timedelta = TIMEOUT) -> None:
        """Returns once Kafka holds the event. After a TimeoutError it may or may not."""
        if not isinstance(topic, Topic):
            raise TypeError("send() takes a Topic. For a Command, use call() or submit().")
        output = topic.encode(event)
        async with asyncio.timeout(check_duration(timeout, "timeout") / 1000):
            await self._write(topic, output)

    async def submit(
        self,
        command: Command[Q, Any, Any],
        request: Q,
        *,
        id: str | None = None,
        expires: timedelta | None = None,
        timeout: timedelta = TIMEOUT,
    ) -> str:
        """Returns the command's id once Kafka holds it. Ask for its `outcome` later."""
        id = _id_for(command, request, id)
        output = encode_request(command, request, id, None, _expiry(expires))
        async with self._within(timeout, id, command):
            await self._prepare(command)
            await self._write(command.topic, output)
        return id

    async def call(
        self,
        command: Command[Q, A, R],
        request: Q,
        *,
        id: str | None = None,
        expires: timedelta | None = None,
        timeout: timedelta = TIMEOUT,
    ) -> A | R:
        """Returns the acceptance or the rejection. After OutcomeUnknown, retry with the same id."""
        id, expires_ms = _id_for(command, request, id), _expiry(expires)
        return await self._ask(
            command, id, timeout, lambda to: encode_request(command, request, id, to, expires_ms)
        )

    async def outcome(
        self,
        command: Command[Any, A, R],
        id: str,
        *,
        key: Key | None = None,
        timeout: timedelta = TIMEOUT,
    ) -> A | R:
        """What `call` would have returned or raised. An id of your own needs its routing key."""
        if not isinstance(command, Command):
            raise TypeError("Write outcome(COMMAND, id).")
        id = as_text(id, "id")
        text = _key_in(id) if key is None else as_text(key, "key")
        return await self._ask(command, id, timeout, lambda to: encode_query(command, text, id, to))

    async def _ask(
        self,
        command: Command[Any, A, R],
        id: str,
        timeout: timedelta,
        encode: Callable[[str], Output],
    ) -> A | R:
        async with self._within(timeout, id, command):
            partition = await self._prepare(command)
            address = f"{partition}:{self._name}-{next(self._serials)}"
            waiter = self._waiters[address.encode()] = asyncio.get_running_loop().create_future()
            try:
                await self._write(command.topic, encode(address))
                reply = await waiter
            finally:
                del self._waiters[address.encode()]
        return read_answer(command, reply)

    @contextlib.asynccontextmanager
    async def _within(
        self, timeout: timedelta, id: str, command: Command[Any, Any, Any]
    ) -> AsyncIterator[None]:
        try:
            async with asyncio.timeout(check_duration(timeout, "timeout") / 1000):
                yield
        except TimeoutError:
            cause = f"no answer within {timeout.total_seconds():g} s"
            if command.replies.name not in self._cluster.sizes:
                cause += f"; {command.replies.name} does not exist, so has a worker ever run?"
            raise OutcomeUnknown(id, cause) from None
        except PASSING as error:
            raise (CommandFailed if is_permanent(error) else OutcomeUnknown)(
                id, repr(error)
            ) from error

    async def _write(self, topic: Topic[Any], output: Output) -> None:
        self._check_open()
        await write_all(self._producer, topic, [output])

    async def _prepare(self, command: Command[Any, Any, Any]) -> int:
        """Start to read the command's replies, before anything that could cause one is sent."""
        self._check_open()
        replies, cluster = command.replies.name, self._cluster
        while replies not in self._reply_partitions:
            async with self._preparing:
                if replies in self._reply_partitions:
                    break
                cluster.topics |= {replies, command.topic.name}
                try:
                    await cluster.refresh()
                    if {replies, command.topic.name} <= cluster.sizes.keys():
                        partition = random.randrange(cluster.sizes[replies])
                        _, end = await cluster.span((replies, partition))
                        self._reply_partitions[replies] = partition
                        start = Position(replies, partition, end)
                        self._jobs.append(asyncio.create_task(self._listen(start)))
                        break
                except PASSING as error:
                    if is_permanent(error):
                        raise
            await asyncio.sleep(_RETRY_S)
        return self._reply_partitions[replies]

    async def _listen(self, start: Position) -> None:
        try:
            async with contextlib.aclosing(self._fetcher.read(start, NEVER)) as batches:
                async for records, _ in batches:
                    for record in records:
                        waiter = self._waiters.get(record.key or b"")
                        if waiter and not waiter.done():  # a doubled reply finds it done or gone
                            with contextlib.suppress(ValueError):
                                waiter.set_result(read_reply(record.value or b""))
        except (Retake, *PASSING):
            del self._reply_partitions[start.topic]  # the next request starts to read afresh

    def _check_open(self) -> None:
        if not self._jobs:
            raise RuntimeError("Use the client inside `async with Client(...) as client:`.")


def _expiry(expires: timedelta | None) -> int | None:
    return None if expires is None else now_ms() + check_duration(expires, "expires")


def _id_for(command: Command[Q, Any, Any], request: Q, given: str | None) -> str:
    """A new one holds the routing key, since an outcome is stored with that key's state."""
    if not isinstance(command, Command):
        raise TypeError("call() and submit() take a Command. For a Topic, use send().")
    if given is not None:
        return as_text(given, "id")
    key = as_text(command.topic.key(command.topic.codec.conform(request)), "routing key")
    name = uuid.uuid4().hex
    id = f"{name}.{base64.urlsafe_b64encode(key.encode()).decode().rstrip('=')}"
    return id if len(id) <= MAX_KEY_CHARS else name


def _key_in(id: str) -> str:
    if found := re.fullmatch(r"[0-9a-f]{32}\.([\w-]*)", id, re.ASCII):
        return base64.urlsafe_b64decode(found[1] + "==").decode()
    raise ValueError("This id does not hold the request's routing key, so pass that as key=.")
