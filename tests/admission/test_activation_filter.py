import pytest

from hpcnode.protocol.admin.users import ResumeUser, SuspendUser
from tests.support.live import gate, wait_until


def answer_for(bench, name, code, **params):
    """A filter that runs `code` for the job of that name until a file is made, and else starts."""
    relent, asked = bench.path("relent"), bench.path("asked")
    bench.filter(
        f"""grep -q 'Name="{name}"' "$1" && [ ! -e {relent} ] || exit 0
        echo >> {asked}; echo Not now.; {code}""",
        "activation",
        **{"activation_retry": "0.1s", **params},
    )
    return relent, lambda: asked.exists() and asked.read_text().count("\n")


def test_it_gets_the_file_the_pass_the_place_the_backfill_flag_and_the_count(bench):
    seen, go = bench.path("seen"), bench.path("go")
    first = bench.submit(gate(go))
    by_cores = bench.submit(cores=3, after=[first.id], task={"cores": 3})
    bench.submit(after=[first.id])
    by_nodes = bench.submit(nodes=1, after=[by_cores.id], task={"nodes": 1})
    wait_until(lambda: first.view().state == "Running")
    number = """$(sed -n 's/.* Id="\\([0-9]*\\)".*/\\1/p' "$1")"""
    bench.filter(f'echo {number} "$#" "$2" "$3" "$4" "$5" >> {seen}', "activation")
    go.touch()
    assert by_nodes.wait().state == "Finished"
    rows = [line.split() for line in seen.read_text().splitlines()]
    rows = [row[1:] for row in sorted(rows, key=lambda row: int(row[0]))]
    turn = int(rows[0][1])
    assert rows == [
        ["5", str(turn), "1", "false", "3"],
        ["5", str(turn), "2", "false", "1"],
        ["5", str(turn + 1), "1", "false", "1"],
    ]


def test_a_suspension_holds_a_job_that_the_filter_is_being_asked_about(bench):
    relent, times_asked = answer_for(bench, "first", "exit 2")
    job = bench.submit(name="first")
    wait_until(times_asked)
    owner = job.view().owner
    bench.call(SuspendUser(owner))
    try:
        assert (job.view().state, bench.api.view().cores_used) == ("Queued", 0)
    finally:
        relent.touch()
        bench.call(ResumeUser(owner))
    assert job.wait().state == "Finished"


def test_1_blocks_the_queue(bench):
    relent, times_asked = answer_for(bench, "first", "exit 1")
    first = bench.submit(name="first")
    wait_until(lambda: "Not now." in first.view().message)
    second, so_far = bench.submit(), times_asked()
    wait_until(lambda: times_asked() > so_far + 2)
    assert second.view().state == "Queued"
    relent.touch()
    assert [job.wait().state for job in (first, second)] == ["Finished"] * 2


def test_1_holds_back_the_jobs_of_its_own_pass_too(bench):
    go = bench.path("go")
    parent = bench.submit(gate(go))
    first, second = (bench.submit(name=name, after=[parent.id]) for name in ("first", "second"))
    wait_until(lambda: parent.view().state == "Running")
    relent, times_asked = answer_for(bench, "first", "sleep 0.1; exit 1")
    go.touch()
    wait_until(lambda: times_asked() > 2)
    assert (second.view().state, bench.api.view().cores_used) == ("Queued", 1)
    relent.touch()
    assert [job.wait().state for job in (first, second)] == ["Finished"] * 2


@pytest.mark.parametrize("code", ["exit 2", "exit 77", "kill -KILL $$"])
def test_2_or_no_answer_keeps_its_resources_and_lets_others_run(bench, code):
    relent, times_asked = answer_for(bench, "first", code)
    first = bench.submit(name="first", cores=6, task={"cores": 6})
    wait_until(lambda: times_asked() > 1)
    assert bench.submit().wait().state == "Finished"
    assert (first.view().state, bench.api.view().cores_used) == ("Queued", 6)
    relent.touch()
    assert first.wait().state == "Finished"


def test_3_gives_the_resources_up_and_holds_the_job(bench):
    _, times_asked = answer_for(bench, "first", "exit 3")
    first = bench.submit(name="first", cores=8, task={"cores": 8})
    assert bench.submit(cores=8, task={"cores": 8}).wait().state == "Finished"
    assert (first.view().state, times_asked()) == ("Queued", 1)
    assert "Not now." in first.why().message


def test_4_fails_the_job(bench):
    answer_for(bench, "first", "exit 4")
    ended = bench.submit(name="first").wait()
    assert (ended.state, ended.started_at) == ("Failed", None)
    assert "Not now." in ended.message


def test_one_that_hangs_stalls_no_other_job_and_starts_nothing_at_its_time_out(bench):
    _, times_asked = answer_for(bench, "first", "sleep 600", activation_filter_timeout="1s")
    first = bench.submit(name="first")
    assert bench.submit().wait().state == "Finished"
    wait_until(lambda: times_asked() > 1)
    assert first.view().state == "Queued"
    bench.api.set_params(activation_filter="")
    assert first.wait().state == "Finished"
