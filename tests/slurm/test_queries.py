"""What the commands tell, how they exit, and what their filters and variables select."""

from datetime import datetime

import pytest

from hpcnode.cli.compat.slurm import main, values
from tests.slurm.shell import Shell


@pytest.fixture(scope="module")
def idle(make_module_cluster):
    """Job 1 is held, and is called `a`."""
    cluster = make_module_cluster({"licenses": {"cad": 1}}, nodes={"ash": 4})
    shell = Shell.on(cluster)
    (shell.folder / "job.sh").write_text("#!/bin/sh\n")
    assert shell.submit("-H -J a -q low -t 5 -o run-%j.log job.sh x y") == 1
    return cluster, shell


@pytest.fixture
def call(idle, capsys, monkeypatch):
    """Runs a command in this process, and gives its status, output and errors."""

    def call(*words, **variables):
        with monkeypatch.context() as patch:
            for name, value in (idle[0].env | variables).items():
                patch.setenv(name, value)
            patch.chdir(idle[1].folder)
            return main(list(words)), *capsys.readouterr()

    return call


def test_scontrol_names_the_script_and_the_files(call, idle):
    folder = idle[1].folder
    shown = {line.strip() for line in call("scontrol", "show", "job", "1")[1].splitlines()}
    assert shown >= {
        f"Command={folder}/job.sh x y",
        f"StdOut={folder}/run-1.log",
        f"StdErr={folder}/run-1.log",
        "StdIn=/dev/null",
        "Requeue=1",
        "Restarts=0",
        "TimeLimit=00:05:00",
        "StartTime=Unknown",
    }
    assert call("squeue", "-hj1", "-O", "StdOut:")[1] == f"{folder}/run-1.log\n"


@pytest.mark.parametrize("empty", ["", ",", " "])
def test_an_empty_filter_matches_nothing(call, empty):
    for option in ("-n", "-t", "-p", "-A", "-w", "-u", "-q"):
        assert call("squeue", "-h", option, empty)[:2] == (0, "")
        status, _, said = call("scancel", "--me", option, empty)
        assert status == (option in ("-t", "-u")) and "is empty" in said
        call("scancel", option, empty, "1")
    for option in ("-j", "--name", "-s", "-r", "-A", "-N", "-u"):
        assert call("sacct", "-n", option, empty)[:2] == (0, "")
    for line in ("squeue -hj", "sinfo -hp", "sinfo -hn", "sinfo -ht"):
        assert call(*line.split(), empty)[:2] == (0, "")
    for line in ("scancel --me", "scontrol release", "scontrol show job"):
        assert call(*line.split(), empty)[0] == 1
    assert call("srun", "--jobid", empty, "true")[0] == 1
    call("scancel", "--me", SCANCEL_NAME=empty)
    assert call("squeue", "-hj1", "-o%r")[1] == "JobHeldUser\n"


def test_scancel_spares_what_its_variables_and_its_one_name_leave_out(call):
    assert call("scancel", "-n", "a,b")[0] == 0
    assert call("scancel", "1", SCANCEL_STATE="RUNNING")[0] == 0
    assert call("scancel", "--me", SCANCEL_QOS="high")[0] == 0
    for variable in ("SCANCEL_INTERACTIVE", "SLURM_CLUSTERS"):
        status, _, said = call("scancel", "1", **{variable: "other"})
        assert status == 1 and variable in said
    assert call("squeue", "-hj1", "-o%T")[1] == "PENDING\n"


@pytest.mark.parametrize(
    ("line", "status", "said"),
    [
        ("squeue -j 999999", 1, "slurm_load_jobs error: Invalid job id specified\n"),
        ("squeue -j 999999_1", 1, "Invalid job id specified"),
        ("squeue -j 1,999999", 0, ""),
        ("squeue -j 1 -t R", 0, ""),
        ("squeue -w absent", 1, "Invalid node name"),
        ("squeue -u absent", 0, "Invalid user"),
        ("sacct -j 999999", 0, ""),
        ("scancel -Q 999999", 0, ""),
        ("scancel -s USR1 999999", 1, "Invalid job id specified"),
        ("scancel -u absent", 1, "Invalid user name"),
        ("scontrol show job 999999", 1, "Invalid job id specified"),
        ("scontrol hold 999999", 1, "Invalid job id specified"),
        ("scontrol requeue 999999", 1, "Invalid job id specified"),
        ("scontrol requeue 1", 1, "error"),
        ("scontrol update JobId=1", 1, "No changes"),
        ("scontrol show node absent", 1, "absent"),
        ("sinfo -p absent", 0, ""),
        ("sinfo -t asleep", 1, "asleep"),
        ("sbatch --partition= --wrap true", 1, "--partition"),
    ],
)
def test_exit_codes_are_slurms(call, line, status, said):
    code, _, errors = call(*line.split())
    assert code == status and said in errors and bool(said) == bool(errors)


