"""Writes `docs/phases.md` from the table of phases."""

import sys

from hpcnode.head.state.phases import FINAL_PHASES, PHASES, Phase

_PAGE = """\
# A job's phases

Made by `python -m hpcnode.head.views.phases_page > docs/phases.md`, from the table in
`hpcnode/head/state/phases.py`.

A job is in one phase at a time, and the state that users see follows from it. `JobRecord.move_to`
alone changes the phase, and refuses a move that is not drawn here. "Ended" stands for the three
final phases. A job is halted when a user cancels it, or when it fails as a whole.

```mermaid
stateDiagram-v2
{arrows}
```

| Phase | State | Meaning |
| --- | --- | --- |
{rows}

A halted job ends at once, though it keeps its allocation until its processes are gone. A queued
job holds one while the activation filter is asked; that is not stored, and is planned anew after
a restart.
"""


def _box(phase: Phase) -> str:
    return "Ended" if phase in FINAL_PHASES.values() else phase.name


def page() -> str:
    arrows, rows = [f"    [*] --> {_box(Phase.NEW)}"], []
    for phase, rule in PHASES.items():
        rows.append(f"| `{phase.name}` | {rule.state} | {rule.meaning} |")
        for target, occasion in rule.moves.items():
            arrows.append(f"    {_box(phase)} --> {_box(target)}: {occasion}")
    return _PAGE.format(arrows="\n".join(dict.fromkeys(arrows)), rows="\n".join(rows))


if __name__ == "__main__":
    sys.stdout.write(page())
