"""Runs flows in a Faust app."""

from ingather.agents.attach import attach
from ingather.agents.runtime import Runtime
from ingather.agents.table import NotHeld

__all__ = ["NotHeld", "Runtime", "attach"]
