"""CCS scripts and job files, run on a real cluster."""

import json
import shutil
import subprocess

import pytest

from tests.ccs.parsers import fields, records, terms_at_head
from tests.support.live import HPCNODE, gate, wait_until
from tests.support.needs import REPOSITORY, SHARED, needs_root, needs_shared


@pytest.fixture
def ccs(call, ccs_cluster):
    def run(*words):
        done = call(ccs_cluster, "ccs", *words)
        assert done.status == 0, done.err
        return done.out

    return run


@pytest.fixture
def client(ccs_cluster):
    with ccs_cluster.connect() as client:
        yield client


def job_in(out):
    return int(out.split()[-1].rstrip("."))


def test_a_script_builds_submits_and_polls_a_job_through_the_bare_names(script):
    out = script("""
        id=$(job new /jobname:"two words" /numcores:1-2 | awk '{print $4}')
        job.exe add $id /name:part /parametric:5-15:5 /stdout:part***.txt echo "* ^*" %ccp_jobname%
        job add !! /name:part "exit 3"
        job add $id /depend:part /env:"A=1;B=x y" cat "part0??.txt" "&&" echo "\\$A" %B%
        job submit /id:$id
        until job view $id | grep -qE '^State +: (Finished|Failed|Canceled)$'; do sleep 0.1; done
        job view $id | awk '/^State/ {print $3}'
        task view $id.3 | sed -n '/^Output/,$p'
    """).splitlines()
    assert out[4:] == [
        "Failed",
        f"{'Output':33}: 5 * two words",
        "    10 * two words",
        "    15 * two words",
        "    1 x y",
    ]


def test_a_task_gets_the_ccp_variables_and_reports_its_progress(script, ccs, client):
    out = script("""
        job submit /jobname:vars /numnodes:2 /requestednodes:node01,node02 /runtime:2 \\
            "job modify %CCP_JOBID% /progress:40 /progressmsg:half && env"
    """)
    job = client.job(job_in(out))
    assert job.wait().state == "Finished", job.output("stderr")
    found = dict(line.partition("=")[::2] for line in job.output().decode().splitlines())
    expected = {
        **dict.fromkeys(("CCP_NODES", "CCP_NODES_CORES"), "2 NODE01 2 NODE02 2"),
        "CCP_NUMCPUS": "4",
        "CCP_JOBID": str(job.id),
        "CCP_TASKID": "1",
        "CCP_JOBNAME": "vars",
        "CCP_TASKINSTANCEID": "0",
        "CCP_JOBTYPE": "Batch",
        "CCP_JOBTEMPLATE": "Default",
        "CCP_RUNTIME": "120",
        "CCP_RERUNNABLE": "True",
        "CCP_RETRY_COUNT": "0",
    }
    assert {name: found.get(name) for name in expected} == expected
    assert found["CCP_TASKCONTEXT"] == f"{job.id}.{found['CCP_TASKSYSTEMID']}"
    assert len(found["CCP_COREIDS"].split()) == 2
    others = (
        "CLUSTER_NAME",
        "SCHEDULER",
        "WORKDIR",
        "EXCLUSIVE",
        "ENVLIST",
        "MPI_HOSTFILE",
    )
    assert [name for name in others if f"CCP_{name}" not in found] == []
    assert fields(ccs("job", "view", job.id))["Progress"] == "40"


@pytest.mark.parametrize("is_canceled", [False, True])
def test_each_node_is_prepared_first_and_released_last(ccs, client, folder, is_canceled):
    job = job_in(ccs("job", "new", "/numnodes:2"))
    ccs("job", "add", job, "/type:NodeRelease", "echo release >> $HPCNODE_NODE")
    ccs("job", "add", job, "/parametric:1-4", f"echo work >> $HPCNODE_NODE; {gate('go')}")
    ccs("job", "add", job, "/type:NodePrep", "echo prep >> $HPCNODE_NODE")
    ccs("job", "submit", f"/id:{job}")

    def logs():
        return [path.read_text().split() for path in folder.glob("NODE*")]

    wait_until(lambda: logs() == [["prep", "work", "work"]] * 2, "the work to start")
    if is_canceled:
        ccs("job", "cancel", job, "/message:enough")
    else:
        (folder / "go").touch()
    assert client.job(job).wait().state == ("Cancelled" if is_canceled else "Finished")
    assert logs() == [["prep", "work", "work", "release"]] * 2


