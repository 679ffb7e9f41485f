"""Errors, split by who is at fault."""

from ingather.tables.errors import Halt


class FlowError(Exception):
    """The flow is described wrongly. Raised when it is defined, before any record is read."""


class RecordError(Exception):
    """One record cannot be handled. It goes to the dead-letter topic and the flow goes on."""


class CommandError(Exception):
    """A command has neither an acceptance nor a rejection to show."""

    def __init__(self, id: str, cause: str) -> None:
        super().__init__(id, cause)
        self.id, self.cause = id, cause

    def __str__(self) -> str:
        return f"command {self.id!r}: {self.cause}"


class OutcomeUnknown(CommandError):
    """It may have run, or may yet run. Send it again with the same id to find out."""


class CommandFailed(CommandError):
    """It changed nothing: the request was not valid, the handler raised, or the id was taken."""


class CommandExpired(CommandError):
    """It changed nothing, as its turn came too late."""


class Unavailable(Halt):
    """Something that a codec needs is away. A worker pauses and tries again; nothing is lost."""
