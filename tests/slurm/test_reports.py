"""seff, sstat, sprio, sshare, sacctmgr, and the rows of steps, earlier runs and reservations."""

import getpass

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hpcnode.cli.compat.slurm import main, values
from hpcnode.cli.compat.slurm.hostlist import format_hosts
from tests.slurm.shell import Shell
from tests.support.live import wait_until

ME = getpass.getuser()
slow = pytest.mark.slow


@given(st.lists(st.from_regex(r"(n|gpu|r1n|)[019]{1,3}|n|ash", fullmatch=True), max_size=8))
def test_a_printed_host_list_reads_back(names):
    assert values.parse_hosts(format_hosts(names)) == names


def test_scontrol_writes_host_lists(capsys):
    assert main(["scontrol", "show", "hostlist", "n9,n10,n12,ash,g01,g02"]) == 0
    assert main(["scontrol", "show", "hostlistsorted", "n10,n9,ash"]) == 0
    assert capsys.readouterr().out.split() == ["n[9-10,12],ash,g[01-02]", "ash,n[9-10]"]


@pytest.fixture(scope="module")
def lab(make_module_cluster):
    config = {
        "params": {"fair_share": True, "preempt_grace": "1s"},
        "projects": {"bio": {"share": 3}, "closed": {"members": ["nobody"]}},
        "limit": [
            {"name": "each", "who": ["*"], "cores": 8, "memory": "4G", "runtime": "2h"},
            {"name": "grant", "who": ["project:bio"], "per": "all", "core_hours": 10},
        ],
    }
    return Shell.on(make_module_cluster(config, nodes={"n1": 1, "n2": 1}))


@pytest.fixture
def ask(lab, capsys, monkeypatch):
    for name, value in lab.env.items():
        monkeypatch.setenv(name, value)

    def ask(line, status=0):
        code, (out, errors) = main(line.split()), capsys.readouterr()
        assert code == status, errors
        return (errors if status else out).splitlines()

    return ask


@slow
def test_accounts_are_projects_and_limits_are_qos(ask):
    assert ask("sacctmgr -nP show account") == ["bio|3|everyone", "closed|1|nobody"]
    fields = "format=account,maxtrespu,grptresmins,maxwall,qos"
    assert ask(f"sacctmgr -nP show assoc where user={ME} {fields}") == [
        "|cpu=8,mem=4096M||02:00:00|each",
        "bio|cpu=8,mem=4096M|cpu=600|02:00:00|each,grant",
    ]
    assert ask("sacctmgr -nP show qos grant format=name,grptresmins") == ["grant|cpu=600"]
    assert ask(f"sacctmgr -nP -s list user {ME} format=account%256") == ["bio"]
    assert ask("sshare -UnP --format Account%256") == ["bio"]
    assert "tres" in ask("sacctmgr show tres", 1)[0]


@slow
def test_a_job_is_reported_while_it_waits_runs_and_has_ended(lab, ask):
    job = lab.submit(
        "-N2 -A bio --mem=100 -t5 --wrap 'touch on; until [ -e go ]; do sleep .1; done'"
    )
    wait_until((lab.folder / "on").exists)
    array = lab.submit("-a 0-1 -t5 --wrap true")
    urgent = lab.submit("--nice=-5 -t10 --wrap true")
    assert ask("sprio -h -S -Y -o %i|%Y") == [f"{urgent}|2", f"{array}|1"]
    assert ask("squeue -h -tPD -S -l,-i -o %i") == [str(urgent), f"{array}_1", f"{array}_0"]
    assert ask(f"squeue -hj{job} -o %N") == ask("sinfo -h -o %N") == ["n[1-2]"]
    step, memory = ask(f"sstat -nP -j {job}.batch -o JobID,MaxRSS")[0].split("|")
    assert step == f"{job}.batch" and int(memory.removesuffix("K")) > 0
    assert "Queued" in ask(f"sstat -j {array}", 1)[0]
    assert "not available" in ask(f"seff {job}")[-1]

    ask(f"scontrol requeue {job}")
    wait_until(lambda: ask(f"sacct -nP -j{job} -s RQ -o State") == ["REQUEUED"])
    (lab.folder / "go").touch()
    wait_until(lambda: not ask("squeue -h"))
    assert ask(f"sacct -DnP -j{job} -o State") == ["REQUEUED", "COMPLETED"]
    report = ask(f"seff {job}")
    assert "State: COMPLETED (exit code 0)" in report and report[-1].endswith("(100.00 MB/node)")
    assert ask(f"seff {array}_1")[-2].startswith("Memory Utilized: ")
    rows = [row.split("|") for row in ask(f"sacct -nP -j{array}_1 -o JobID,TotalCPU")]
    assert rows == [[f"{array}_1", "00:00:00"], [f"{array}_1.batch", "00:00:00"]]
    assert ask(f"sacct -nP -j{job}.batch -o JobName") == ["batch"]
    assert len(ask(f"sacct -XnP -j{job} -o JobID,MaxRSS")) == 1
    assert float(ask("sshare -UnP -A bio -o EffectvUsage")[0]) > 0
    lab.out("hpcnode cluscfg setparams fair_share=false")
    assert float(ask("sshare -UnP -A bio -o EffectvUsage")[0]) > 0


@slow
def test_a_preempted_run_has_a_row(lab, ask):
    lab.out(f"hpcnode reservation add mine --start now --duration 1h --all-nodes --for {ME}")
    lab.out("hpcnode job submit --preemptible --shared --cores 2 --runtime 5m -- sleep 100")
    wait_until(lambda: ask("squeue -h -tR"))
    [job] = ask("squeue -h -o %i")
    lab.submit("--reservation mine -t1 --wrap true")
    wait_until(lambda: ask(f"sacct -nP -j{job} -s PREEMPTED -o State") == ["PREEMPTED"])
    ask(f"scancel {job}")
    lab.out("hpcnode reservation remove mine")


@slow
def test_reservations_are_shown(lab, ask):
    when = "StartTime=2099-01-01T10:00 Duration=120"
    made = ask(f"scontrol create reservation ReservationName=class {when} Nodes=n[1-2] Groups=root")
    assert made == ["Reservation created: class"]
    shown = set(ask("scontrol -o show res class")[0].split())
    assert shown >= {"Nodes=n[1-2]", "Duration=02:00:00", "Groups=root", "State=INACTIVE"}
    assert ask("sinfo -hT")[0].split()[:3] == ["class", "INACTIVE", "2099-01-01T10:00:00"]
    assert "not found" in ask("scontrol show reservation absent", 1)[0]
    assert "FLEX" in ask("scontrol create res=x duration=5 nodes=n1 flags=flex", 1)[0]
    wait_until(lambda: ask("sinfo -h -o %t") == ["idle"])
    ask("scontrol create res=fix starttime=now duration=5 nodes=n1 flags=maint,ignore_jobs")
    assert ask("sinfo -h -S t -o %t|%N") == ["idle|n2", "maint|n1"]
    ask("scontrol delete ReservationName=fix")
    assert ask("sinfo -h -o %t") == ["idle"]
