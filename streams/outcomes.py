"""What comes out of a flow besides bare values. All are models, so a topic can carry them."""

from typing import Any, Generic, Literal

from pydantic import BaseModel
from typing_extensions import TypeVar

T_co = TypeVar("T_co", covariant=True)
O_co = TypeVar("O_co", covariant=True, default=Any)

Reason = Literal[
    "count",
    "expect",
    "match",
    "is_complete",
    "timeout",
    "idle",
    "at",
    "signal",
    "signal_all",
    "give_up_after",
    "give_up_if",
    "never_opened",
    "released",
    "given_up",
]
"""Why a group closed: the name of the condition that was met first."""

R_co = TypeVar("R_co", covariant=True)
U = TypeVar("U")

LateReason = Literal["closed", "already_open", "unexpected"]
LetterReason = Literal["failed", "late", "incomplete", "gap", "unanswered"]


class Result(BaseModel, Generic[T_co, O_co], frozen=True):
    """A group's answer, and how it came about."""

    key: str
    value: T_co
    reason: Reason
    count: int
    missing: list[str]
    """Those in `expect=` who never answered."""
    opener: O_co


class Incomplete(BaseModel, Generic[T_co, O_co], frozen=True):
    """A group that closed without an answer."""

    key: str
    members: list[T_co]
    reason: Reason
    missing: list[str]
    """Those in `expect=` who never answered."""
    opener: O_co | None


class Late(BaseModel, Generic[T_co], frozen=True):
    """A member or an opener that its group did not take."""

    key: str
    value: T_co
    reason: LateReason


class Gap(BaseModel, frozen=True):
    """Event numbers, from `first` to `last`, that have not come within `gap_timeout`."""

    key: str
    first: int
    last: int
    waiting: int
    """How many later events are in the buffer."""
    status: Literal["waiting", "skipped", "abandoned"]


class Part(BaseModel, Generic[T_co], frozen=True):
    """One of the values that a parent was split into."""

    value: T_co
    parent: str
    index: int
    total: int

    @property
    def id(self) -> str:
        return f"{self.parent}/{self.index}"

    def holding(self, value: U) -> "Part[U]":
        """The same place in the parent, with what has become of the value."""
        return Part(value=value, parent=self.parent, index=self.index, total=self.total)


class Answer(BaseModel, Generic[T_co, R_co], frozen=True):
    """A value that a command was called for, with the acceptance or rejection."""

    asked: T_co
    reply: R_co


class Unanswered(BaseModel, Generic[T_co], frozen=True):
    """A value whose command got neither. Only if the reason is "unknown" may it have run."""

    key: str
    id: str
    asked: T_co
    reason: Literal["failed", "expired", "unknown"]
    error: str


class Origin(BaseModel, frozen=True):
    topic: str
    partition: int
    offset: int
    timestamp_ms: int | None


class DeadLetter(BaseModel, frozen=True, ser_json_bytes="base64", val_json_bytes="base64"):
    """What failed, or went to a side stream that the flow neither routes nor drops."""

    flow: str
    step: str
    reason: LetterReason
    error: str
    routing_key: str | None
    origin: Origin | None
    """The input record behind it, unless a deadline or a stored value was."""
    key: bytes | None
    value: bytes | None
    headers: list[tuple[str, bytes | None]]
    resume: tuple[str, bytes] | None = None
    """For `ingather redrive`: the step that takes a stored value in again, and that value."""
    truncated: bool = False
    """The record was too large to copy whole. Its origin says where it is."""
