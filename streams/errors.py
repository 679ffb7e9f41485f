"""Errors, split by who is at fault."""


class FlowError(Exception):
    """The flow is described wrongly. Raised when it is defined, before any record is read."""


class RecordError(Exception):
    """One record cannot be handled. It goes to the dead-letter topic and the flow goes on."""
