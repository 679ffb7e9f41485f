"""Runs flows in a Faust app."""

from ingather.agents.attach import attach
from ingather.agents.host import NotHeld
from ingather.agents.runtime import Runtime

__all__ = ["NotHeld", "Runtime", "attach"]
