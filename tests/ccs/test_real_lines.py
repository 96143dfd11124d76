"""Command lines from real CCS users' scripts. Their Windows programs are never run."""

import getpass
import re
import shlex

import pytest

from tests.ccs.parsers import fields, records, terms_at_head
from tests.support.needs import SHARED, needs_shared

pytestmark = needs_shared
ME = getpass.getuser()


def real_lines():
    rows = (SHARED / "ccs" / "cli_lines.tsv").read_text().splitlines()[1:]
    return {int(row.split("\t")[0]): row.split("\t")[1] for row in rows}


def as_cmd_splits(text):
    """The arguments that a Windows program gets from this line."""
    words = re.findall(r'(?:""".*?"""|"[^"]*"|\S)+', text)
    unquoted = r'"""(.*?)"""|"([^"]*)"|\^(.)'
    return [re.sub(unquoted, lambda m: m[3] or m[2] or f'"{m[1]}"', word) for word in words]


@pytest.fixture
def typed(call):
    """Run a line, with its head, its user, its job's id and the words in `swap` made ours."""

    def run(number, cluster, job=None, swap=None):
        text = real_lines()[number]
        text = re.sub(r"(?<=/scheduler:)\S+", cluster.socket, text).replace("user1", ME)
        if job:
            text = re.sub(r"(?i)(?:(?<=/id:)|(?<=jobids:)|(?<= ))\d+\b", str(job), text, count=1)
        for old, new in (swap or {}).items():
            text, count = re.subn(old, new, text)
            assert count
        done = call(cluster, "ccs", *as_cmd_splits(text))
        assert done.status == 0, done.err
        return done.out

    return run


def saved_job(cluster, *task_names, submit=False, **terms):
    with cluster.connect() as client:
        job = client.create_job(**terms)
        for name in task_names:
            job.add_task(["true"], name=name)
        return (job.submit() if submit else job.save()).id


def includes(found, expected):
    return {key: found.get(key) for key in expected} == expected


NEW = {
    1: {"cores": "64-*", "priority": "Normal"},
    2: {"fail_on_task_failure": True},
    10: {"after": None},
    17: {"name": "clip_QP32"},
    35: {"name": "decode", "asked_nodes": ["NODE03"], "cores": 4},
    39: {"template": "Short", "sockets": 1, "runtime": "4h"},
}
# The terms of the task, with its command as the arguments that a shell makes of it.
ADD = {
    3: {
        "sweep": "5-20",
        "cores": 1,
        "stdout": "stdout*.txt",
        "words": ["worker", "fit", "\\\\srv\\share\\run\\", "*"],
    },
    4: {"sweep": "1-10", "workdir": r"\\srv\share\run", "command": "worker *"},
    12: {"name": "make_dirs", "command": r"mkdir w1\data"},
    13: {"depend": ["make_dirs"], "sweep": None, "command": r"copy /D in\*.* w1\in"},
    18: {"name": "clip_QP32", "words": [r"\\srv\bin\encode.bat", "cfg", "1920", "1080", "32"]},
    36: {"cores": 1, "stderr": r"\\srv\logs\err.0.log"},
    37: {
        "exclusive": True,
        "cores": 8,
        "words": [r"\\srv\case\solve.bat", "-def", "a.def"],
        "env": {"LINK": "abc", "LICENSE_FILE": "1055@lic.example.org"},
    },
}
SUBMIT = {
    20: (
        {"exclusive": True, "node_groups": ["Compute"], "name": "Case_(2020_01_02)", "cores": 2},
        {"cores": 2, "stdout": "StdOut.txt", "command": "mpiexec model --config config.json"},
    ),
    21: ({"cores": 1}, {"command": "mpiexec model > Test.txt"}),
    33: ({"cores": 6}, {"words": ["run.cmd", r"Y:\data\proj", "step(2620)"]}),
    34: ({}, {"sweep": "1-40", "words": ["run.cmd", r"C:\my dir", "step('db', *)"]}),
    41: (
        {"asked_nodes": ["N1", "N2"], "cores": 16},
        {"workdir": r"E:\run", "command": "mpiexec /hosts 2 N1 8 N2 8 app.exe /configFile=c.xml"},
    ),
    42: ({"nodes": 2, "exclusive": True}, {"sweep": "0-64", "nodes": None, "exclusive": None}),
    43: ({"cores": 12}, {"cores": 12, "command": "mpiexec -n 12 python app run case.yaml"}),
    44: ({"nodes": 2, "template": "General"}, {"nodes": 2, "cores": None}),
    46: ({}, {"sweep": "1-500", "command": "echo *"}),
}
SUBMIT_BY_ID = {
    5: {},
    14: {"name": "Spread the files", "nodes": 4, "cores": None},
    19: {"priority": "Highest", "cores": 1},
    38: {},
}
MODIFY = {
    8: {"excluded_nodes": ["NODE03"]},
    16: {"progress": 100},
    45: {"progress": 25, "progress_message": "fold 1 training "},
}
VIEW = (15, 22, 29)
JOB_FILE = (23, 26)
BY_THEMSELVES = (6, 7, 9, 11, 24, 25, 27, 28, 30, 31, 32, 40, 47, 48, 49, 50)


