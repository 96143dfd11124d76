"""The conventions of docs/architecture.md that the linters do not check."""

import ast
import importlib
import pkgutil
import subprocess
import sys
from collections import Counter, defaultdict
from pathlib import Path

import pytest

import hpcnode
from hpcnode.head import api, apply, events
from hpcnode.head.core.handlers import HANDLERS, REQUEST_HANDLERS
from hpcnode.head.runtime import registry
from hpcnode.head.state.callers import Access

PACKAGE = Path(hpcnode.__file__).parent
SOURCES = sorted(PACKAGE.rglob("*.py"))


def test_every_event_has_a_handler():
    declared = set()
    for info in pkgutil.iter_modules(events.__path__):
        module = importlib.import_module(f"{events.__name__}.{info.name}")
        for value in vars(module).values():
            if isinstance(value, type) and issubclass(value, events.Event):
                declared.add(value)
    assert declared - {events.Event} == set(HANDLERS)


def test_the_list_of_features_names_the_modules_that_have_handlers():
    handlers = [*HANDLERS.values(), *(handler.run for handler in REQUEST_HANDLERS.values())]
    modules = {handler.__module__ for handler in handlers}
    door = {apply.__name__, "hpcnode.head.core.handlers"}
    assert modules - door == {feature.__name__ for feature in apply.FEATURES}


def test_every_request_that_writes_or_is_privileged_says_what_the_audit_trail_records():
    """Give it a method `act`, which returns an `Act` with no secret in it, or else None."""
    api.load_handlers()
    privileged = (Access.ADMIN, Access.STAFF)
    assert not [
        name
        for name, handler in registry.HANDLERS.items()
        if (handler.writes or handler.access in privileged) and "act" not in vars(handler.request)
    ]


def test_a_class_name_stands_for_one_thing():
    places = defaultdict(list)
    for path in SOURCES:
        for node in ast.parse(path.read_text()).body:
            if isinstance(node, ast.ClassDef):
                places[node.name.lstrip("_")].append(str(path.relative_to(PACKAGE)))
    assert {name: paths for name, paths in places.items() if len(paths) > 1} == {}


def test_a_folder_can_be_taken_in_at_a_glance():
    counts = Counter(path.parent for path in SOURCES if not path.name.startswith("__"))
    assert {folder.name: count for folder, count in counts.items() if count > 22} == {}


WRITES = """\
from hpcnode.head.state.head_state import HeadState

def write(state: HeadState) -> int:
    state.queue.replan = True
    state.jobs.by_id.clear()
    state.cluster.env.put("A", "b")
    state.nodes.by_name["ash"].info.paused = True
    return len(state.jobs.by_id)
"""


@pytest.mark.slow
@pytest.mark.parametrize(("folder", "lines"), [("api", ["4", "5", "6", "7"]), ("core", [])])
def test_the_type_check_lets_only_the_core_change_the_state(tmp_path, folder, lines):
    source = tmp_path / "head" / folder / "newcomer.py"
    source.parent.mkdir(parents=True)
    source.write_text(WRITES)
    command = [sys.executable, "-m", "mypy", f"--cache-dir={tmp_path}", str(source)]
    said = subprocess.run(command, cwd=PACKAGE.parent, capture_output=True, text=True).stdout
    assert "checked 1 source file" in said or "no issues found" in said, said
    assert [line.split(":")[1] for line in said.splitlines() if ": error" in line] == lines
