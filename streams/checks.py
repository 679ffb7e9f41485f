"""Checks on a flow's arguments, so that a mistake fails where it is written."""

import inspect
import re
from collections.abc import Callable
from datetime import timedelta

from ingather.streams.errors import FlowError

MILLISECOND = timedelta(milliseconds=1)


def check_name(name: object, what: str) -> str:
    """Names end up in topic names, paths and URLs, so all follow Kafka's rule for topics."""
    if not isinstance(name, str) or not re.fullmatch(r"(?!\.\.?$)[\w.-]{1,249}", name, re.ASCII):
        raise FlowError(
            f"{name!r} cannot name a {what}. The name comes first, and has up to 249 letters, "
            "digits, dots, dashes and underscores."
        )
    return name


def check_duration(duration: object, argument: str) -> int:
    if not isinstance(duration, timedelta) or duration < MILLISECOND:
        raise FlowError(
            f"{argument}= is {duration!r}. Give a timedelta of a millisecond or more, "
            "such as timedelta(seconds=30)."
        )
    return duration // MILLISECOND


def check_whole(number: object, argument: str, least: int) -> int:
    if type(number) is not int or not least <= number < 2**62:
        raise FlowError(f"{argument}= is {number!r}. Give a whole number of {least} or more.")
    return number


def accepts(function: Callable[..., object], arguments: int) -> bool:
    try:
        inspect.signature(function).bind(*range(arguments))
    except TypeError:
        return False
    except ValueError:  # some built-ins have no signature
        return True
    return True


def check_function(function: object, argument: str, *parameters: str) -> None:
    if not callable(function) or not accepts(function, len(parameters)):
        shape = f"lambda {', '.join(parameters)}".strip()
        raise FlowError(f"{argument} needs a function such as `{shape}: ...`.")
    if inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function):
        raise FlowError(
            f"{argument} needs a plain function, not an async one. For I/O, write to a topic and "
            "give that to a sink."
        )
