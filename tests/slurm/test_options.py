"""What the less common options do."""

from types import SimpleNamespace

import pytest

from hpcnode.cli.compat.slurm.submit import (
    gpu_binding,
    mail,
    multi_prog,
    pbs,
    sbatch,
    screening,
    terms,
)
from hpcnode.model.errors import BadInput, HpcnodeError
from hpcnode.model.specs import FILLS_NODES
from hpcnode.protocol.requests import ListNodes
from tests.experiments.test_notifications import mailbox  # noqa: F401
from tests.grid.conftest import make_site  # noqa: F401
from tests.grid.sites import link
from tests.slurm.shell import Shell
from tests.support.live import wait_until
from tests.support.needs import needs_root

slow = pytest.mark.slow
NODES = [
    SimpleNamespace(name=name, groups=groups.split(), cores=4, gpus=4, cores_used=used)
    for name, groups, used in [("a", "p x old", 0), ("b", "p y", 3), ("c", "q y", 3), ("d", "q", 0)]
]


def answer(request):
    return NODES if isinstance(request, ListNodes) else []


def job(line):
    given, _ = sbatch.OPTIONS.parse(["-Jx", *line.split()])
    screening.screen(sbatch.OPTIONS, given)
    return terms.job_for(given, terms.TaskLayout(given), SimpleNamespace(call=answer))


@pytest.mark.parametrize(
    ("line", "groups", "nodes"),
    [
        ("-p p,p -C x&old", "p x old", ""),
        ("-p p,q", "p q", ""),
        ("-p p,q -C y", "p q", "b c"),
        ("-p p -C x|y|elsewhere", "p", "a b"),
        ("-C x|y&p", "", "a b"),
        ("-C (x&old)|(y&q)", "", "a c"),
        ("-C [x|y]", "", "a"),
        ("-C [x|y] -N2", "", "b c"),
        ("-C y*1 -x b", "", "c"),
        ("-C [x*1&y*2] -N3", "", "a b c"),
        ("-C x*1 -N2", "", "a d"),
    ],
)
def test_partitions_and_constraints_choose_nodes(line, groups, nodes):
    spec = job(line)
    assert (spec.node_groups or [], spec.asked_nodes or []) == (groups.split(), nodes.split())
    assert bool(spec.any_node_group) == (groups == "p q")


@pytest.mark.parametrize("text", ["(x", "x|", "[x|y)", "x&&y", "(" * 399, "(" * 999, "(x&y)"])
def test_a_constraint_that_is_wrong_or_fits_nothing_is_refused(text):
    with pytest.raises(HpcnodeError, match="constraint"):
        job(f"-C {text}")


@pytest.mark.parametrize(
    ("line", "cores", "gpus"),
    [
        ("-N1 -B 2:3", 6, None),
        ("-n2 -c2 --mincpus=5", 6, None),
        ("-n9 -c2 -O", 2, None),
        ("-N1 --sockets-per-node=2 --gpus-per-socket=2", 2, 4),
        ("--tres-per-task=cpu=3,gres/gpu=2", 3, 2),
        ("--gres=gpu:1,lscratch:10", 1, 1),
    ],
)
def test_amounts_on_a_node(line, cores, gpus):
    task = job(line).tasks[0]
    assert (task.cores_per_node, task.gpus) == (cores, gpus)


@pytest.mark.parametrize(
    ("line", "nodes", "gpus"),
    [
        ("-G4", 1, 4),
        ("-G8", 2, 4),
        ("-G6 -n4", 2, 3),
        ("-n3 --gpus-per-task=3", 3, 3),
        ("-G8 -n1", 1, 8),
    ],
)
def test_gpus_span_the_fewest_nodes_that_hold_them(line, nodes, gpus):
    task = job(line).tasks[0]
    assert (task.nodes.low, task.nodes.high, task.gpus) == (nodes, nodes, gpus)


