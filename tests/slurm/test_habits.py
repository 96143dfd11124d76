"""Lines and scripts of the kind that computing centres teach."""

import getpass
import sys

import pytest

from tests.support.live import gate, wait_until

pytestmark = pytest.mark.slow

# It holds 30 MB, and goes on until it has had more than a second of CPU.
BURN = f"""{sys.executable} -c 'import time
kept = b"x" * 30_000_000
while time.process_time() < 1.2: pass'"""


def rows(shell, line):
    return [row.split("|") for row in shell.out(line).splitlines()]


def submit_script(shell, options, body):
    (shell.folder / "job.sh").write_text(f"#!/bin/bash\n{body}\n")
    return shell.submit(f"{options} job.sh")


def test_all_the_use_of_a_job_without_srun_belongs_to_its_batch_step(shell):
    job = submit_script(shell, "-a 3 --mem=512", f"{BURN}; touch burnt; {gate('go')}")
    wait_until((shell.folder / "burnt").exists)
    [(step, cpu, total)] = rows(shell, f"sstat -nP -j {job}_3 -o JobID,AveCPU,TRESUsageInTot")
    assert step == f"{job}_3.batch" and cpu >= "00:00:01" and total.startswith(f"cpu={cpu},mem=")
    assert f"whole array, {job}" in shell.run(f"sstat -j {job}_4").stderr
    shell.out("touch go")
    shell.wait_for(f"sacct -nX -j {job} -o State", "COMPLETED")
    fields = "MaxRSS,AveRSS,TotalCPU,AveCPU,MaxDiskRead,ReqMem,JobID"
    whole, batch = rows(shell, f"sacct -nP -j {job} -o {fields} --units=G")
    assert batch[0] == batch[1] == whole[0] and 0.02 < float(batch[0].removesuffix("G")) < 0.5
    assert batch[2] == batch[3] >= "00:00:01" and batch[4:] == ["", "0.50G", f"{job}_3.batch"]
    assert "K, M, G" in shell.run("sacct --units=GB").stderr


def test_what_a_step_held_is_known_and_what_it_used_is_left_blank(shell):
    job = submit_script(shell, "-n2", f'srun bash -c "{gate("go")}"')
    listing = f"sacct -nP -j {job}.0 -o ElapsedRaw,CPUTimeRAW,MaxRSS,TotalCPU"
    wait_until(lambda: any(int(row[0]) for row in rows(shell, listing)))
    assert rows(shell, f"sstat -nP -j {job} -o JobID,AveCPU") == [[f"{job}.batch", ""]]
    shell.out("touch go")
    shell.wait_for(f"sacct -nX -j {job} -o State", "COMPLETED")
    [(elapsed, held, *used)] = rows(shell, listing)
    assert int(held) == 2 * int(elapsed) and used == ["", ""]
    assert rows(shell, f"sacct -nP -j {job}.batch -o AveRSS,AveCPU") == [["", ""]]


def test_each_run_of_a_requeued_job_has_only_its_own_use(shell):
    first = f"{BURN}; scontrol requeue $SLURM_JOB_ID; sleep 1000"
    job = submit_script(shell, "", f'[ "$SLURM_RESTART_COUNT" ] || {{ {first}; }}')
    shell.wait_for(f"sacct -nX -j {job} -o State", "COMPLETED")
    earlier, last = rows(shell, f"sacct -DXnP -j {job} -o TotalCPU")
    assert earlier > last == ["00:00:00"]


def test_elements_are_updated_as_far_as_no_other_is_affected(shell):
    job = shell.submit("--begin=now+1day -a 1-3 -t 10 --wrap true")
    shell.out(f"scontrol update JobId={job}_1 TimeLimit=20")
    shell.out(f"scontrol update JobId={job}_1,{job}_2 TimeLimit+=5")
    shell.out(f"scontrol update job {job}_3 Priority=0")
    shown = "25:00 BeginTime 15:00 BeginTime 10:00 JobHeldUser"
    assert shell.out(f"squeue -hj {job} -o '%l %r'").split() == shown.split()
    refusals = {
        "_1 StartTime=now": "scontrol hold",
        "_1 TimeLimit=1 JobName=x": f"of an array. Name it as {job}",
        "_1 MinMemoryNode=9": "MinMemoryNode is fixed",
        "_1 Priority=7": "Use Nice",
        "_9 Nice=1": "no such element",
        " TimeLimit=+1": "different time limits",
    }
    for change, said in refusals.items():
        done = shell.run(f"scontrol update JobId={job}{change}")
        assert done.returncode == 1 and said in done.stderr, change
    assert shell.out(f"squeue -hj {job} -o '%l %r'").split() == shown.split()
    shell.out(f"scontrol update JobId={job}_[1-3] JobName=all ExcNodeList=ash")
    shell.out(f"scancel {job}_[2-3]; scontrol update JobId={job}_1 StartTime=now")
    shell.wait_for(f"sacct -nXP -j {job}_1 -o JobName,State,NodeList", "all|COMPLETED|birch")
    assert "ExcNodeList=ash" in shell.out(f"scontrol show job {job}_1")


