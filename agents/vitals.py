"""How one task is doing, for the pages, /metrics and /health."""

from collections import deque
from typing import Any

from ingather.agents.clock import now_ms
from ingather.agents.session import Session

STALLED_MS = 15_000
_SAMPLE_EVERY_MS, _SAMPLES = 2000, 300


class Vitals:
    def __init__(self) -> None:
        self.problem = ""
        """Why it last had to start afresh."""
        self._moved_ms, self._signs = now_ms(), object()
        self._history: deque[tuple[int, int, int, int]] = deque(maxlen=_SAMPLES)

    def observe(self, session: Session | None, store_offset: int) -> None:
        now = now_ms()
        # A first checkpoint is no sign of life, as a task that keeps failing writes one each time.
        signs: object = ("restoring", store_offset) if not self.problem else self._signs
        if session and session.has_moved:
            signs, self.problem = (session.progress[0].clock_ms, session.commits), ""
        elif session:
            signs = self._signs
        if signs != self._signs:
            self._moved_ms, self._signs = now, signs
        if session and (not self._history or now - self._history[-1][0] >= _SAMPLE_EVERY_MS):
            self._history.append((now, session.handled, session.lag, session.clock_ms))

    def report(self, session: Session | None) -> dict[str, Any]:
        is_stalled = now_ms() - self._moved_ms > STALLED_MS
        report: dict[str, Any] = {
            "status": "stalled" if is_stalled else "running" if session else "starting",
            "problem": self.problem or ("its inputs make no progress" if is_stalled else ""),
            "history": list(self._history),
        }
        if session:
            report |= {"lag": session.lag, "clock_ms": session.clock_ms, "handled": session.handled}
            report |= {"counts": session.counts, "traffic": session.traffic}
        return report
