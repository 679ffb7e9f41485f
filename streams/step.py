"""What the engine asks of a step."""

from abc import ABC, abstractmethod
from typing import Any

from ingather.streams import dead_letters
from ingather.streams.route import Release
from ingather.streams.turn import STORED, Inlet, Turn
from ingather.tables.expiring import sweep
from ingather.tables.layout import NEVER


class Step:
    """A step at work in one engine. Dead letters and counts carry its name."""

    def __init__(self, name: str, turn: Turn) -> None:
        self.name, self.turn = name, turn

    def count(self, what: str) -> None:
        self.turn.state.count(f"{self.name}: {what}")


class StatefulStep(Step, ABC):
    """A step with a cell in every row."""

    def __init__(self, name: str, turn: Turn, cell: int) -> None:
        super().__init__(name, turn)
        self.cell = cell
        self.reentry: Inlet | None = None
        """Where a stored value that failed can be taken in again."""
        self.chore_ms = NEVER
        """When the step has work that no single row's timer stands for."""

    @abstractmethod
    def due(self, stored: Any) -> int:
        """When a cell that holds this must be woken."""

    @abstractmethod
    def describe(self, stored: Any) -> Any:
        """The cell of the key that has the turn, as its table shows it."""

    def tell(self, stored: Any, limit: int) -> Any:
        """As `describe`, with up to `limit` of the values that it stores."""
        return self.describe(stored)

    def release(self, order: Release) -> bool:
        """Stop waiting, and return whether there was anything to wait for."""
        return False

    def wake(self) -> None:
        """The cell's time has come."""
        self.turn.row[self.cell] = None

    def expire(self, entry: bytes, clock_ms: int) -> None:
        """The time of one of the step's expiring side entries has come."""
        sweep(self.turn.state, entry, clock_ms)

    def replay(self, inlet: Inlet, frozen: bytes, time_ms: int) -> bool:
        """Give a stored value a turn of its own, so that its failure costs nothing else."""
        turn = self.turn
        record, outer_ms = turn.record, turn.time_ms
        turn.record, turn.time_ms = None, time_ms
        error = turn.attempt(inlet, STORED, frozen)
        if error is not None:
            self.report_stored(error, frozen)
        turn.record, turn.time_ms = record, outer_ms
        return error is None

    def report_stored(self, error: Exception, frozen: bytes) -> None:
        resume = (self.name, frozen) if self.reentry else None
        dead_letters.report_failure(
            self.turn, error, self.name, self.turn.freezer.as_json(frozen), resume
        )

    def chore(self, limit: int) -> list[str]:
        """Do a part of that work, and return the keys to wake for it."""
        raise NotImplementedError