def test_a_waiting_job_is_inspected_and_held_by_name(shell):
    body = "#SBATCH -c2 --mem=100 --gres=gpu:1\necho \"it's\" '$HOME'"
    job = submit_script(shell, "-J later --begin=2099-01-01T10:00", body)
    assert "2099-01-01T10:00:00" in shell.out(f"squeue --start -u {getpass.getuser()}")
    shown = shell.out(f"squeue -hj {job} -O tres-alloc:60,gres,MinCPUs,RestartCnt").split()
    assert shown == ["cpu=2,gres/gpu=1,mem=100M,node=1", "gres:gpu:1", "2", "0"]
    for line, name in (("squeue -o %all", "NAME"), ("sacct -P -o ALL", "JobName")):
        assert dict(zip(*rows(shell, f"{line} -j {job}"), strict=True))[name] == "later"
    shell.out(f"scontrol write batch_script {job} && cmp job.sh slurm-{job}.sh")
    assert shell.out(f"scontrol write batch_script {job} -") == shell.read("job.sh")
    assert "another file" in shell.run(f"scontrol write batch_script {job} no/where").stderr
    assert shell.run("scontrol hold JobName=").returncode == 1
    assert shell.out(f"scontrol hold JobName=later; squeue -hj {job} -o %r") == "JobHeldUser\n"
    assert shell.out(f"scontrol release job={job}; squeue -hj {job} -o %r") == "BeginTime\n"
    shell.out(f"scancel {job}")


def test_free_gpus_are_found_and_a_node_is_drained(shell):
    job = shell.submit(f"--gres=gpu:1 --mem=100 --wrap '{gate('go')}'")
    listing = "sinfo -h -p ComputeNodes -O NodeList,Gres,GresUsed,AllocMem"
    shell.wait_for(listing, "ash (null) (null) 0 birch gpu:2 gpu:1 100")
    assert "AllocTRES=cpu=1,mem=100M,gres/gpu=1" in shell.out("scontrol show node birch")
    assert "S:C:T" in shell.out("sinfo -Nel") and "JOB_SIZE" in shell.out("sinfo -l")
    assert shell.out("sinfo -dh; sinfo -rh -o %N") == "ash,birch\n"
    shell.out("scontrol update NodeName=ash State=DRAIN Reason='bad disk'")
    try:
        drained = shell.out("sinfo -hlR")
        assert "bad disk" in drained and drained.split()[-2:] == ["drain", "ash"]
        assert "State=DRAIN" in shell.run("scontrol update NodeName=ash State=DOWN").stderr
    finally:
        shell.out(f"scontrol update NodeName=ash State=RESUME; scancel {job}")
    assert not shell.out("sinfo -hR")


def test_ranks_learn_their_steps_gpus_and_where_to_meet(shell):
    body = "srun sh -c 'echo $SLURM_STEP_GPUS $CUDA_VISIBLE_DEVICES $SLURM_LAUNCH_NODE_IPADDR'"
    lines = shell.batch("-n2 --gpus-per-task=1", body).splitlines()
    assert sorted(lines) == ["g0,g1 g0 127.0.0.1", "g0,g1 g1 127.0.0.1"]


def test_a_file_is_sent_to_the_own_folder_of_each_node(shell):
    body = """
    head -c 3000000 /dev/urandom > data; chmod 750 data; touch -d @1000000000 data
    sbcast -p data "$SLURM_TMPDIR/my copy"
    srun sh -c 'cd "$SLURM_TMPDIR"; cmp "my copy" "$SLURM_SUBMIT_DIR/data" && stat -c %a,%Y my*'
    sbcast job.sh "$SLURM_TMPDIR/my copy" 2>&1 | grep -c 'f replaces it'
    sbcast -f data data; wc -c < data
    """
    assert shell.batch("-N2", body).split() == ["750,1000000000"] * 2 + ["2", "3000000"]
    for line, said in (
        ("a", "Two files"),
        ("a b", "--jobid"),
        ("-j1 . b", "tar"),
        ("-j1 a b", "path"),
    ):
        assert said in shell.run(f"sbcast {line}").stderr
