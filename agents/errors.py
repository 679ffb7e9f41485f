"""Which failures pass, and which stop a worker."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING

from aiokafka import errors as kafka

from ingather.tables.errors import Halt

if TYPE_CHECKING:  # a client has no need to load it
    import faust

log = logging.getLogger(__name__)


class DataLost(Halt):
    """Kafka no longer holds something that exact results depend on."""

    def __init__(self, what: str, remedy: str) -> None:
        super().__init__(
            f"{what}. Exact results are no longer certain. To go on anyway, stop every worker "
            f"and run `faust -A <app> accept-loss`: {remedy}."
        )


class Retake(Exception):
    """What a task knows is out of date, so it takes its partition afresh."""


PASSING = (kafka.KafkaError, TimeoutError, OSError)

_PERMANENT = (
    kafka.TopicAuthorizationFailedError,
    kafka.GroupAuthorizationFailedError,
    kafka.ClusterAuthorizationFailedError,
    kafka.TransactionalIdAuthorizationFailed,
    kafka.InvalidTransactionTimeout,
    kafka.IncompatibleBrokerVersion,
    kafka.InvalidTopicError,
    kafka.MessageSizeTooLargeError,
    kafka.RecordListTooLargeError,
    kafka.UnsupportedCodecError,
)


def is_permanent(error: BaseException | None) -> bool:
    # aiokafka's sender wraps what it does not expect.
    return error is not None and (isinstance(error, _PERMANENT) or is_permanent(error.__cause__))


def halt_if_permanent(error: BaseException, doing: str) -> None:
    if is_permanent(error):
        raise Halt(
            f"Kafka refused while {doing}, and trying again cannot help: "
            f"{error.__cause__ or error!r}. Nothing is lost. Correct the right or the setting, "
            "then start the worker again."
        ) from error


async def keep_trying(
    job: Callable[[], Awaitable[None]], doing: str, patience_s: float = 60
) -> None:
    deadline = asyncio.get_running_loop().time() + patience_s
    while True:
        try:
            return await job()
        except PASSING as error:
            halt_if_permanent(error, doing)
            if asyncio.get_running_loop().time() > deadline:
                raise Halt(f"Kafka failed for {patience_s} s while {doing}: {error!r}") from error
            await asyncio.sleep(0.1)


async def stop_worker_on_error(
    app: "faust.App", name: str, job: Callable[[], Awaitable[None]]
) -> None:
    try:
        await job()
    except Exception as error:
        if isinstance(error, Halt):
            log.critical("%s has stopped. %s", name, error)
        await app.crash(error)


def check(code: int, subject: object) -> None:
    """Raise the error that a response's code stands for."""
    if code:
        raise kafka.for_code(code)(subject)
