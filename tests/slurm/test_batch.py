import os
import signal

import pytest

from tests.slurm.shell import Shell
from tests.support.live import gate, wait_until

slow = pytest.mark.slow


@pytest.mark.parametrize(
    ("options", "printed"),
    [
        ("-N2 --ntasks-per-node=2 -c2", "ash,birch 4 2(x2) 4(x2)"),
        ("-N2 --exclusive", "ash,birch 4(x2) 4(x2)"),
        ("-n3 --ntasks-per-node=2", "ash,birch 3 2,1 2,1"),
        ("-p big -n2", "birch 2 2 2"),
        pytest.param("-n8", "ash,birch 8 4(x2) 4(x2)", marks=slow),
        pytest.param("-w birch", "birch 1 1", marks=slow),
        pytest.param("-x ash -c3", "birch 1 3", marks=slow),
        pytest.param("--gres=gpu:big:2 --cpus-per-gpu=2", "birch 1 4", marks=slow),
    ],
)
def test_the_variables_describe_what_was_allocated(shell, options, printed):
    body = "echo $SLURM_NODELIST $SLURM_NTASKS $SLURM_TASKS_PER_NODE $SLURM_JOB_CPUS_PER_NODE"
    assert shell.batch(options, body).strip() == printed


def test_text_reaches_the_job_and_its_file_names_as_typed(shell):
    odd = 'it\'s $(touch x) `touch x` "*" {index} é'
    shell.env |= {"ODD": odd, "BASH_FUNC_module%%": "() { echo loaded; }"}
    script = '#!/bin/bash\nmodule\nprintf "%s|" "$SLURM_JOB_NAME" "$@" \'\\\'\n'
    (shell.folder / "job").write_bytes(script.replace("\n", "\r\n").encode("utf-16"))
    job = shell.submit('-W -J "$ODD" -o "new/%x-%5j-%%" job "" "$ODD"')
    assert shell.read(f"new/{odd}-{job:05}-%") == f"loaded\n{odd}||{odd}|\\|"
    assert not (shell.folder / "x").exists()


def test_an_array_is_throttled_and_each_element_has_its_own_id_state_and_fate(shell):
    code = f"echo $SLURM_JOB_ID; {gate('go')}; exit $SLURM_ARRAY_TASK_ID"
    job = shell.submit(f"-a 0-4%2 -o %a.out --wrap '{code}'")
    shell.wait_for(
        f"squeue -hj {job} | awk '{{print $1, $5}}'", f"{job}_[2-4] PD {job}_0 R {job}_1 R"
    )
    own_id = wait_until(lambda: shell.read("1.out")).strip()
    shell.out(f"scancel {own_id} {job}_[3-4] && touch go")
    endings = ["COMPLETED|0:0", "CANCELLED|0:0", "FAILED|2:0", *["CANCELLED|0:0"] * 2]
    rows = " ".join(f"{job}_{n}|{ending}" for n, ending in enumerate(endings))
    shell.wait_for(f"sacct -nPj {job} -o JobIdRaw,State,ExitCode", rows)


@slow
def test_a_huge_array_is_listed_without_being_expanded(make_cluster):
    shell = Shell.on(make_cluster())
    job = shell.submit("-H -a 0-4000000 --wrap true")
    assert shell.out("squeue -h").split()[0] == f"{job}_[0-4000000]"
    assert shell.out(f"sacct -n -o JobID -j {job}_[0,2]").split() == [f"{job}_0", f"{job}_2"]
    assert shell.out(f"scancel {job}_[1,4-4000000]; squeue -h").split()[0] == f"{job}_[0,2-3]"
    assert shell.out(f"scancel {job}; squeue -h") == ""


def test_the_exact_commands_of_nextflow_work(shell):
    (shell.folder / ".command.run").write_text(f"""#!/bin/bash
#SBATCH -J nf-align_(1)
#SBATCH -o {shell.folder}/.command.log
#SBATCH --no-requeue
#SBATCH --signal B:USR2@30
#SBATCH -c 2
#SBATCH -t 01:00:00
#SBATCH --mem 512M
#SBATCH -p big
#SBATCH -A lab
#SBATCH --array 0-2
touch began.$SLURM_ARRAY_TASK_ID; sleep 1000
""")
    said, _, job = shell.out("sbatch .command.run").strip().rpartition(" ")
    assert said == "Submitted batch job"
    listing = "squeue --noheader -o '%i %t' -t all"
    shell.wait_for(
        f"{listing} -p big -u $(id -un) | grep ^{job}_", f"{job}_0 R {job}_1 R {job}_2 PD"
    )
    wait_until((shell.folder / "began.1").exists)
    shell.out(f"scancel {job}_0 {job}_1 {job}_2")
    rows = shell.out(f"{listing} --only-job-state").splitlines()
    assert rows[-3:] == [f"{job}_{n} CA" for n in range(3)]


