"""Matches a flow's steps with the cells that are stored. It refuses to lose or misread state."""

from typing import Any

from ingather.streams.graph import Graph
from ingather.tables.errors import IncompatibleState
from ingather.tables.layout import CONTROL, PLACES, RETIRED, TIMERS, Checkpoint

_MAX_CELLS = 256  # a side entry names its cell in one byte


class OutdatedCode(IncompatibleState):
    """The state has something that this code lacks. Newer code may have written it."""

    def __init__(self, name: str, problem: str) -> None:
        super().__init__(
            f"{problem} {name!r}, which this flow does not have. Run code that has it, or add "
            f"flow.retire({name!r}) to give it up."
        )


class Manifest:
    """Adds to the checkpoint what is new in the flow."""

    def __init__(self, checkpoint: Checkpoint, graph: Graph) -> None:
        stored = [(name, _kind_now(name, kind, graph)) for name, kind in checkpoint.cells]
        wanted = [(f"stage {number}", TIMERS) for number in range(graph.stages)]
        wanted += [(f"stage {number}", PLACES) for number in range(graph.stages - 1)]
        wanted += [("the operator", CONTROL)]
        wanted += [(name, step.kind) for name, step in graph.steps.items()]
        cells = checkpoint.cells = stored + [cell for cell in wanted if cell not in stored]
        if len(cells) > _MAX_CELLS:
            raise IncompatibleState(f"A flow can have {_MAX_CELLS} steps, counting retired ones.")
        self.timer_cells = [cell for cell, (_, kind) in enumerate(cells) if kind == TIMERS]
        self.place_cells = [cell for cell, (_, kind) in enumerate(cells) if kind == PLACES]
        self.control_cell = cells.index(("the operator", CONTROL))
        self.retired = [(name, cell) for cell, (name, kind) in enumerate(cells) if kind == RETIRED]
        self.cells = {name: cells.index((name, step.kind)) for name, step in graph.steps.items()}
        self.cell_types: list[Any] = [object] * len(cells)
        for name, cell in self.cells.items():
            self.cell_types[cell] = graph.steps[name].cell_type
        checkpoint.clocks_ms += [0] * (len(self.timer_cells) - len(checkpoint.clocks_ms))
        checkpoint.topics += [name for name in graph.sources if name not in checkpoint.topics]


def _kind_now(name: str, kind: str, graph: Graph) -> str:
    if kind in (TIMERS, PLACES, CONTROL, RETIRED):
        return kind
    if name in graph.retired:
        return RETIRED
    if name not in graph.steps:
        raise OutdatedCode(name, "State is stored for the step")
    if graph.steps[name].kind != kind:
        raise IncompatibleState(
            f"The step {name!r} stored its state as ({kind}), and is now "
            f"({graph.steps[name].kind}). Change it back, or give it a new name and add "
            f"flow.retire({name!r}) to delete its old state."
        )
    return kind
