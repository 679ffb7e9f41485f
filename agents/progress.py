"""A task's clocks. One moves only when nothing older than it can still arrive at its stage.

Each task reports its progress: first the time by which all of its input is handled and committed,
then for each stage the time by which its timers are. A stage's clock follows the least of the
figure before it over all tasks, once the task has read its route partition to the end.
"""

from collections import deque
from collections.abc import Mapping, Sequence
from typing import Generic, TypeVar

from ingather.agents.cluster import Partition
from ingather.streams.backlog import Backlog

T = TypeVar("T")

_MAX_MARKS = 512


class Marks(Generic[T]):
    """Notes that come true once some backlogs have been taken up to given offsets."""

    def __init__(self, backlogs: Sequence[Backlog], initial: T) -> None:
        self._backlogs, self._reached = backlogs, initial
        self._marks: deque[tuple[T, list[int]]] = deque()

    def add(self, note: T, high_watermarks: Mapping[Partition, int]) -> None:
        """The high watermarks must have been asked for after the note was taken."""
        ends = [high_watermarks.get((b.topic, b.partition), -1) for b in self._backlogs]
        if -1 in ends:
            return
        if len(self._marks) >= _MAX_MARKS:
            self._marks = deque(list(self._marks)[::2])
        self._marks.append((note, ends))

    def reached(self) -> T:
        marks = self._marks
        while marks and all(
            b.offset >= end for b, end in zip(self._backlogs, marks[0][1], strict=True)
        ):
            self._reached = marks.popleft()[0]
        return self._reached