def test_a_node_whose_preparation_fails_is_left_out(ccs, client):
    job = client.job(job_in(ccs("job", "new", "/numnodes:1-3")))
    ccs("job", "add", job.id, "/type:NodePrep", "test $HPCNODE_NODE = NODE02")
    ccs("job", "add", job.id, "/parametric:1-6", "echo $HPCNODE_NODE")
    ccs("job", "submit", f"/id:{job.id}")
    job.wait()
    assert job.task(2).output() == b"NODE02\n" * 6


def test_groups_sockets_and_exit_codes_are_honoured(ccs, client):
    options = ["/nodegroup:big,ComputeNodes", "/numsockets:1", "/validexitcodes:2..4"]
    view = client.job(job_in(ccs("job", "submit", *options, "exit 3"))).wait()
    assert (view.state, view.nodes, view.cores) == ("Finished", ["NODE03"], 2)


def test_a_reservation_needs_no_command_and_one_bound_on_nodes_is_a_minimum(ccs, client):
    options = ["/rununtilcanceled", "/numcores:1", "/memorypernode:100", "/corespernode:1"]
    job = client.job(job_in(ccs("job", "submit", *options)))
    wait_until(lambda: job.view().state == "Running")
    ccs("job", "finish", job.id)
    assert job.wait().state == "Finished"


def test_a_task_file_is_submitted_as_a_job_of_its_own(ccs, client, folder):
    (folder / "t.xml").write_text('<Task CommandLine="echo %A% %CCP_NUMCPUS%" MinCores="2"/>')
    job = client.job(job_in(ccs("job", "submit", "/taskfile:t.xml", "/env:A=1", "/jobname:n")))
    assert (job.wait().name, job.output()) == ("n", b"1 2\n")


def test_the_first_failure_stops_a_job_that_asks_so_and_requeue_resumes_it(ccs, client, folder):
    job = client.job(job_in(ccs("job", "new", "/failontaskfailure", "/numcores:2")))
    ccs("job", "add", job.id, gate("go"))
    ccs("job", "add", job.id, "test -e go")
    ccs("job", "submit", f"/id:{job.id}")
    assert job.wait().state == "Failed"
    assert records(ccs("job", "listtasks", job.id))[1]["Exit Code"] == "1"
    (folder / "go").touch()
    ccs("job", "requeue", job.id)
    assert job.wait().state == "Finished"
    copy = job_in(ccs("job", "clone", job.id))
    assert client.job(copy).export() == job.export()
    assert fields(ccs("job", "view", copy))["State"] == "Configuring"


def test_a_running_task_can_be_watched_and_finished(ccs, client):
    job = client.job(job_in(ccs("job", "submit", "/rununtilcanceled", f"echo a; {gate('never')}")))
    wait_until(lambda: fields(ccs("task", "view", f"{job.id}.1", "/peekoutput"))["Output"] == "a")
    cores = records(ccs("node", "listcores", f"/jobid:{job.id}", "/format:list"))
    assert [core["State"] for core in cores] == ["JobScheduled"] * 2
    ccs("task", "finish", f"{job.id}.1")
    wait_until(lambda: job.task(1).view().state == "Finished", "the task to finish")
    ccs("job", "finish", job.id)
    assert job.wait().state == "Finished"
    assert ccs("job", "view", job.id, "/history").split()[-1] == "Finished"


def test_instances_are_listed_by_position_with_their_value_in_their_name(ccs):
    job = job_in(ccs("job", "submit", "/parametric:5-7:2", "/name:t**^*", "true"))
    rows = records(ccs("job", "listtasks", job, "/expand"))
    expected = [(f"{job}.1.1", "t05*"), (f"{job}.1.2", "t07*")]
    assert [(row["Task Id"], row["Name"]) for row in rows] == expected


def test_under_hpcnode_a_star_is_the_index_only_with_parametric(call, ccs_cluster):
    words = ["--wait", "echo", "a**", ">", "$HOME"]
    assert call(ccs_cluster, "job", "submit", "/parametric:2", *words).out == (
        "a01 > $HOME\na02 > $HOME\n"
    )
    assert call(ccs_cluster, "job", "submit", "/numcores:1", *words).out == "a** > $HOME\n"


@needs_shared
def test_an_export_with_groups_runs_in_their_order(ccs, client, folder):
    path = SHARED / "ccs" / "xml" / "made_group_dependencies.xml"
    assert client.job(job_in(ccs("job", "submit", f"/jobfile:{path}"))).wait().state == "Finished"
    first, *middle, last = (folder / "order").read_text().split()
    assert (first, sorted(middle), last) == ("first", [f"second-00{n}" for n in "123"], "third")