@pytest.mark.parametrize(
    ("line", "nodes", "tasks", "gpus"),
    [
        ("--gpus=4 --gpus-per-node=2", 2, 2, 2),
        ("--gres=gpu:2 --gpus=4", 2, 2, 2),
        ("-N1 --gpus=4 --gpus-per-task=1", 1, 4, 4),
        ("-N2 --gres=gpu:4 --gpus-per-task=2", 2, 4, 4),
        ("-N1 -n2 --gres=gpu:4 --gpus-per-task=1", 1, 2, 4),
        ("-n8 --gres=gpu:4 --gpus-per-task=1", 2, 8, 4),
        ("-n4 --gres=gpu:2 --ntasks-per-gpu=1", 2, 4, 2),
        ("-N1 --gpus=2 --gres=gpu:1", 1, 1, 2),
        ("-n1 --gpus=2 --gres=gpu:1", 1, 1, 2),
        ("-N1 -n2 --gres=gpu:1 --gpus-per-task=1", 1, 2, 2),
        ("--gres=gpu:2 --gpus=0", 1, 1, 2),
        ("-N 2,4 --gres=gpu:1", 2, 2, 1),
    ],
)
def test_counts_of_gpus_go_together_in_either_order(line, nodes, tasks, gpus):
    spec = job(line)
    found = (spec.extended["slurm.nodes"], spec.extended["slurm.tasks"], spec.tasks[0].gpus)
    assert found == (str(nodes), str(tasks), gpus)


def test_the_first_node_takes_what_it_can_with_the_gpus_of_its_tasks():
    task = job("-N2 -n4 --gpus-per-task=1").tasks[0]
    assert (task.gpus, task.gpus_per_rank, task.extended) == (None, 1, {FILLS_NODES: "true"})
    for line in ("--exclusive", "--gpus=4", "--ntasks-per-node=3"):
        assert FILLS_NODES not in (job(f"-N2 -n4 {line}").tasks[0].extended or ())


def test_a_site_s_name_for_the_memory_of_a_gpu():
    task = job("--gres=gpu:1,VRAM:16G").tasks[0]
    assert (task.gpus, task.gpu_memory) == (1, 16 << 30)


@slow
def test_one_of_several_dependencies_is_enough(shell, pair):
    bad, good, never = (shell.submit(f"-H --wrap {end}") for end in ("false", "true", "true"))
    array = shell.submit("-H -a 1-2 --wrap '[ $SLURM_ARRAY_TASK_ID = 2 ]'")
    waits = (
        f"afterok:{bad}?afterok:{good}?afterok:{never}",
        f"afterok:{bad}?afternotok:{good}",
        f"AFTEROK:{array}_1?afterok:{array}_2?afterok:{never}",
        f"afterok:{array}_1?afterok:{bad}",
    )
    jobs = [shell.submit(f"-d '{wait}' --wrap true") for wait in waits]
    listing = f"sacct -nX -o State -j {bad},{','.join(map(str, jobs))}"
    shell.out(f"scontrol release {bad}")
    shell.wait_for(listing, "FAILED PENDING PENDING PENDING PENDING")
    pair.head.kill()
    pair.start_head()
    shell.out(f"scontrol release {good} {array}")
    shell.wait_for(listing, "FAILED COMPLETED CANCELLED COMPLETED CANCELLED")
    pair.out("job", "resubmit", jobs[0], "--wait")
    delayed = shell.submit(f"-d after:{good}+60 --wrap true")
    assert shell.out(f"squeue -h -j {delayed} -o %r") == "BeginTime\n"
    assert "has not started" in shell.run(f"sbatch -d after:{never}+1 --wrap true").stderr
    shell.out(f"scancel {never} {delayed}")


@slow
def test_immediate_gives_up_and_leaves_no_job(shell):
    body = "srun sh -c 'touch busy; sleep 600' & until [ -e busy ]; do sleep 0.05; done\n"
    body += "srun -I true 2>&1 || echo gave up; kill $!"
    assert "are busy" in shell.batch("-n1", body)
    assert shell.out("srun -I60 echo ran") == "ran\n"
    done = shell.run("salloc -I -J eager -b now+1hour true")
    assert done.returncode == 1 and "are busy" in done.stderr
    assert not shell.out("squeue -h -n eager")


