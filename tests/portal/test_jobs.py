"""Work through the API, as two real users."""

import io
import os
import time
import urllib.error
import urllib.request
import zipfile
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.live import gate, wait_until
from tests.support.portal import all_pages, answer, events, refusal

pytestmark = pytest.mark.slow
HELD = {"hold": True, "task": [{"command": "true"}]}


def run(client, **job):
    """The id of a job that has Finished."""
    job_id = answer(client.post("/jobs", json=job), 201)["id"]
    ended = answer(client.get(f"/jobs/{job_id}/wait", params={"seconds": 60}))
    assert ended["state"] == "Finished", client.get(f"/jobs/{job_id}/failures").text
    return job_id


def test_a_job_runs_as_its_user_at_home_and_is_the_object_of_the_command_line(lab, users):
    job = run(lab.ann, name="first", task=[{"command": "id -un; pwd; echo $HOME; echo oh >&2"}])
    output = lab.ann.get(f"/jobs/{job}/output")
    assert output.text.split() == [users[0].name, users[0].home, users[0].home]
    assert output.headers["content-disposition"].startswith("attachment")
    assert "sandbox" in output.headers["content-security-policy"]
    assert lab.ann.get(f"/jobs/{job}/output?stream=stderr&tail=2").content == b"h\n"
    assert answer(lab.ann.get(f"/jobs/{job}")) == lab.cluster.wait(job)
    assert answer(lab.ann.get("/nodes"))[0].keys() == lab.cluster.json("node", "list")[0].keys()


def test_another_user_sees_the_queue_but_nothing_private_even_from_the_cache(lab):
    job, recent = run(lab.ann, command="echo private"), {"Cache-Control": "max-age=10"}
    assert answer(lab.bo.get(f"/jobs/{job}"))["state"] == "Finished"
    for part in (
        "output",
        "terms",
        "export",
        "commands",
        "results",
        "files",
        "files.zip",
        "failures",
    ):
        assert lab.ann.get(f"/jobs/{job}/{part}", headers=recent).status_code == 200
        assert "belongs to" in refusal(lab.bo.get(f"/jobs/{job}/{part}", headers=recent), 403)
    refusal(lab.bo.get(f"/jobs/{job}/output/events"), 403)
    refusal(lab.bo.post(f"/jobs/{job}/requeue"), 403)
    refusal(lab.bo.post("/nodes/ash/pause"), 403)
    refusal(lab.bo.get("/audit"), 403)


def test_a_repeated_submission_makes_one_job(lab):
    def submit(client, **changes):
        return client.post("/jobs", json=HELD | changes, headers={"Idempotency-Key": "once"})

    with ThreadPoolExecutor(4) as pool:
        [job] = {answer(done, 201)["id"] for done in pool.map(submit, [lab.ann] * 4)}
    assert "another request" in refusal(submit(lab.ann, name="other"), 422)
    assert answer(submit(lab.bo), 201)["id"] == job + 1


def test_of_different_bodies_under_one_key_only_one_is_accepted(lab):
    def send(path, key, **body):
        return lab.ann.post(path, headers={"Idempotency-Key": key}, **body)

    refusal(send("/jobs", "raced", json={"task": []}), 409)  # which leaves the key free
    with ThreadPoolExecutor(6) as pool:
        sent = pool.map(lambda name: send("/jobs", "raced", json=HELD | {"name": name}), "abcdef")
        assert sorted(done.status_code for done in sent) == [201, *[422] * 5]
    answer(send("/uploads", "file", content=b"one"), 201)
    refusal(send("/uploads", "file", content=b"two"), 422)


def test_a_client_that_sends_its_whole_body_first_still_gets_the_refusal(lab):
    request = urllib.request.Request(f"{lab.url}/api/v1/uploads", bytes(12 << 20))
    with pytest.raises(urllib.error.HTTPError) as refused:
        urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request)
    with refused.value as error:
        assert (error.code, b"not signed in" in error.read()) == (401, True)


