"""A task's clock. It moves only when the task has handled all that was written before a moment."""

from collections import deque
from collections.abc import Mapping, Sequence

from ingather.agents.cluster import Partition
from ingather.streams.backlog import Backlog

_MAX_MARKS = 512


class Progress:
    def __init__(self, backlogs: Sequence[Backlog]) -> None:
        self._backlogs = backlogs
        self._marks: deque[tuple[int, list[int]]] = deque()
        self._clock_ms = 0

    def mark(self, time_ms: int, high_watermarks: Mapping[Partition, int]) -> None:
        """The high watermarks must have been asked for after `time_ms`."""
        ends = [high_watermarks.get((b.topic, b.partition), -1) for b in self._backlogs]
        if -1 in ends:
            return
        if len(self._marks) >= _MAX_MARKS:
            self._marks = deque(list(self._marks)[::2])
        self._marks.append((time_ms, ends))

    def clock_ms(self) -> int:
        marks = self._marks
        while marks and all(
            b.offset >= end for b, end in zip(self._backlogs, marks[0][1], strict=True)
        ):
            self._clock_ms = marks.popleft()[0]
        return self._clock_ms
