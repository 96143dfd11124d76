"""Nothing that is typed is silently ignored or widened, and no advice leads astray."""

import shlex

import pytest

from hpcnode.cli.framework import catalog
from hpcnode.cli.framework.parsing import parse
from hpcnode.cli.jobs import submit
from hpcnode.cli.main import main
from hpcnode.model import vocabulary
from hpcnode.model.checks.slips import warnings_for
from hpcnode.model.errors import BadInput, suggest
from hpcnode.model.specs import JobSpec, TaskSpec
from hpcnode.model.terms import read_terms

COMMANDS = [command for first in catalog.FIRST_WORDS for command in catalog.commands_of(first)]


@pytest.fixture
def no_head(monkeypatch, tmp_path):
    monkeypatch.setenv("HPCNODE_SCHEDULER", str(tmp_path / "none.sock"))
    monkeypatch.chdir(tmp_path)
    (tmp_path / "slurm.sh").write_text("#!/bin/sh\n#SBATCH --mem=1G\ntrue\n")
    (tmp_path / "pbs.sh").write_text("#!/bin/sh\n\n#PBS -l nodes=2\ntrue\n")
    (tmp_path / "plain.sh").write_text("#!/bin/sh\n##SBATCH -n 2\n#$HOME\necho ${index} {a}\n")
    (tmp_path / "index.sh").write_text("echo {index}\n")
    (tmp_path / "spaced").write_text("a\nb \n")


def warned(line, capsys):
    job = submit.job_from(parse(catalog.find("job", "submit"), shlex.split(line)))
    return capsys.readouterr().err + "\n".join(warnings_for(job.tasks[0]))


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("--script slurm.sh", "#SBATCH lines of the script, from line 2"),
        ("--script pbs.sh", "#PBS lines of the script, from line 3"),
        ("./slurm.sh", "#SBATCH lines of './slurm.sh'"),
        ("bash pbs.sh", "#PBS lines of 'pbs.sh'"),
        ("--script /dev/null", "script is empty"),
        ("--gpu-share 0.5 true", "--gpu-share is only 512 KiB"),
        ("--gpus 1 --gpu-memory 40 true", "--gpu-memory is only 40 MiB"),
        ("--gpus 1 --env CUDA_VISIBLE_DEVICES=3 true", "set to the task's own GPUs"),
        ("--launch per-node --env WORLD_SIZE=8 true", "WORLD_SIZE is set by --launch"),
        ("--gpus 4 --launch per-rank true", "starts one copy. Add --cores"),
        ("--cores 4 --sweep 1-2 --launch per-rank true", "starts one copy. Add --task-cores"),
        ("--launch per-node --stdout log.{rank} true", "{rank} stays as typed"),
        ("--launch per-node python a.py --gpu {local_rank}", "Read $LOCAL_RANK"),
        ("--notify '' true", "--notify is empty"),
        ("--sweep 1-3 --sweep 7-9 true", "--sweep is given more than once"),
        ("--shared --exclusive true", "--exclusive or --shared is given more than once"),
        ("--env A=1 --env A=2 true", "--env sets 'A' twice"),
        ("--after '' true", "--after is empty"),
        ("--asked-nodes , true", "--asked-nodes is empty"),
        ("--scheduler '' true", "--scheduler is empty"),
        ("--sweep 1-3 echo {indx}", "{indx} is no placeholder, and stays as typed. Did you mean"),
        ("--sweep 1-3 echo {INDEX}", "Did you mean {index}?"),
        ("--sweep 1-3 echo {index:03d}", "{index:03d} is no placeholder"),
        ("--sweep 1-3 python3 a.py {itme}", "Did you mean {item}?"),
        ("--sweep 1-3 echo {index} {seed}", "{seed} is no placeholder"),
        ("--sweep 1-3 echo {item_stem}", "{item_stem} is no placeholder here"),
        ("--sweep 1-3 --append --stdout {i}.txt true", "{i} is no placeholder"),
        ("--sweep 1-3 --env N={index} true", "$HPCNODE_INDEX"),
        ("--sweep 1-3 --script index.sh", "$HPCNODE_INDEX"),
        ("--sweep 1-3 gzip {}", "Did you mean {index}?"),
        ("--sweep 1-3 --style ccs echo {index}", "Write * for the index"),
        ("echo {index}", "no --sweep or --each-line"),
        ("--stdout run-%j.log true", "%j in a path stays as typed"),
        ("--each-line spaced true", "Item 2, 'b ', ends in white space"),
        ("--warn-before 5m true", "without --warn-signal"),
    ],
)
def test_what_would_be_ignored_is_named(no_head, capsys, line, said):
    assert said in warned(line, capsys)


@pytest.mark.parametrize(
    "line",
    [
        "--sweep 1-3 --script plain.sh",
        "--cores 2 --cores 2 --env A=1 --env B=2 --after 1 --after 2 true",
        "--sweep 1-3 awk '{print}' {index}",
        """--sweep 1-3 'awk "{n++} END {print n}" ${f} {a,b}.{1..3} | jq {name}; { a; }'""",
        "--env RANK=8 echo {rank}",
        "--cores 4 --launch per-rank --env MASTER_PORT=2000 'echo ${RANK}'",
        "--nodes 2 --launch per-rank true",
        "--sweep 1-3 find . -exec rm {} +",
        "--sweep 1-3 curl -w %{http_code} HEAD@{upstream}",
        "--sweep 1-3 --stage-out {optional}{item_stem}.o true",
        "--sweep 1-3 --style literal echo {indx}",
        """python3 -c 'print(f"{index}")'""",
    ],
)
def test_what_is_plainly_meant_gets_no_warning(no_head, capsys, line):
    assert warned(line, capsys) == ""


