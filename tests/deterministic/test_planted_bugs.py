"""The checks can fail: each bug is written into the running code, and a seed must catch it."""

import inspect
import sys
import textwrap

import pytest

from ingather.agents.board import Board
from ingather.agents.fetcher import committed_batches
from ingather.agents.host import Host
from ingather.agents.progress import Marks
from ingather.agents.session import Session
from ingather.agents.writer import Writer
from ingather.streams.backlog import place_of
from ingather.streams.engine import Engine
from ingather.streams.gate import Gate
from ingather.streams.rekey import Places
from ingather.streams.stage import Stage
from ingather.streams.turn import Turn
from ingather.tables.entries import Entries
from ingather.tables.expiring import sweep
from ingather.tables.rows import Rows
from ingather.tables.timers import Timers
from tests.deterministic.check import run
from tests.deterministic.kafka import Producer

_SEEDS = 1000
BUGS = {
    "the checkpoint is outside the transaction": (
        Session._commit,
        "end = await self._writer.commit(commit)",
        "await self._writer.commit(commit._replace(changes={b'x': None}))\n"
        "    end = await self._writer.commit(commit._replace(outputs=(), parcels=()))",
    ),
    "the store is written before Kafka": (
        Session._commit,
        "end = await self._writer.commit(commit)",
        "self._engine.settle(changelog_end); end = await self._writer.commit(commit)",
    ),
    "progress is told before its commit": (
        Session._commit,
        "self._wake()",
        "self.progress = progress",
    ),
    "a failed send goes unnoticed": (Writer.commit, "for end in ends:", "for end in ends[:1]:"),
    "an old writer is not fenced": (Producer._check_epoch, "raise errors.ProducerFenced", "pass"),
    "aborted records are read": (committed_batches, "batch.producer_id in aborting", "False"),
    "a timer fires ahead of the backlog": (Marks.reached, "b.offset >= end", "True"),
    "the clock ignores open transactions": (
        Host._mark_progress,
        "HIGH_WATERMARK",
        "HIGH_WATERMARK, committed=True",
    ),
    "the clock follows the fastest task": (Board.least.fget, "map(min,", "map(max,"),
    "a stage does not wait for the one before": (
        Engine.finished.fget,
        "min(clock_ms, last_ms)",
        "clock_ms + 500",
    ),
    "the clock passes records that wait": (
        Gate.follow,
        "self.room.next_ms > self._last_place_ms:",
        "self._clocks_ms.__setitem__(self._stage, max(self.clock_ms, arrived_ms)):",
    ),
    "a backlog is handled as it comes": (Gate.open_until_ms.fget, "self.is_releasing", "True"),
    "a hop sorts one key's values by time": (Places.next, "turn.row[self.cell] or 0", "0"),
    "a wrong timestamp holds up others": (place_of, "else 0", "else now_ms"),
    "a failed record keeps its state": (Turn.attempt, "row[:] = before", "pass"),
    "a failed record keeps its outputs": (Turn.attempt, "state.undo_to(mark)", "pass"),
    "a failed record keeps what it changed in place": (
        Rows.drop_memos,
        "row[self._width :] = self._no_memos",
        "pass",
    ),
    "reads miss the commit in flight": (Entries.get, "key in self._committing", "False"),
    "a restart forgets timers": (Timers.__init__, "if first else", "if False else"),
    "an earlier deadline sets no timer": (Stage.schedule, " or due_ms < row[cell]", ""),
    "expired ids stay": (sweep, "state.entries.pending[entry] = None", "pass"),
}


HEAD_STARTS = {
    "progress is told before its commit": 194,
    "a stage does not wait for the one before": 94,
    "a hop sorts one key's values by time": 67,
    "an earlier deadline sets no timer": 36,
}
"""For bugs that few seeds catch, the first that did. This only saves time."""


def plant(monkeypatch, function, right, wrong):
    source = textwrap.dedent(inspect.getsource(function)).removeprefix("@property\n")
    assert source.count(right) == 1, "the code has changed, so this bug must be planted anew"
    made = {}
    exec(source.replace(right, wrong), vars(sys.modules[function.__module__]), made)
    monkeypatch.setattr(function, "__code__", made[function.__name__].__code__)


@pytest.mark.parametrize("bug", BUGS)
def test_a_planted_bug_is_caught(bug, monkeypatch):
    with monkeypatch.context() as planted:
        plant(planted, *BUGS[bug])
        seeds = range(HEAD_STARTS.get(bug, 0), _SEEDS)
        seed, error = next(filter(None, map(failure, seeds)), (None, None))
    assert error, "it survived"
    assert "a worker stopped" not in str(error), "it was planted wrongly"
    run(seed)  # the bug is to blame
    print(f"seed {seed}: {error}"[:150])


def failure(seed):
    try:
        run(seed)
    except AssertionError as error:
        return seed, error
