"""Matches a flow's steps with those whose state is stored."""

from collections.abc import Collection, Mapping

from ingather.streams.graph import Table
from ingather.tables.errors import IncompatibleState

RETIRED = "retired"


def reconcile(
    stored: list[tuple[str, str]], tables: Mapping[str, Table], retired: Collection[str]
) -> list[tuple[str, str]]:
    """The stored steps in their old places, then the new ones. Refuses to lose or misread state."""
    steps = []
    for name, kind in stored:
        if kind == RETIRED or name in retired:
            steps.append((name, RETIRED))
        elif name not in tables:
            raise IncompatibleState(
                f"State is stored for the step {name!r}, which the flow no longer has. Put the "
                f"step back under that name, or add flow.retire({name!r}) to delete its state."
            )
        elif tables[name].kind != kind:
            raise IncompatibleState(
                f"The step {name!r} stored its state as ({kind}), and is now "
                f"({tables[name].kind}). Change it back, or give it a new name and add "
                f"flow.retire({name!r}) to delete its old state."
            )
        else:
            steps.append((name, kind))
    return steps + [(name, t.kind) for name, t in tables.items() if (name, t.kind) not in steps]
