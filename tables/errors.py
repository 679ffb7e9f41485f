"""Faults that no record is to blame for."""


class Halt(Exception):
    """Going on would lose or double data, so the worker stops. The message names the remedy."""


class IncompatibleState(Halt):
    """This code cannot open what other code stored."""


class CorruptStore(Halt):
    """The local store is damaged. Its task rebuilds it from the changelog."""