@pytest.mark.parametrize("form", ["toml", "xml"])
def test_the_example_job_runs_and_so_does_its_export(call, ccs_cluster, client, folder, form):
    job = client.load_job(REPOSITORY / "conf" / "job.toml").submit()
    assert (job.wait().state, job.output()) == ("Finished", b"55\n")
    shutil.rmtree(folder / "squares")
    (folder / "again").write_text(call(ccs_cluster, "job", "export", job.id, "--format", form).out)
    again = client.load_job("again").submit()
    assert (again.wait().state, again.output()) == ("Finished", b"55\n")
    assert terms_at_head(ccs_cluster, again.id) == terms_at_head(ccs_cluster, job.id)


def test_clusrun_runs_beside_other_work_and_groups_equal_results(call, ccs_cluster, client):
    busy = client.create_job(nodes=3, run_until_canceled=True).submit()
    wait_until(lambda: busy.view().state == "Running", "every node to be taken")
    try:
        done = call(ccs_cluster, "clusrun", "printf same; test $HPCNODE_NODE != NODE02")
    finally:
        busy.cancel()
    assert done.out == "--- NODE01,NODE03: exit 0\nsame\n--- NODE02: exit 1\nsame\n"
    assert (done.status, done.err) == (1, "Failed on 1 of 3 nodes.\n")


def test_clusrun_chooses_nodes_and_says_where_output_goes(call, ccs, ccs_cluster, folder):
    done = call(ccs_cluster, "clusrun", "--json", "--nodes", "node*", "--exclude", "*2", "no-such")
    outcomes = json.loads(done.out)
    assert [(o["node"], o["succeeded"]) for o in outcomes] == [("NODE01", False), ("NODE03", False)]
    assert "no-such" in outcomes[0]["message"]
    assert "Did you mean NODE0" in call(ccs_cluster, "clusrun", "--nodes", "NOD01", "true").err
    live = ccs("clusrun", "/nodegroup:big", "/interleaved", "/env:A=1", "echo %A%; printf b")
    assert live.startswith("NODE03: 1\nNODE03: b\n")
    ccs("clusrun", "/nodes:NODE01", "/outputdir:out", "echo", "kept")
    assert (folder / "out" / "NODE01.txt").read_text() == "kept\n"


@needs_root
def test_an_ordinary_user_sees_others_jobs_but_not_their_commands(ccs, ccs_cluster, client, users):
    job = client.job(job_in(ccs("job", "submit", "echo private")))
    job.wait()
    for words in (("job", "view", job.id, "/detailed"), ("task", "view", f"{job.id}.1")):
        shown = ccs_cluster.out("ccs", *words, user=users[0])
        assert fields(shown)["State"] == "Finished" and "private" not in shown
    assert ccs_cluster.run("clusrun", "true", user=users[0]).returncode == 1
    assert (
        ccs_cluster.run("ccs", "job", "submit", "/user:root", "id", user=users[0]).returncode == 1
    )


def test_shims_work_with_no_path_and_replace_no_other_program(folder):
    def write(family):
        return subprocess.run([HPCNODE, "shims", family, "a b"], cwd=folder, capture_output=True)

    assert write("ccs").returncode == write("ccs").returncode == 0
    usage = subprocess.check_output([folder / "a b" / "task", "/?"], env={"PATH": "/none"}, cwd="/")
    assert b"task requeue" in usage
    (folder / "a b" / "srun").write_text("the real one")
    assert write("slurm").returncode == 1
    assert (folder / "a b" / "srun").read_text() == "the real one"
    (folder / "a b" / "srun").unlink()
    assert write("slurm").returncode == 0
    assert (folder / "a b" / "sbatch").read_text().endswith(f'{HPCNODE} slurm sbatch "$@"\n')


def test_a_task_knows_the_folders_and_reaches_the_head_by_the_clusters_name(script, ccs_cluster):
    home, data, workdir, state = script("""
        cluscfg setenvs CCP_CLUSTER_NAME=other 2>&1 | grep -q built-in
        job submit --wait /workdir:%HOME% 'printf "%s\\n" $CCP_HOME %CCP_DATA% $CCP_MPI_WORKDIR
            job view $CCP_JOBID /scheduler:%CCP_CLUSTER_NAME% | grep ^State'
    """).splitlines()
    assert (f"{home}bin/hpcnode", workdir, state.split()[2]) == (HPCNODE, "%HOME%", "Running")
    assert data.startswith(f"{ccs_cluster.folder}/scratch-") and data.endswith("/")