def test_warnings_reach_the_command_line_job_files_and_python(cli, cluster, folder):
    done = cli("job", "submit", "--shared", "--wait", "--sweep", "1", "echo", "{indx}")
    assert (done.stdout, "{indx}" in done.stderr) == ("{indx}\n", True)
    done = cli("job", "submit", "--shared", "--wait", "/jobname:a", "/jobname:b", "true")
    assert "/jobname is given more than once" in done.stderr
    (folder / "job.toml").write_text('[[task]]\nscript = "#BSUB -n 4\\ntrue"')
    assert "#BSUB" in cli("job", "check", "job.toml").stderr
    with cluster.connect() as connected:
        job = connected.load_job("job.toml").save()
        assert "#BSUB" in job.warnings[0]
        with pytest.raises(BadInput, match="empty"):
            connected.jobs(states="")
        assert connected.jobs() and not connected.jobs(states=[])
        assert list(job.tasks()) and not list(job.tasks(states=[]))
        with pytest.raises(BadInput, match="empty"):
            connected.nodes("")
        assert "is empty" in cli("node", "pause", "", status=2).stderr
        assert "no task 0" in cli("task", "cancel", f"{job.id}.0", status=1).stderr
        job.cancel()


def test_both_spellings_of_a_task_term_add_up(no_head):
    args = parse(catalog.find("job", "add"), ["--term", "A=1", "--task-term", "B=2", "7", "true"])
    assert args.terms(TaskSpec) == {"extended": {"A": "1", "B": "2"}}


@pytest.mark.parametrize(
    "line",
    [
        "job list --state ''",
        "job listtasks 1 --state ,",
        "node list --state=",
        "usage --user ''",
        "usage --site ''",
        "account who --node ''",
        "account who ''",
        "site jobs ''",
        "cluscfg delcreds --user ''",
        "job list /all /user:",
        "job list /jobname:",
        "job list /state:",
        "node list /group:",
        "node listcores /jobid:",
        "cluscfg delcreds /user:",
    ],
)
def test_an_empty_value_does_not_stand_for_all(no_head, capsys, line):
    assert main(shlex.split(line)) == 2
    assert "is empty" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("line", "advice"),
    [
        ("job submit --cpus 4 a", "Did you mean --cores?"),
        ("job submit --image a.sif a", "Did you mean --container?"),
        ("job submit --bind /data a", "Did you mean --mount?"),
        ("job submit --gpu-type a100 a", "Did you mean --gpu-model?"),
        ("job submit --nv a", "Did you mean --gpus?"),
        ("job submit -n4 a", "Did you mean --cores?"),
        ("job submit --mem=4G a", "Did you mean --memory?"),
        ("job submit --walltime 1h a", "Did you mean --runtime?"),
        ("job submit --array 1-9 a", "Did you mean --sweep?"),
        ("job submit --nodelist n1 a", "Did you mean --asked-nodes?"),
        ("job submit --exclude n1 a", "Did you mean --excluded-nodes?"),
        ("job submit --no-wait a", "`hpcnode job submit --help` lists them."),
        ("job submit --tpus 1 a", "`hpcnode job submit --help` lists them."),
        ("job submit --mail-user a a", "Use --notify end,fail."),
        ("job list --user a", "Did you mean --owner?"),
        ("job submit /numcpus:4 a", "Did you mean /numcores?"),
        ("job submit /numgpus:1 a", "Did you mean --gpus?"),
        ("logs", "Did you mean job output?"),
        ("logout", "Did you mean login --forget?"),
        ("squeue", "Did you mean job list or slurm squeue?"),
        ("rm 1", "Did you mean job cancel?"),
        ("add 1 a", "Did you mean job add?"),
        ("job kill 1", "Did you mean job cancel?"),
        ("job release 1", "Did you mean job modify JOB --release?"),
        ("node drain n1", "Did you mean node pause?"),
        ("node unpause n1", "Did you mean node resume?"),
        ("ccs job logs 1", "Did you mean job output?"),
    ],
)
def test_other_schedulers_words_lead_to_ours(no_head, capsys, line, advice):
    assert main(line.split()) == 2
    assert capsys.readouterr().err.splitlines()[-1] == advice


def test_so_do_keys_in_files_and_python():
    for holder, key, ours in ((TaskSpec, "cpus", "cores"), (JobSpec, "partition", "node_groups")):
        with pytest.raises(BadInput, match=f"Did you mean {ours}"):
            read_terms(holder, {key: 4})


def test_a_name_with_another_number_is_another_thing():
    assert suggest("node3", ["node1", "node2"]) == "Choose from: node1, node2."
    assert suggest("ndoe2", ["node1", "node2"]) == "Did you mean node2?"


def test_all_advice_names_what_exists():
    options = {name for c in COMMANDS for o in c.options for name in (o.name, o.opposite)}
    assert vocabulary._OPTIONS.keys() <= options
    names = {command.name for command in COMMANDS} | catalog.FIRST_WORDS.keys()
    for advice in vocabulary._COMMANDS:
        assert advice.split(" JOB")[0].split(" --")[0] in names