def test_a_wrong_method_or_plural_is_told_the_right_one(lab):
    assert lab.ann.put("/jobs/1").headers["allow"] == "DELETE, GET, PATCH"
    assert answer(lab.ann.post("/jobs", json={"tasks": []}), 400)["remedy"] == "Did you mean task?"


def test_null_lifts_max_parallel(lab):
    sweep = {"hold": True, "task": [{"command": "true", "sweep": "1-9", "max_parallel": 2}]}
    job = f"/jobs/{answer(lab.ann.post('/jobs', json=sweep), 201)['id']}"
    answer(lab.ann.patch(job, json={"max_parallel": None}))
    assert answer(lab.ann.get(f"{job}/tasks/1"))["max_parallel"] is None
    answer(lab.ann.post(f"{job}/cancel"))


def test_the_verbs_steer_a_job(lab):
    ann = lab.ann
    job = f"/jobs/{answer(ann.post('/jobs?submit=false', json=HELD), 201)['id']}"
    added = answer(ann.post(f"{job}/tasks", json={"task": [{"command": gate("never")}]}), 201)
    assert (added["state"], added["task_ids"]) == ("Not_Submitted", [2])
    assert answer(ann.post(f"{job}/submit"))["state"] == "Queued"
    assert "held" in answer(ann.get(f"{job}/why"))["message"]
    assert answer(ann.patch(job, json={"runtime": "2h", "name": "x"}))["runtime_seconds"] == 7200
    assert answer(ann.patch(job, json={"runtime": None}))["runtime_seconds"] is None
    assert answer(ann.get(f"{job}/terms"))["task"][0] == {"command": "true"}
    copy = answer(ann.post(f"{job}/resubmit", json={"job": {"name": "again"}}), 201)
    assert answer(ann.post(f"/jobs/{copy['id']}/cancel"))["state"] == "Cancelled"
    answer(ann.post(f"{job}/cancel?task=2", json={"message": "enough"}))
    answer(ann.post(f"{job}/release"))
    assert answer(ann.get(f"{job}/wait"))["counts"]["Finished"] == 1
    answer(ann.delete(job, params={"record": "true"}))
    refusal(ann.get(job), 404)


def test_lists_page_through_the_link_header(lab):
    made = [answer(lab.ann.post("/jobs", json=HELD | {"name": "a b&c"}), 201) for _ in range(5)]
    pages = all_pages(lab.ann, "/jobs", name="a b&c", limit=2)
    assert [len(page) for page in pages] == [2, 2, 1]
    assert [job["id"] for page in pages for job in page] == [job["id"] for job in made][::-1]
    job = run(lab.ann, command="""echo '{"y": -{index}}' > $HPCNODE_RESULT""", sweep="1-5")
    for path, params in (("tasks", {"expand": True}), ("results", {})):
        pages = all_pages(lab.ann, f"/jobs/{job}/{path}", limit=2, **params)
        assert [[row["index"] for row in page] for page in pages] == [[1, 2], [3, 4], [5]]
    pages = all_pages(lab.ann, f"/jobs/{job}/results", limit=3, sort="y")
    assert [[row["result"]["y"] for row in page] for page in pages] == [[-5, -4, -3], [-2, -1]]
    assert lab.ann.get(f"/jobs/{job}/results.csv").text.splitlines()[1] == "1,1,Finished,-1"
    whole = answer(lab.root.get("/audit?limit=1000"))
    assert [row for page in all_pages(lab.root, "/audit", limit=2) for row in page] == whole


