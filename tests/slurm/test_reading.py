"""Options, values and scripts, with no cluster."""

import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hpcnode.cli.compat.slurm import main, rows, values
from hpcnode.cli.compat.slurm.submit import placing, prologue, sbatch, terms
from hpcnode.model.errors import BadInput
from hpcnode.model.states import Wait


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        *[("5", 300), ("5:30", 330), ("0:10:0", 600), ("30:00:00", 108000), ("2-1", 176400)],
        *[("1-0:30", 88200), ("1-2:3:4", 93784), ("UNLIMITED", 0), ("0", 0)],
    ],
)
def test_times_mean_what_they_mean_in_slurm(text, seconds):
    assert values.parse_time(text) == seconds


@pytest.mark.parametrize(
    ("text", "moment"),
    [
        ("4:30PM", "%H:%M 16:30"),
        ("12:05 am", "%H:%M 00:05"),
        ("fika", "%H:%M 15:00"),
        ("tomorrow10:00", "%H:%M 10:00"),
        ("12/31/35-10:00:07", "%F_%T 2035-12-31_10:00:07"),
        ("013135", "%F 2035-01-31"),
        ("01/02", "%m-%d 01-02"),
        ("2035-01-20", "%F_%T 2035-01-20_00:00:00"),
    ],
)
def test_moments_in_each_of_slurms_forms(text, moment):
    form, written = moment.split()
    assert values.parse_moment(text, ahead=True).strftime(form) == written


def test_slips_that_slurm_lets_pass():
    script = "#SBATCH --mem=1G \\\n#SBATCH --mail-type=BEGIN\n#SBATCH --mail-type=END\n"
    assert sbatch.directives(script) == {"mem": "1G", "mail-type": "BEGIN,END"}
    assert str(values.parse_indices("1,3,")) == "1,3"


def test_host_lists_expand_with_their_padding_and_have_a_limit():
    assert values.parse_hosts("a,n[08-10,3]x[1-1]") == ["a", "n08x1", "n09x1", "n10x1", "n3x1"]
    for text in ("n[1-999999999999]", "n[1-999]x[1-999]", "n[3-1]", "n[1"):
        with pytest.raises(BadInput):
            values.parse_hosts(text)


def test_an_element_has_one_meaning_under_both_its_names():
    assert values.JobId.parse("7000000003") == values.JobId.parse("7_3")
    assert [n for n in range(9) if values.parse_ids("1,7_[1,4-5%2]")[1].covers(n)] == [1, 4, 5]


def test_directives_end_at_the_first_command_and_later_ones_win():
    script = """#!/bin/sh

# a remark
#SBATCH -J 'a b' --time 5  # why not
#SBATCH --comment="x # y" -c2 --mem-per-c=1G
##SBATCH -N 9
#SBATCH -t 7
echo
#SBATCH -n 9
"""
    assert sbatch.directives(script) == {
        "job-name": "a b",
        "time": "7",
        "comment": "x # y",
        "cpus-per-task": "2",
        "mem-per-cpu": "1G",
    }


@pytest.mark.parametrize(
    ("line", "named"),
    [
        ("sbatch --uid=1 --wrap=x", "--uid"),
        ("sbatch --mem-per=1 --wrap=x", "--mem-per-cpu, --mem-per-gpu"),
        ("sbatch --exclusive=mine --wrap=x", "--exclusive"),
        ("sbatch --deadline=now+1hour -t 90 --wrap=x", "--deadline"),
        ("sbatch --gpu-bind=single:0 --wrap=x", "--gpu-bind"),
        ("sbatch --gpus-per-socket=1 --wrap=x", "--sockets-per-node"),
        ("sbatch -F /dev/null --wrap=x", "--nodefile"),
        ("salloc --no-shell", "--no-shell"),
        ("srun --task-prolog=x x", "--task-prolog"),
        ("srun -n1 a : -n2 b", "--multi-prog"),
        ("sbatch --gres=fpga:1 --wrap=x", "--gres"),
        ("sbatch -d afterburstbuffer:1 --wrap=x", "--dependency"),
        ("sbatch -d afterok:1_x --wrap=x", "--dependency"),
        ("sbatch -d afterok:1?afterok:2,afterok:3 --wrap=x", "cannot go with"),
        ("sbatch -b 13/01 --wrap=x", "--begin"),
        ("sbatch -t soon --wrap=x", "--time"),
        ("sbatch -b now+1eon --wrap=x", "--begin"),
        ("sbatch --mem=-1 --wrap=x", "--mem"),
        ("sbatch -a 0-4000001 --wrap=x", "--array"),
        ("sbatch -n 5 -N 2 --ntasks-per-node 2 --wrap=x", "--ntasks-per-node"),
        ("sbatch --signal=B:NOPE --wrap=x", "--signal"),
        ("sbatch --open-mode=maybe --wrap=x", "--open-mode"),
        ("sbatch -J", "--job-name"),
        ("sbatch /dev/null", "#!/bin/sh"),
        ("srun --mpi=other x", "--mpi"),
        ("srun -m spiral x", "--distribution"),
        ("squeue -o %y", "%y"),
        ("squeue -t asleep", "asleep"),
        ("sacct -o Colour", "Colour"),
        ("scancel", "--me"),
        ("scancel --name=", "--me"),
        ("scancel 1x", "1x"),
        ("scontrol suspend 1", "suspend"),
        ("sacctmgr -i add user ann", "accounts"),
    ],
)
def test_what_is_wrong_or_not_honoured_is_refused_by_name(line, named, capsys, monkeypatch, folder):
    monkeypatch.setenv("HPCNODE_SCHEDULER", str(folder / "no.sock"))
    assert main(line.split()) == 1
    out, err = capsys.readouterr()
    assert not out and err.startswith(f"{line.split()[0]}: error: ") and named in err


@settings(max_examples=25)
@given(st.lists(st.integers(1, 4), min_size=1, max_size=5), st.integers(1, 3), st.data())
def test_the_prologue_and_srun_agree_on_where_tasks_go(slots, cpus, data):
    tasks = data.draw(st.integers(len(slots), sum(slots)))
    options, _ = sbatch.OPTIONS.parse([f"-n{tasks}", f"-c{cpus}", "-Jx"])
    shape = terms.TaskLayout(options)
    code = prologue.variables(options, shape, terms.job_for(options, shape, None))
    nodes = ",".join(f"n{at}:{room * cpus}" for at, room in enumerate(slots))
    printed = subprocess.check_output(
        ["sh", "-c", code + 'echo "$SLURM_TASKS_PER_NODE"'],
        env={"HPCNODE_NODES": nodes, "HPCNODE_ATTEMPT": "1", "PATH": "/usr/bin:/bin"},
        text=True,
    )
    counts = placing.spread(tasks, slots)
    assert printed.strip() == values.format_counts(counts)
    assert sum(counts) == tasks
    assert all(0 < count <= room for count, room in zip(counts, slots, strict=True))


def test_squeue_has_a_reason_for_every_kind_of_wait():
    assert rows._WAITS.keys() == set(Wait)
