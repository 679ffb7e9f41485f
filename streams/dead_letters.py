"""Writes dead letters. This never fails: what does not fit is cut short."""

import sys
import traceback
from pathlib import Path

from pydantic import ValidationError

from ingather.streams.errors import FlowError, RecordError
from ingather.streams.freezer import to_lenient_json
from ingather.streams.outcomes import DeadLetter, LetterReason, Origin
from ingather.streams.route import Rekeyed
from ingather.streams.topic import Output
from ingather.streams.turn import Turn
from ingather.tables.layout import NEVER

_MAX_ERROR_CHARS = 2000
_LIBRARIES = {"ingather", "pydantic", *sys.stdlib_module_names}


def report_failure(
    turn: Turn,
    error: Exception,
    step: str,
    value: bytes | None = None,
    resume: tuple[str, bytes] | None = None,
) -> None:
    """`step` takes the blame unless the error came from a step further on."""
    for frame, _ in traceback.walk_tb(error.__traceback__):
        owner = frame.f_locals.get("self")
        if getattr(owner, "__dict__", {}).get("turn") is turn:  # one of this engine's steps
            step = frame.f_locals["self"].name
    if value is None and isinstance(turn.record, Rekeyed):
        resume = turn.record.step, turn.record.frozen
    letter = _letter(turn, step, "failed", describe(error), value)
    _send(turn, letter.model_copy(update={"resume": resume}) if resume else letter)


def report_late(turn: Turn, step: str, why: str, value: object) -> None:
    """The letter holds the input record if there is one, and otherwise the value."""
    document = to_lenient_json(value) if turn.record is None else None
    _send(turn, _letter(turn, step, "late", why, document))


def report_outcome(turn: Turn, step: str, reason: LetterReason, why: str, outcome: object) -> None:
    """Raises if the outcome is too large, as no topic holds a copy that a cut could point to."""
    _send(turn, _letter(turn, step, reason, why, to_lenient_json(outcome)), whole=True)


def _letter(
    turn: Turn, step: str, reason: LetterReason, error: str, value: bytes | None
) -> DeadLetter:
    """With no value given, the letter is about the record that has the turn."""
    turn.state.count(f"{step}: dead letters")
    record, origin = turn.record if value is None else None, None
    if record and (source := turn.origin):
        topic, partition, offset, timestamp_ms = source
        origin = Origin(topic=topic, partition=partition, offset=offset, timestamp_ms=timestamp_ms)
    if isinstance(record, Rekeyed):
        value = turn.freezer.as_json(record.frozen)
        record = None
    return DeadLetter(
        flow=turn.placement.flow,
        step=step,
        reason=reason,
        error=error,
        routing_key=turn.key if turn.row else None,
        origin=origin,
        key=record.key if record else None,
        value=record.value if record else value,
        headers=list(record.headers) if record else [],
    )


def encode(letter: DeadLetter, room_bytes: int) -> tuple[bytes, bytes]:
    """Its Kafka key and value, cut short if they would not fit."""
    key, value = (letter.routing_key or "").encode(), letter.model_dump_json().encode()
    if len(key) + len(value) > room_bytes:
        parts = (part and part[: room_bytes // 4] for part in (letter.key, letter.value))
        cut: dict[str, object] = dict(
            zip(("key", "value"), parts, strict=True), headers=[], truncated=True
        )
        if letter.resume:  # half of it would be of no use, and its input has had other effects
            cut |= {"resume": None, "origin": None}
        value = letter.model_copy(update=cut).model_dump_json().encode()
    return key, value


def _send(turn: Turn, letter: DeadLetter, *, whole: bool = False) -> None:
    topic = turn.placement.dead_letters
    turn.send(
        Output(topic, *encode(letter, NEVER if whole else turn.placement.room_bytes(topic)), [])
    )


def describe(error: Exception) -> str:
    return _describe(error)[:_MAX_ERROR_CHARS].encode(errors="backslashreplace").decode()


def _describe(error: Exception) -> str:
    if isinstance(error, RecordError | FlowError):
        return str(error)
    if isinstance(error, ValidationError):
        problems = (
            ": ".join(filter(None, [".".join(map(str, problem["loc"])), problem["msg"]]))
            for problem in error.errors(include_input=False)
        )
        return f"not a valid {error.title}: {'; '.join(problems)}"
    text = traceback.format_exception_only(error)[-1].strip()
    if isinstance(error, RecursionError):
        text = f"the value is nested too deeply, or a function calls itself without end. {text}"
    frames = list(traceback.walk_tb(error.__traceback__))
    own = [
        at
        for at in frames
        if at[0].f_globals.get("__name__", "").partition(".")[0] not in _LIBRARIES
    ]
    frame, line = (own or frames)[-1]
    return f"{text} ({Path(frame.f_code.co_filename).name}:{line})"
