import pytest

import hpcnode
from hpcnode.client.connection import Connection
from hpcnode.model import limits


@pytest.fixture
def api(cluster, folder, monkeypatch):
    monkeypatch.chdir(folder)
    with cluster.connect() as connected:
        yield connected


def draft(api, command="true", task=(), **terms):
    job = api.create_job(exclusive=False, **terms)
    job.add_task(command, **dict(task))
    return job


def test_jobs_share_requests_and_keep_their_order(api, monkeypatch):
    monkeypatch.setattr(limits, "JOBS_IN_REQUEST", 4)
    sent, call = [], Connection.call
    jobs = [draft(api, ["echo", n]) for n in range(10)]
    with monkeypatch.context() as patch:
        patch.setattr(Connection, "call", lambda self, what: sent.append(what) or call(self, what))
        assert api.submit_all(iter(jobs)) == jobs
    assert [len(request.specs) for request in sent] == [4, 4, 2]
    assert [job.id for job in jobs] == sorted({job.id for job in jobs})
    assert [job.wait().state for job in jobs] == ["Finished"] * 10
    assert [int(job.output()) for job in jobs] == list(range(10))
    assert api.submit_all([]) == []


def test_each_job_keeps_its_own_secrets_and_files(api, folder, monkeypatch):
    monkeypatch.setenv("KEY", "hunter2")
    (folder / "input").write_text("staged\n")
    jobs = [
        draft(api, "echo $KEY"),
        draft(api, "echo $KEY", secret=["KEY"]),
        draft(api, "cat input; test $PWD = $HPCNODE_SCRATCH", {"stage_in": ["input"]}),
        draft(api, "echo saved").save(),
        draft(api, "pwd"),
    ]
    assert [job.wait().state for job in api.submit_all(jobs)] == ["Finished"] * 5
    said = [job.output().decode().strip() for job in jobs]
    assert said == ["hunter2", "hunter2", "staged", "saved", str(folder)]


@pytest.mark.parametrize("mistake", [{"after": [10**9]}, {"template": "none"}])
def test_a_refusal_names_the_job_and_leaves_the_rest_unsent(api, folder, mistake):
    jobs = [draft(api, project=folder.name, **terms) for terms in ({}, {}, mistake, {})]
    with pytest.raises(hpcnode.Refused, match=r"number 3 of the 4 .* Those before it are queued"):
        api.submit_all(jobs)
    assert [view.id for view in api.jobs(project=folder.name)] == [job.id for job in jobs[:2]]
    jobs[2].modify(**dict.fromkeys(mistake))
    api.submit_all(jobs[2:])
    assert [job.wait().state for job in jobs] == ["Finished"] * 4


def test_jobs_whose_reply_was_lost_are_not_said_to_be_unsent(api, folder, monkeypatch):
    def lose_reply(self, request):
        call(self, request)
        raise hpcnode.Unreachable("The head did not answer.")

    jobs, call = [draft(api, project=folder.name) for _ in range(2)], Connection.call
    with monkeypatch.context() as patch:
        patch.setattr(Connection, "call", lose_reply)
        with pytest.raises(hpcnode.Unreachable, match="may be queued"):
            api.submit_all(jobs)
    assert len(api.jobs(project=folder.name)) == 2


def test_a_wrong_list_is_refused_before_anything_is_sent(api, folder):
    job, foreign = draft(api), draft(hpcnode.connect(folder / "other.sock"))
    for jobs in ([job, job], [job, "true"], [job, foreign]):
        with pytest.raises(hpcnode.BadInput):
            api.submit_all(jobs)
    assert "not sent" in repr(job)


def test_a_job_without_a_list_or_a_timeout_in_words_is_bad_input(api):
    job = draft(api)
    with pytest.raises(hpcnode.BadInput, match="list of jobs"):
        api.submit_all(job)
    for waiting in (job.submit().wait, api.events):
        with pytest.raises(hpcnode.BadInput, match="number of seconds"):
            waiting("5s")


def test_a_job_waits_for_a_saved_one_of_the_same_list(api, folder):
    first = draft(api, "echo made > file").save()
    _, second = api.submit_all([first, draft(api, "cat file", after=first.id)])
    assert (second.wait().state, second.output()) == ("Finished", b"made\n")