@slow
def test_priorities_and_a_requeue_that_holds(shell, pair):
    held = shell.submit("--priority=0 --wrap true")
    first, top = (
        shell.submit(f"-c4 -N2 {o} --wrap 'sleep 600'") for o in ("", "--priority=TOP -H")
    )
    assert shell.out(f"squeue -h -j {held} -o %r") == "JobHeldUser\n"
    assert pair.json("job", "view", top)["priority"] == "Highest"
    shell.wait_for(f"squeue -h -j {first} -o %T", "RUNNING")
    shell.out(f"scontrol release {held} {top}")
    shell.wait_for("squeue -hP -o %i", f"{top} {held} {first}")
    shell.out(f"scontrol requeuehold {first}")
    shell.wait_for(f"squeue -h -j {first} -o '%T %r'", "PENDING JobHeldUser")
    shell.out(f"scancel {top}; scontrol release {first}")
    shell.wait_for(f"squeue -h -j {first} -o %T", "RUNNING")
    shell.out(f"scancel {first}")


@slow
@needs_root
def test_a_job_goes_to_the_linked_site_that_it_names(make_site):  # noqa: F811
    home, far = make_site("home", {"ash": 1}, accounts=0), make_site("far", {"birch": 1})
    link(home, far)
    shell = Shell.on(home)
    body = "cd $SLURM_SUBMIT_DIR; mkdir out; echo 42 > out/result; touch $SLURM_TMPDIR/x\n"
    assert shell.batch("-M absent,far", body + "echo $SLURMD_NODENAME") == "birch\n"
    assert shell.read("out/result") == "42\n"
    assert {path.name for path in shell.folder.iterdir()} == {"job.sh", "job.out", "out"}
    assert shell.out("sacct -M far -nX -o State").split() == ["COMPLETED"]
    assert shell.batch("-M absent", "echo $SLURMD_NODENAME") == "ash\n"


def test_a_hint_gets_one_line_and_changes_nothing(capsys):
    hints = [
        "--hint=nomultithread",
        "--tmp=1G",
        "--gpu-bind=closest",
        "--priority=100",
        "--cpus-per-gpu=2",
    ]
    assert job(" ".join(hints)) == job("")
    lines = capsys.readouterr().err.splitlines()
    assert [line.split()[2].split("=")[0] for line in lines] == [h.split("=")[0] for h in hints]


@pytest.mark.parametrize(
    ("text", "cards"),
    [
        ("verbose,single:2", [[0], [0], [1]]),
        ("per_task:2", [[0, 1], [2, 3], [0, 1]]),
        ("map_gpu:3*2,1", [[3], [3], [1]]),
        ("mask_gpu:0x5,2", [[0, 2], [1], [0, 2]]),
        ("none", [[], [], []]),
    ],
)
def test_gpu_bindings(text, cards):
    assert [gpu_binding.parse(text).cards(task, 4) for task in range(3)] == cards


def test_pbs_lines_are_translated():
    script = "#!/bin/sh\n#PBS -N a -q p -j oe\necho\n#PBS -l nodes=2:ppn=3,walltime=1:00:00 -r n\n"
    wanted = {"job-name": "a", "partition": "p", "nodes": "2", "ntasks": "6", "time": "1:00:00"}
    assert pbs.directives(script) == wanted | {"no-requeue": ""}
    chunks = pbs.directives("#PBS -l select=2:ncpus=8:mpiprocs=2 -p 5 -a 203001311800")
    assert [chunks[name] for name in ("cpus-per-task", "nice", "begin")] == [
        "4",
        "5",
        "2030-01-31T18:00:00",
    ]
    with pytest.raises(BadInput, match="Line 2"):
        pbs.directives("#!/bin/sh\n#PBS -l nodes=1:ppn=many\n")


def test_each_rank_needs_a_command_of_its_own(tmp_path):
    (path := tmp_path / "ranks").write_text("# who\n1-2 b %t:%o\n* a\n")
    wanted = [["a", "x"], ["b", "1:0", "x"], ["b", "2:1", "x"]]
    assert multi_prog.commands(str(path), ["x"], 3) == wanted
    with pytest.raises(BadInput, match="Line 2"):
        multi_prog.commands(str(path), [], 2)