def test_uploads_and_a_table_go_in_and_outputs_come_back(lab):
    contents = {"in/a.bin": os.urandom(3 << 20), "in/b.bin": b"<script>", "in/c.bin": b""}
    uploads = [
        answer(lab.ann.post("/uploads", content=data), 201) | {"path": path}
        for path, data in contents.items()
    ]
    table = answer(lab.ann.post("/tables", content="\ufeffn;x\r\na;1\r\nb;2\r\nc;3\r\n"))
    task = {"command": "cp in/*.bin {n}.html", "stage_in": "in/{n}.bin", "stage_out": "{n}.html"}
    job = run(lab.ann, task=[task | table], uploads=uploads)
    files = [file for page in all_pages(lab.ann, f"/jobs/{job}/files", limit=2) for file in page]
    fetched = [lab.ann.get(f"/jobs/{job}/files/{file['digest']}") for file in files]
    assert [each.content for each in fetched] == list(contents.values())
    assert {each.headers["content-type"] for each in fetched} == {"application/octet-stream"}
    archive = zipfile.ZipFile(io.BytesIO(lab.ann.get(f"/jobs/{job}/files.zip").content))
    assert [archive.read(f"job-{job}/{name}.html") for name in "abc"] == list(contents.values())
    assert "does not have" in refusal(lab.bo.post("/jobs", json=HELD | {"uploads": uploads}), 409)
    job = run(lab.ann, command="ls in", uploads=uploads)
    assert lab.ann.get(f"/jobs/{job}/output").text.split() == ["a.bin", "b.bin", "c.bin"]


def test_a_request_cannot_make_the_portal_read_its_own_files(lab):
    path = str(lab.cluster.config_file)
    for key in ("each_line", "each_row", "stage_in"):
        sent = lab.ann.post("/jobs", json={"task": [{"command": "true", key: path}]})
        assert "cannot be read here" in refusal(sent, 400) or "not among the uploads" in sent.text
    file = f"[[task]]\ncommand = 'true'\neach_line = '{path}'"
    assert "cannot be read here" in refusal(lab.ann.post("/job-files", content=file), 400)


def test_an_exported_job_reads_back_as_the_same_keys(lab):
    keys = {"hold": True, "runtime": "1h", "task": [{"command": ["a", "b"], "memory": "1GiB"}]}
    job = answer(lab.ann.post("/jobs", json=keys), 201)["id"]
    read = answer(lab.ann.post("/job-files", content=lab.ann.get(f"/jobs/{job}/export").content))
    assert read["job"] == answer(lab.ann.get(f"/jobs/{job}/terms"))
    assert read["job"].items() >= keys.items()


def test_a_secret_reaches_the_task_and_is_not_shown(lab):
    job = run(lab.ann, command="echo $WORD", secrets={"WORD": "swordfish"})
    assert lab.ann.get(f"/jobs/{job}/output").text == "swordfish\n"
    assert "swordfish" not in lab.ann.get(f"/jobs/{job}/terms").text


def test_live_output_and_the_expected_start_behind_a_running_job(lab):
    opened = lab.cluster.work / "opened"
    whole = {"cores": 4, "runtime": "1h"}
    command = rf"printf 'caf\303'; {gate(opened)}; printf '\251'"
    small = {"task": [{"command": "true"}]}
    assert "at once" in answer(lab.bo.post("/jobs/check", json=small))["message"]
    job = answer(
        lab.ann.post("/jobs", json={"task": [{"command": command, "cores": 4}], **whole}), 201
    )
    with events(lab.ann, f"/jobs/{job['id']}/output/events") as stream:
        assert next(stream)[2]["text"] == "caf"
        forecast = answer(lab.bo.post("/jobs/check", json=small))
        assert forecast["expected_start"] and "expected to start in" in forecast["message"]
        opened.touch()
        assert [(name, data.get("text")) for name, _, data in stream] == [
            ("output", "é"),
            ("end", None),
        ]
    refusal(lab.bo.post("/jobs/check", json=small | {"cores": 400}), 409)


def test_events_resume_after_the_last_one_seen(lab):
    def states(stream, job):
        for name, event_id, data in stream:
            if name == "job" and data["job_id"] == job:
                yield event_id, data["state"]

    with events(lab.bo) as stream:
        job = run(lab.ann, command="true")
        queued, state = next(states(stream, job))
    assert state == "Queued"
    with events(lab.bo, after=queued) as stream:
        later = states(stream, job)
        assert [next(later)[1], next(later)[1]] == ["Running", "Finished"]
    for unknown in (1, 10**17):
        with events(lab.bo, after=unknown) as stream:
            assert next(stream)[0] == "reset"


