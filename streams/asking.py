"""The asking side of a command, for clients, the simulation and flows alike."""

from typing import Any, TypeVar

from ingather.streams.command import EXPIRES, ID, QUERY, REPLY_TO, Command, Reply
from ingather.streams.errors import CommandExpired, CommandFailed, OutcomeUnknown
from ingather.streams.keys import as_text
from ingather.streams.topic import Output

Q = TypeVar("Q")
A = TypeVar("A")
R = TypeVar("R")

_ERRORS = {"failed": CommandFailed, "expired": CommandExpired, "unknown": OutcomeUnknown}


def encode_request(
    command: Command[Q, Any, Any], request: Q, id: str, reply_to: str | None, expires_ms: int | None
) -> Output:
    topic, key, body, headers, _ = command.topic.encode(request)
    headers = [*headers, (ID, as_text(id, "id").encode())]
    if reply_to is not None:
        headers.append((REPLY_TO, reply_to.encode()))
    if expires_ms is not None:
        headers.append((EXPIRES, b"%d" % expires_ms))
    return Output(topic, key, body, headers)


def encode_query(command: Command[Any, Any, Any], key: str, id: str, reply_to: str) -> Output:
    marks = {ID: id, REPLY_TO: reply_to, QUERY: key}
    return Output(
        command.topic.name, key.encode(), b"", [(n, v.encode()) for n, v in marks.items()]
    )


def read_answer(command: Command[Any, A, R], reply: Reply) -> A | R:
    """The acceptance or the rejection. Raises if the reply is neither."""
    if reply.status not in command.answers:
        raise _ERRORS[reply.status](reply.id or "", reply.error)
    answer: A | R = command.answers[reply.status].parse(bytes(reply.body))
    return answer
