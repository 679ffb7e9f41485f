"""Which failures pass, and which stop a worker."""

from aiokafka import errors as kafka

from ingather.tables.errors import Halt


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


def halt_if_permanent(error: BaseException, doing: str) -> None:
    cause: BaseException | None = error
    while cause is not None:  # aiokafka's sender wraps what it does not expect
        if isinstance(cause, _PERMANENT):
            raise Halt(
                f"Kafka refused while {doing}, and trying again cannot help: {cause!r}. Nothing "
                "is lost. Correct the right or the setting, then start the worker again."
            ) from error
        cause = cause.__cause__


def check(code: int, subject: object) -> None:
    """Raise the error that a response's code stands for."""
    if code:
        raise kafka.for_code(code)(subject)