@slow
def test_the_warning_goes_to_the_batch_shell_or_to_the_steps_and_then_time_is_up(shell):
    (shell.folder / "job").write_text(
        "#!/bin/bash\ntrap 'echo shell' USR2\n"
        "srun bash -c 'trap \"echo step\" USR2; while :; do sleep 0.1; done' &\n"
        "while :; do sleep 0.1; done\n"
    )
    jobs = {
        "shell": shell.submit("-t 0:12 --signal B:USR2@3 -o shell job"),
        "step": shell.submit("-t 0:12 --signal USR2@3 -a 1 -o step job"),
    }
    for name, job in jobs.items():
        shell.wait_for(f"squeue -h -t all -j {job} -O State,Reason", "TIMEOUT TimeLimit")
        assert [line for line in shell.read(name).splitlines() if line in jobs] == [name]


def test_an_element_requeues_itself_and_hears_that_it_worked(shell):
    body = """
    [ "$SLURM_RESTART_COUNT" ] && { echo again $SLURM_RESTART_COUNT; exit; }
    trap : TERM
    scontrol requeue $SLURM_JOB_ID
    echo requeued
    """
    first, told, again = shell.batch("-a 5 --open-mode=append", body).splitlines()
    assert (first, again) == ("requeued", "again 1") and told.endswith("DUE TO JOB REQUEUE ***")
    shown = shell.out("scontrol show job $(sacct -nP -o JobID | tail -1)")
    assert "Restarts=1" in shown.split()


def test_running_out_of_memory_has_its_own_state(shell):
    hog = "python3 -c 'import time; b = b\\\"x\\\" * (300 << 20); time.sleep(100)'"
    done = shell.run(f'sbatch --parsable -W --mem 60 --wrap "{hog}"')
    assert done.returncode == 1
    assert shell.out(f"sacct -nP -o State,ReqMem -j {done.stdout}") == "OUT_OF_MEMORY|60M\n"


@slow
def test_held_jobs_wait_and_can_be_changed_and_cancelled_by_name(shell):
    first = shell.submit("-H -J line --wrap 'echo 1 >> order'")
    second = shell.submit("-d singleton -J line --wrap 'echo 2 >> order'")
    late = shell.submit("-b now+1hour -J late -N2 -c2 --wrap 'echo 3 >> order'")
    shell.out(f"scontrol update JobId={late} TimeLimit=1-0 Comment=soon")
    assert shell.out("squeue -h -o '%r|%l|%D|%C|%k'").splitlines() == [
        "JobHeldUser|UNLIMITED|1|1|(null)",
        "Dependency|UNLIMITED|1|1|(null)",
        "BeginTime|1-00:00:00|2|4|soon",
    ]
    shell.out(f"scancel -n late && scontrol release {first}")
    shell.wait_for(f"sacct -n -o State -j {second} -j {late}", "COMPLETED CANCELLED")
    assert shell.read("order") == "1\n2\n"
    assert "JobState=CANCELLED" in shell.out(f"scontrol show job {late}").split()


def test_node_groups_are_partitions(shell):
    listed = "ComputeNodes* 2 ash,birch 0/8/0/8\nbig 1 birch 0/4/0/4\n"
    shell.wait_for("sinfo -h -o '%P %D %N %C'", listed)
    assert "Gres=gpu:2" in shell.out("scontrol show node birch").split()
    assert shell.out("sacctmgr -n -s list user me format=account%256; sshare -U --noheader") == ""
    done = shell.run("sbatch -p nosuch --wrap true")
    assert done.returncode == 1 and "nosuch" in done.stderr and not done.stdout


@slow
def test_commands_wait_out_a_restart_and_a_lost_node_is_told_apart(make_cluster):
    params = {"heartbeat_interval": "500ms", "node_lost_after": "3s"}
    cluster = make_cluster({"params": params}, nodes={"ash": 1})
    shell = Shell.on(cluster)
    cluster.head.stop()
    with shell.start("sbatch --parsable --no-requeue --wrap 'touch began; sleep 100'") as waiting:
        cluster.start_head()
        assert waiting.communicate() == ("1\n", "")
    wait_until((shell.folder / "began").exists)
    os.kill(cluster.nodes["ash"].pid, signal.SIGSTOP)
    shell.wait_for("squeue -h -t all -O StateCompact,Reason", "NF NodeDown")
    os.kill(cluster.nodes["ash"].pid, signal.SIGCONT)
    assert shell.out("sacct -j 1 -n -X -o nodelist%-256").split() == ["ash"]


@slow
def test_another_users_job_is_listed_but_cannot_be_cancelled(shell, users):
    job = shell.submit("-H -J mine --wrap true")
    other = ["setpriv", f"--reuid={users[0].name}", "--regid=65534", "--clear-groups"]
    outsider = Shell(shell.env, shell.folder.parent, other)
    outsider.folder.chmod(0o755)
    assert outsider.out("squeue -h -o '%j %Z'; squeue -h --me; scancel -t PD") == "mine N/A\n"
    assert outsider.run(f"scancel {job}").returncode == 1
    assert shell.out(f"squeue -h -o %T; scancel {job}") == "PENDING\n"


@slow
def test_a_gpu_is_asked_for_by_its_model(shell):
    for option in ("--gres=gpu:v100:1", "--gpus=tesla_v100:1"):
        assert shell.batch(option, "echo $CUDA_VISIBLE_DEVICES") == "g1\n"
    refused = shell.run("sbatch --gres=gpu:h100:1 --wrap true")
    assert refused.returncode and "Choose among NVIDIA L4" in refused.stderr
