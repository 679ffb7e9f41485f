"""Runs flows in a Faust app."""

from ingather.agents.attach import attach
from ingather.agents.runtime import NotHeld, Runtime

__all__ = ["NotHeld", "Runtime", "attach"]
