"""Partitions and QOS that an administrator has given a meaning, and other things of the site's."""

import pytest

from tests.slurm.shell import Shell

pytestmark = pytest.mark.slow

TEMPLATES = {
    "partition-debug": '[task_limits]\nruntime = { max = "10m" }',
    "partition-gpu": '[defaults]\nnode_groups = ["big"]\n[limits]\nruntime = { max = "2d" }',
    "qos-scavenger": '[defaults]\npreemptible = true\npriority = "Lowest"',
}
WHERE = "echo $SLURM_JOB_PARTITION $HPCNODE_NODE $CCP_JOBTEMPLATE $CCP_RUNTIME"


@pytest.fixture(scope="module")
def shell(pair):
    for name, text in TEMPLATES.items():
        (path := pair.work / f"{name}.toml").write_text(f'name = "{name}"\n{text}\n')
        pair.out("jobtemplate", "add", path)
    return Shell.on(pair)


@pytest.mark.parametrize(
    ("options", "printed"),
    [
        ("-p debug -w ash", "debug ash partition-debug 600"),
        ("-p debug,gpu -t 60", "gpu birch partition-gpu 3600"),
        ("-p gpu -q scavenger", "gpu birch qos-scavenger 172800"),
        ("-p big,ComputeNodes -w ash -t 1", "ComputeNodes ash Default 60"),
    ],
)
def test_a_name_stands_for_its_template(shell, options, printed):
    assert shell.batch(options, WHERE).split() == printed.split()


def test_the_terms_and_limits_of_both_templates_hold(shell, pair):
    job = shell.submit("-H -p debug -q scavenger --wrap true")
    view = pair.json("job", "view", job)
    assert (view["preemptible"], view["priority"], view["runtime_seconds"]) == (True, "Lowest", 600)
    for more in ("", "-q scavenger", "-a 1-2"):
        assert "partition-debug" in shell.run(f"sbatch -p debug -t 11 {more} --wrap true").stderr


def test_the_listings_show_them(shell):
    listed = shell.out("sinfo -h -p debug,gpu -o '%P %l %N'")
    assert listed == "debug 10:00 ash,birch\ngpu 2-00:00:00 birch\n"
    assert shell.out("sacctmgr -nP show qos format=name") == "scavenger\n"


def test_an_exclusive_job_has_every_core_whatever_its_tasks(shell):
    body = "echo $SLURM_JOB_CPUS_PER_NODE $SLURM_TASKS_PER_NODE; srun echo a; srun -n8 echo b"
    assert shell.batch("--exclusive -N2 -n2", body).split() == ["4(x2)", "1(x2)", *"aabbbbbbbb"]


def test_a_login_shell_adds_its_variables_but_replaces_none_that_were_passed_on(shell):
    (home := shell.folder / "home").mkdir()
    (home / ".profile").write_text('echo noise; export A="it\'s\nnew" B=login SLURM_NNODES=9\n')
    body, passed = 'echo "$A" $B $SLURM_NNODES', f"HOME={home},SHELL=/bin/sh,B=given"
    for options in (f"--export={passed}", f"--get-user-env --export=ALL,{passed}"):
        assert shell.batch(options, body) == "it's\nnew given 1\n"
    assert shell.batch(f"--export=ALL,{passed}", body) == " given 1\n"