def test_no_line_is_left_out():
    covered = [*NEW, *ADD, *SUBMIT, *SUBMIT_BY_ID, *MODIFY, *VIEW, *JOB_FILE, *BY_THEMSELVES]
    assert sorted(covered) == sorted(real_lines())


@pytest.fixture(scope="module")
def head(empty_cluster):
    for name in ("Short", "General"):
        (empty_cluster.work / f"{name}.toml").write_text(f'name = "{name}"')
        empty_cluster.out("jobtemplate", "add", f"{name}.toml")
    return empty_cluster


def last_task(cluster, job):
    task = terms_at_head(cluster, job)[1][-1]
    assert task["style"] == "ccs"
    return task | {"words": shlex.split(task["command"])}


def submitted_id(out):
    return re.fullmatch(r"Job has been submitted\. ID: (\d+)\.\n", out)[1]


@pytest.mark.parametrize("number", NEW)
def test_job_new(typed, head, number):
    out = typed(number, head)
    job = int(out.split()[3])
    assert out == f"{'Job queued' if number == 35 else 'Created job'}, ID: {job}\n"
    assert includes(terms_at_head(head, job)[0], NEW[number] | {"defaults": "ccs2003"})


@pytest.mark.parametrize("number", ADD)
def test_job_add(typed, head, number):
    job = saved_job(head, "make_dirs")
    assert typed(number, head, job) == f"Task {job}.2 added.\n"
    assert includes(last_task(head, job), ADD[number])


@pytest.mark.parametrize("number", SUBMIT)
def test_job_submit_with_a_command(typed, head, number):
    job = submitted_id(typed(number, head))
    assert includes(terms_at_head(head, job)[0], SUBMIT[number][0])
    assert includes(last_task(head, job), SUBMIT[number][1])


@pytest.mark.parametrize("number", SUBMIT_BY_ID)
def test_job_submit_by_id(typed, head, number):
    job = saved_job(head, "a", cores=2)
    assert submitted_id(typed(number, head, job)) == str(job)
    assert includes(terms_at_head(head, job)[0], SUBMIT_BY_ID[number])
    with head.connect() as client:
        assert client.job(job).view().state == "Queued"
    kept = [path for path in head.folder.rglob("*") if path.is_file()]
    assert not any(b"PLACEHOLDER" in path.read_bytes() for path in kept)


@pytest.mark.parametrize("number", MODIFY)
def test_job_modify(typed, head, number, monkeypatch):
    job = saved_job(head, "a", submit=True)
    monkeypatch.setenv("CCP_JOBID", str(job))
    typed(number, head, None if number == 45 else job)
    assert includes(terms_at_head(head, job)[0], MODIFY[number])


@pytest.mark.parametrize("number", VIEW)
def test_job_view(typed, head, number):
    out = typed(number, head, saved_job(head, "a", submit=True, name="a: b\nState : Finished"))
    assert fields(out)["State"] == fields(out)["Status"] == "Queued"
    assert out.index("\nState") == out.lower().index("state") - 1
    assert "Finished" not in [line.split()[2] for line in out.splitlines() if line.split()[2:]]


