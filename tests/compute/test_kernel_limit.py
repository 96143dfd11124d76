"""The memory controller's files, as Linux 6.12 writes them, in a plain folder."""

from hpcnode.launcher.memory import KernelLimit, kills_in
from hpcnode.model.limits import MIB


def note_events(cgroup, *, oom, oom_kill):
    text = f"low 0\nhigh 0\nmax 37\noom {oom}\noom_kill {oom_kill}\noom_group_kill 0\n"
    (cgroup / "memory.events").write_text(text)


def test_what_earlier_tasks_left_in_memory_is_not_held_against_the_next(tmp_path):
    (tmp_path / "memory.max").touch()
    limit = KernelLimit.open(str(tmp_path))
    for left in (0, 30 * MIB):
        (tmp_path / "memory.stat").write_text(f"anon 4096\nfile {900 * MIB}\nshmem {left}\n")
        limit.set(100 * MIB)
        assert int((tmp_path / "memory.max").read_text()) == 164 * MIB + left


def test_only_a_kill_for_the_tasks_own_limit_counts(tmp_path):
    assert kills_in(str(tmp_path)) == 0
    note_events(tmp_path, oom=0, oom_kill=1)
    assert kills_in(str(tmp_path)) == 0
    note_events(tmp_path, oom=1, oom_kill=2)
    assert kills_in(str(tmp_path)) == 1