def test_an_administrator_changes_the_cluster_and_open_pages_see_it(lab, users):
    root = lab.root
    with events(lab.ann, overview=True) as stream:
        answer(root.put("/notice", json={"text": "Down on Friday."}), 204)
        assert answer(root.post("/nodes/ash/pause", json={"reason": "fan"}))["state"] == "Paused"
        overviews = (data for name, _, data in stream if name == "overview")
        seen = next(overview for overview in overviews if overview["node_map"] == "P")
    assert (seen["notice"], seen["free"]["cores"]) == ("Down on Friday.", 0)
    assert answer(root.get("/nodes?state=Ready")) == []
    answer(root.post("/nodes/ash/resume"))
    wanted = {"name": "class", "duration": "1h", "start": "2099-01-01T00:00Z", "all_nodes": True}
    assert answer(root.post("/reservations", json=wanted), 201)["reservation"]["cores"] == 4
    answer(root.delete("/reservations/class"))
    answer(root.put("/templates/short", json={"text": "[defaults]\nruntime = '1m'"}))
    assert answer(lab.ann.get("/templates/short"))["defaults"] == {"runtime": "1m"}
    answer(root.put(f"/suspensions/{users[1].name}", json={"reason": "disk"}))
    assert "suspended" in refusal(lab.bo.post("/jobs", json=HELD), 409)
    answer(root.delete(f"/suspensions/{users[1].name}"))
    last = answer(root.get("/audit?limit=1"))[0]
    assert (last["user"], last["source"], last["action"]) == ("root", "127.0.0.1", "user resume")