@pytest.mark.parametrize(
    ("line", "variables", "printed"),
    [
        ("squeue -hj1", {"SQUEUE_FORMAT": "%i|%j", "SQUEUE_FORMAT2": "State"}, "1|a"),
        ("squeue -hj1", {"SQUEUE_FORMAT2": "Name,State"}, "a PENDING"),
        ("squeue -hj1 -O Name", {"SQUEUE_FORMAT": "%i"}, "a"),
        ("squeue -hj1", {"SQUEUE_STATES": "R"}, ""),
        ("squeue -hj1", {"SQUEUE_NAMES": ""}, ""),
        ("squeue -hj1 -o%i --me", {"SQUEUE_USERS": "nobody", "SQUEUE_ALL": "1"}, "1"),
        ("squeue -hj1 -o%V", {"SLURM_TIME_FORMAT": "in %C"}, "in 20"),
        ("sacct -nj1", {"SACCT_FORMAT": "JobName,State"}, "a PENDING"),
        ("sacct -nj1 -o State", {"SACCT_FORMAT": "JobName"}, "PENDING"),
        ("sinfo -h -t IDLE,mix,alloc", {"SINFO_FORMAT": "%N %c"}, "ash 4"),
        ("sinfo -h", {"SINFO_PARTITION": "absent"}, ""),
    ],
)
def test_variables_stand_for_options_and_yield_to_them(call, line, variables, printed):
    status, out, errors = call(*line.split(), **variables)
    assert (status, out.split(), errors) == (0, printed.split(), "")


@pytest.mark.parametrize(
    ("line", "variable", "value", "status"),
    [
        ("squeue", "SQUEUE_COLOUR", "1", 0),
        ("sinfo", "SINFO_SORT", "y", 1),
        ("squeue", "SQUEUE_FORMAT", "%y", 1),
        ("sacct", "SACCT_FORMAT", "Colour", 1),
        ("sinfo", "SLURM_TIME_FORMAT", "soon", 0),
        ("sbatch -t never --wrap true", "SBATCH_NETWORK", "r", 1),
        ("sbatch --wrap true", "SBATCH_TIMELIMIT", "never", 1),
        ("srun -t never true", "SLURM_MPI_TYPE", "other", 1),
        ("srun -t never true", "SLURM_HINT", "nomultithread", 1),
    ],
)
def test_a_variable_that_is_not_obeyed_is_named(call, line, variable, value, status):
    code, _, errors = call(*line.split(), **{variable: value})
    assert code == status and variable in errors


def test_sbatch_and_srun_obey_their_variables(idle, call):
    shell = idle[1]
    body = "SLURM_LABELIO=1 srun -K1 -o step printenv SLURM_ARRAY_TASK_ID"
    variables = "SBATCH_WAIT= SBATCH_ARRAY_INX=7 SBATCH_EXCLUSIVE=no SBATCH_OPEN_MODE=append"
    shell.out(f"echo first > step; {variables} sbatch --wrap '{body}'")
    assert shell.read("step") == "first\n0: 7\n"
    (shell.folder / "pbs").write_text("#!/bin/sh\n#BSUB -n 2\n#SBATCH-tnever\n")
    said = call("sbatch", "pbs")[2]
    assert "#BSUB" in said and "--time" in said
    assert call("sbatch", "--colour", SLURM_EXIT_ERROR="9")[0] == 9


def test_relative_times_get_coarser_with_distance():
    days = [(2030, 6, 10), (2030, 6, 9), (2030, 6, 11), (2030, 6, 13), (2030, 6, 1), (2029, 6, 9)]
    moments = [datetime(*day, 8, 5) for day in days]
    assert [m.strftime(values.relative_format(m, datetime(2030, 6, 10))) for m in moments] == [
        *("08:05:00", "Ystday 08:05", "Tomorr 08:05", "Thu 08:05", "1 Jun 08:05", "9 Jun 2029")
    ]


def test_quotes_keep_commas_in_an_exported_value(idle, call):
    export = """--export="ALL,A='a,b,c','B=d,e',C=it's ,D=z" """
    assert idle[1].batch(export, 'echo "$A|$B|$C|$D"') == "'a,b,c'|d,e|it's |z\n"
    _, job, said = call("sbatch", "--parsable", "-H", "--export=A=a,cut", "--wrap", "true")
    assert "'cut'" in said and call("scancel", job.strip())[0] == 0


def test_each_waiting_job_has_its_true_reason(idle, call):
    cluster, shell = idle

    def submit(line):
        return call("sbatch", "--parsable", "-Jwhy", *line.split(), "--wrap=sleep 1000")[1].strip()

    array = submit("-a 1-3%1")
    throttled = "None JobArrayTaskLimit JobArrayTaskLimit"
    shell.wait_for("squeue -h -n why -o %r", throttled)
    submit("-L cad")
    for line in ("-c4", "-c3", "-L cad", f"-d afterok:{array}", "-b now+1hour"):
        submit(line)
    shell.wait_for(
        "squeue -h -n why -o %r",
        f"{throttled} None Resources Priority Licenses Dependency BeginTime",
    )
    call("scancel", "-n", "why")
    cluster.out("node", "pause", "ash")
    job = submit("")
    assert call("squeue", "-hj", job, "-o%r")[1] == "ReqNodeNotAvail\n"
    call("scancel", job)
    cluster.out("node", "resume", "ash")