@slow
def test_steps_obey_their_bindings_programs_and_waits(shell):
    (shell.folder / "ranks").write_text("0 echo first\n1 echo second\n")
    body = """
    srun -l printenv CUDA_VISIBLE_DEVICES | sort
    srun --gpu-bind=none printenv CUDA_VISIBLE_DEVICES
    srun -l --multi-prog ranks | sort
    srun -n1 -E printenv SLURM_NTASKS
    srun -Q --wait=1 sh -c '[ $SLURM_PROCID = 0 ] || sleep 1000' 2>&1 || echo $?
    """
    assert shell.batch("-n2 -G2 --gpu-bind=map_gpu:1,0", body) == (
        "0: g1\n1: g0\ng0,g1\ng0,g1\n0: first\n1: second\n2\n"
        "srun: error: First task exited 1s ago.\n143\n"
    )


@slow
def test_overcommitted_ranks_have_a_folder_on_each_node(shell):
    body = """
    echo $SLURM_TASKS_PER_NODE $SLURM_JOB_CPUS_PER_NODE
    srun sh -c '[ $SLURM_TMPDIR = $HPCNODE_SCRATCH ] && touch $SLURM_TMPDIR/x && echo in'
    """
    assert shell.batch("-N2 -n3 -O", body) == "2,1 1(x2)\nin\nin\nin\n"


@slow
def test_the_line_wins_over_variables_and_those_over_the_script(shell):
    script = "#!/bin/sh\n#SBATCH -J own -A own -c1\n#PBS -N pbs -A pbs -o out\n"
    script += "echo $SLURM_JOB_NAME $SLURM_JOB_ACCOUNT $SLURM_JOB_QOS $A ${B-none} $PBS_O_WORKDIR\n"
    (shell.folder / "job").write_text(script)
    (shell.folder / "variables").write_text("A=filed\0")
    shell.out("B=1 SBATCH_ACCOUNT=env SBATCH_QOS=env sbatch -W -qline --export-file=variables job")
    assert shell.read("out") == f"pbs env line filed none {shell.folder}\n"
    assert shell.out("sbatch --test-only -J unsent job; sacct -n --name=unsent") == ""


@slow
def test_salloc_holds_nodes_for_its_command(shell):
    done = shell.run("salloc -N2 sh -c 'srun printenv HPCNODE_NODE | sort; exit 3'")
    assert (done.stdout, done.returncode) == ("ash\nbirch\n", 3)
    assert "salloc: Granted job allocation" in done.stderr


@slow
def test_outside_a_job_srun_passes_its_options_to_the_step(shell):
    (shell.folder / "ranks").write_text("* echo %t\n")
    assert shell.out("srun -n5 -O --multi-prog --wait=600 ranks | sort").split() == [*"01234"]


@pytest.mark.parametrize(
    ("notifies", "events", "warned"),
    [(True, ["end", "fail"], "TIME_LIMIT_90"), (False, None, "no mail,")],
)
def test_mail_that_will_not_be_sent_is_named_and_stops_nothing(notifies, events, warned):
    spec, cluster = job(""), SimpleNamespace(notifies=notifies, user="ann")
    given, _ = sbatch.OPTIONS.parse(["--mail-type=end,FAIL,TIME_LIMIT_90", "--mail-user=ann@x.org"])
    (warning,) = mail.ask_for(spec, given, SimpleNamespace(cluster=cluster))
    assert spec.notify == events and warned in warning


@slow
def test_a_preemptible_job_sends_its_mail(make_cluster, mailbox):  # noqa: F811
    cluster = make_cluster({"notify": mailbox.config}, nodes={"ash": 1})
    number = Shell.on(cluster).submit("-J letter --mail-type=END --qos=preemptible --wrap true")
    wait_until(lambda: mailbox.received, "the mail")
    assert "letter" in mailbox.received[0][1]["Subject"]
    assert "preemptible = true" in cluster.out("job", "export", number)