@pytest.mark.parametrize(
    ("method", "path", "body", "status", "cause"),
    [
        ("POST", "/jobs", b"{", 400, "JSON"),
        ("POST", "/jobs", b"[" * 100_000, 400, "JSON"),
        ("POST", "/jobs", b'{"task": [{"comand": "x"}]}', 400, "comand"),
        ("POST", "/jobs", b'{"runtime": 5, "task": []}', 400, "runtime"),
        ("POST", "/jobs/1/cancel", b'{"forse": true}', 400, "forse"),
        ("POST", "/jobs/1/hold", b'{"until": 1}', 400, "no body"),
        ("POST", "/jobs/1/cancel?task=null", b"", 400, "null"),
        ("POST", "/jobs/1/cancel", b'{"force": true, "graceful": true}', 400, "contradict"),
        ("GET", "/jobs?limit=0", b"", 400, "limit"),
        ("GET", "/jobs?stat=Queued", b"", 400, "stat"),
        ("GET", "/jobs/99999", b"", 404, "99999"),
        ("GET", "/nothing", b"", 404, "Nothing"),
        ("PUT", "/jobs", b"", 405, "Not Allowed"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_bad_requests_say_what_is_wrong(lab, method, path, body, status, cause):
    assert cause in refusal(lab.ann.request(method, path, content=body), status)


def test_a_batch_is_queued_in_order_once_and_up_to_its_first_refusal(lab):
    upload = answer(lab.ann.post("/uploads", content=b"data"), 201) | {"path": "in"}
    jobs = [HELD | {"name": f"batch-{number}"} for number in range(105)]
    jobs[1] = {"uploads": [upload], "task": [{"command": "cat in"}]}
    jobs[2] = {"secrets": {"WORD": "open"}, "task": [{"command": "test $WORD = open"}]}
    jobs[3] = {"task": [{"command": 'test -z "$WORD" -a ! -e in'}]}

    def send(jobs, key):
        return lab.ann.post("/jobs/batch", json=jobs, headers={"Idempotency-Key": key})

    ids = [job["id"] for job in answer(send(jobs, "many"), 201)]
    assert ids == list(range(ids[0], ids[0] + 105))
    assert [job["id"] for job in answer(send(jobs, "many"), 201)] == ids
    assert answer(lab.ann.get(f"/jobs/{ids[-1]}"))["name"] == "batch-104"
    assert {answer(lab.ann.get(f"/jobs/{job}/wait"))["state"] for job in ids[1:4]} == {"Finished"}

    assert "number 2 of the 2" in refusal(send([HELD, {"colour": "red"}], "misspelt"), 400)
    partly = [HELD, {"task": []}, HELD]
    for _ in range(2):
        error = answer(send(partly, "partly"), 409)
        assert error["queued"] == [ids[-1] + 1] and "number 2 of the 3" in error["cause"]
    refusal(send([HELD], "partly"), 422)
    assert answer(lab.ann.get("/jobs?limit=1"))[0]["id"] == ids[-1] + 1
    for job in (ids[0], *ids[4:], ids[-1] + 1):
        answer(lab.ann.post(f"/jobs/{job}/cancel"))


def test_some_instances_are_held_timed_and_released(lab):
    sweep = {"hold": True, "task": [{"command": "echo {index} $HPCNODE_JOB_ID", "sweep": "1-3"}]}
    job = f"/jobs/{answer(lab.ann.post('/jobs', json=sweep), 201)['id']}"
    second = {"params": {"task": 1, "indices": "2"}}
    refusal(lab.bo.post(f"{job}/hold", **second), 403)
    answer(lab.ann.post(f"{job}/hold", **second))
    answer(lab.ann.post(f"{job}/release"))
    wait_until(lambda: answer(lab.ann.get(job))["counts"]["Finished"] == 2, "the others to run")
    assert answer(lab.ann.get(f"{job}/tasks/1?index=2"))["state"] == "Queued"
    assert "Nothing" in refusal(lab.ann.patch(f"{job}/tasks", json={}), 400)
    answer(lab.ann.patch(f"{job}/tasks", json={"runtime": "1h", "hold": False}, **second))
    assert answer(lab.ann.get(f"{job}/wait"))["state"] == "Finished"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "windows-1252"])
def test_job_files_and_tables_are_read_as_people_save_them(lab, encoding):
    xml = f'<?xml version="1.0" encoding="{encoding}"?>\r\n<Job Name="café"><Tasks>'
    xml += '<Task CommandLine="true"/></Tasks></Job>'
    assert answer(lab.ann.post("/job-files", content=xml.encode(encoding)))["job"]["name"] == "café"
    toml = 'name = "a"\r\nruntme = "1h"\r\n'.encode(encoding)
    assert "line 2" in refusal(lab.ann.post("/job-files", content=toml), 400)
    table = answer(lab.ann.post("/tables", content="sample\r\n007\r\n".encode(encoding)))
    assert table == {"rows": {"sample": ["007"]}}


@pytest.mark.parametrize("secrets", [{"A,B": "x"}, {"A=B": "x"}, {"": "x"}, {"A": "x\0"}])
def test_a_secret_that_cannot_be_a_variable_is_refused(lab, secrets):
    assert "variable" in refusal(lab.ann.post("/jobs", json=HELD | {"secrets": secrets}), 400)


def test_the_jobs_that_still_wait_for_one_are_listed(lab):
    def make(**terms):
        task = {"command": "true", "sweep": "1-2"}
        return answer(lab.ann.post("/jobs", json={"task": [task], **terms}), 201)["id"]

    def waiting_for(job):
        return [each["id"] for each in answer(lab.bo.get("/jobs", params={"waiting_for": job}))]

    parent = make(hold=True)
    first, second = make(after=[parent]), make(after_each=[parent])
    assert (waiting_for(parent), waiting_for(first)) == ([second, first], [])
    for job in (first, second):
        answer(lab.ann.post(f"/jobs/{job}/cancel", json={}))
    assert waiting_for(parent) == []
    answer(lab.ann.post(f"/jobs/{parent}/cancel", json={}))


@pytest.mark.parametrize(("step", "form"), [("day", "%Y-%m-%d"), ("hour", "%Y-%m-%dT%H:00Z")])
def test_usage_is_told_over_time(lab, step, form):
    began = time.strftime(form, time.gmtime())
    run(lab.ann, task=[{"command": "true"}], project=step)
    over_time, [whole] = (
        answer(lab.ann.get("/usage", params={"by": by, "project": step})) for by in (step, "user")
    )
    assert {row["key"] for row in over_time} <= {began, time.strftime(form, time.gmtime())}
    assert sum(row["core_seconds"] for row in over_time) == pytest.approx(whole["core_seconds"])
