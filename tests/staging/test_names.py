"""Which names are chosen as outputs, and which are let into a folder."""

import glob
import os
import tempfile

import pytest
import trio
from hypothesis import given
from hypothesis import strategies as st

from hpcnode.head.files.outputs import asked_for
from hpcnode.model.errors import Refused
from hpcnode.model.execution.staging import Selection
from hpcnode.protocol.files import Entry
from hpcnode.staging.folders import Folder
from hpcnode.staging.packing import Unpacker, collect
from hpcnode.staging.transfer import digest_of

TREE = ["a.x", ".h", "b", "d/a.x", "d/.h", "d/d/b", "d/d/d/a.x", ".d/a.x"]
PARTS = st.sampled_from(["*", "**", "*.x", "d", "?", ".*", "a.x", "[bd]"])


@pytest.fixture(scope="module")
def tree():
    with tempfile.TemporaryDirectory() as top:
        for path in TREE:
            os.makedirs(os.path.dirname(f"{top}/{path}"), exist_ok=True)
            os.mknod(f"{top}/{path}")
        yield top


def small(path):
    return Entry(path, digest_of(b"x"), 1, data=b"x")


@given(st.lists(PARTS, min_size=1, max_size=4).filter(lambda parts: parts[-1] != "**"))
def test_a_pattern_takes_what_glob_finds_and_all_below_that(tree, parts):
    pattern = "/".join(parts)
    found = glob.glob(pattern, root_dir=tree, recursive=True)
    expected = {path for path in TREE for name in found if f"{path}/".startswith(f"{name}/")}
    entries, _ = collect(Folder(tree), Selection([pattern], (None, None)), None)
    assert {entry.path for entry in entries} == expected


@pytest.mark.parametrize("path", ["../x", "/x", "d/../../x", "", "d//x", ".", "x\0"])
def test_no_name_from_the_far_side_leads_outside(tmp_path, path):
    (tmp_path / "target").mkdir()
    with pytest.raises(Refused, match="not the name of a file inside"):
        Unpacker(Folder(tmp_path / "target"), [small(path)], durable=False).write_carried()
    assert [found.name for found in tmp_path.rglob("*")] == ["target"]


def test_the_head_drops_outputs_that_the_task_did_not_ask_for():
    offered = [small(path) for path in ("out.7", "out.8", ".ssh/authorized_keys", "logs/a")]
    kept = trio.run(asked_for, Selection(["out.{index}", "logs"], (7, None)), offered)
    assert [entry.path for entry in kept] == ["out.7", "logs/a"]