@pytest.mark.parametrize("number", JOB_FILE)
def test_job_submit_with_a_job_file(typed, head, number, folder):
    (folder / "a job.xml").write_text(
        '<Job xmlns="http://schemas.microsoft.com/HPCS2008/scheduler/" Version="2.000" Name="x">'
        '<Tasks><Task CommandLine="a b"/></Tasks></Job>'
    )
    out = typed(number, head, swap={r'(?<=/jobfile:)("[^"]*"|\S+)': '"a job.xml"'})
    assert includes(terms_at_head(head, submitted_id(out))[0], {"name": "x", "exclusive": False})


def test_line_11_names_a_parent(typed, head):
    parent = saved_job(head, "a", submit=True)
    assert terms_at_head(head, typed(11, head, parent).split()[3])[0]["after"] == [parent]


def test_lines_25_27_28_and_40_list_and_cancel(typed, head):
    assert not re.search("Running|Queued", typed(40, head))
    job = saved_job(head, "a", submit=True, name="train")
    assert re.search(rf"(?m)^{job} +{ME} +train +Queued", typed(40, head))
    typed(27, head, job)
    assert not re.search("Running|Queued", typed(40, head))
    for number in (25, 28):
        last = records(typed(number, head))[-1]
        assert list(last.items())[:2] == [("Id", str(job)), ("State", "Canceled")]


def test_line_48_adds_to_the_previous_job(typed, head):
    job = typed(17, head).split()[3]
    typed(48, head)
    assert includes(last_task(head, job), {"cores": 4, "env": {"MODE": "2-2"}})


def test_lines_47_and_49_change_the_cluster(typed, head, call):
    typed(47, head, swap={r'"[^"]*"': '"/bin/true"'})
    typed(49, head)
    params = fields(call(head, "ccs", "cluscfg", "listparams").out)
    assert params["ActivationFilterProgram"] == "/bin/true"
    assert "APP_ROOT=c:\\apps\n" in call(head, "ccs", "cluscfg", "listenvs").out


def test_lines_6_7_and_24_count_instances_by_position(typed, ccs_cluster):
    with ccs_cluster.connect() as client:
        job = client.create_job(hold=True)
        task = job.add_task(["true"], sweep="5-8")
        job.submit()
        typed(7, ccs_cluster, job.id)
        job.modify(hold=False)
        job.wait()
        assert [row.index for row in job.tasks(expand=True, states="Cancelled")] == [7]
        assert task.instances(5).view().state == "Finished"
    shown = fields(typed(6, ccs_cluster, job.id))
    assert (shown["Task Id"], shown["State"]) == (f"{job.id}.1.3", "Canceled")
    assert shown["Total User Time"] == shown["Elapsed Time"] == "00:00:00:00"
    assert "Allocated Nodes" in shown
    assert re.search(r"(?m)^Exit Code +: \d*$", typed(24, ccs_cluster, job.id))


def test_lines_9_30_and_31_show_and_drain_nodes(typed, ccs_cluster, call):
    about = fields(typed(9, ccs_cluster))
    assert (about["Total number of nodes"], about["Unreachable nodes"]) == ("3", "0")
    typed(31, ccs_cluster)
    try:
        states = [(node["Node Name"], node["State"]) for node in records(typed(30, ccs_cluster))]
        assert states == [("NODE01", "Online"), ("NODE02", "Online"), ("NODE03", "Offline")]
        assert "already" in call(ccs_cluster, "ccs", "node", "offline", "NODE03").err
    finally:
        assert call(ccs_cluster, "ccs", "node", "online", "node03").status == 0


def test_lines_32_and_50_run_on_nodes(typed, ccs_cluster):
    out = typed(32, ccs_cluster)
    assert re.findall(r"-+ (.*) -+", out) == ["NODE01 returns 0", "NODE02 returns 0", "Summary"]
    assert out.endswith("2 Nodes succeeded\n0 Nodes failed\n")
    out = typed(50, ccs_cluster, swap={r"\S+setup.exe": "echo"})
    assert out.count("\n/install /quiet\n") == 3
