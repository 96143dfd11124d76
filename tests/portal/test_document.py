"""The OpenAPI document: valid, enough to generate a client from, and true of the server."""

import importlib
import json
import os
import subprocess
import sys
from contextlib import suppress

import pytest

from hpcnode.model.errors import BadInput
from hpcnode.portal.api.job_keys import job_of
from tests.support.portal import WITH_PORTAL, answer, http_client, new_key, portal_url

pytestmark = pytest.mark.slow
EXAMPLES = int(os.environ.get("HPCNODE_TESTS_EXAMPLES", 6))  # for each route
# These never end, wait on PAM, or would revoke the key that the others need.
LEFT_OUT = {"follow_events", "sign_in", "sign_out"}
WAITING = {"wait_for_job", "follow_output"}  # They are tried first, while all jobs have ended.


@pytest.fixture(scope="module")
def served(make_module_cluster):
    """A cluster of its own, since made-up requests come from its administrator."""
    cluster = make_module_cluster(dict(WITH_PORTAL), nodes={"ash": 1})
    url, key = portal_url(cluster), new_key(cluster)
    with http_client(url) as client:
        return cluster, url, key, answer(client.get("/openapi.json"))


def test_the_document_is_valid_and_gives_each_term_its_help(served):
    from openapi_spec_validator import validate

    validate(served[-1])
    retries = served[-1]["components"]["schemas"]["TaskTerms"]["properties"]["retries"]
    assert retries["type"] == "integer" and "bad exit code" in retries["description"]


def test_a_generated_client_runs_a_job(served, tmp_path, monkeypatch):
    _, url, key, document = served
    (tmp_path / "openapi.json").write_text(json.dumps(document))
    (tmp_path / "config.json").write_text('{"post_hooks": []}')
    command = [sys.executable, "-m", "openapi_python_client", "generate", "--fail-on-warning"]
    command += ["--path=openapi.json", "--config=config.json", "--meta=none", "--output-path=made"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    monkeypatch.syspath_prepend(tmp_path)
    models = importlib.import_module("made.models")

    def call(name, *arguments, **options):
        operation = importlib.import_module(f"made.api.{name}")
        return operation.sync(*arguments, client=client, **options)

    with importlib.import_module("made").AuthenticatedClient(url, key) as client:
        task = models.TaskTerms(command=["echo", "{index}"], sweep="1-2")
        job = call("jobs.create_job", body=models.NewJob(task=[task]), idempotency_key="once")
        assert call("jobs.wait_for_job", job.id, seconds=60).state is models.State.FINISHED
        assert call("files.read_output", job.id).payload.read() == b"1\n2\n"
        assert [node.name for node in call("cluster.list_nodes")] == ["ash"]
        assert "no job 99" in call("jobs.view_job", 99).cause


def test_made_up_requests_find_no_fault_and_every_answer_fits_the_document(served):
    import schemathesis
    from hypothesis import HealthCheck, Phase, assume, given, settings
    from hypothesis import strategies as st
    from schemathesis.specs.openapi import checks

    cluster, url, key, document = served
    ended = cluster.wait(cluster.submit("--sweep", "1-2", "--stage-out", "out", "touch out"))["id"]
    answer(http_client(url, key).post("/nodes/ash/remove"))  # So no made-up command is run.
    schema = schemathesis.openapi.from_dict(document)
    conformance = [
        checks.status_code_conformance,
        checks.content_type_conformance,
        checks.response_schema_conformance,
    ]
    found = [each.ok() for each in schema.get_all_operations()]
    operations = {each.definition.raw["operationId"]: each for each in found}
    tried = set()
    for name in sorted(operations.keys() - LEFT_OUT, key=lambda name: (name not in WAITING, name)):
        operation = operations[name]

        @given(st.one_of(*(operation.as_strategy(mode) for mode in schemathesis.GenerationMode)))
        @settings(
            max_examples=EXAMPLES, phases=[Phase.generate], suppress_health_check=list(HealthCheck)
        )
        def try_it(case):
            named = case.path_parameters or {}
            assume(named.get("user") != "root")  # whose key this is
            if "job" in named and len(tried) % 3:  # Most made-up ids are only not found.
                named["job"] = ended
            response = case.call(base_url=url, headers={"Authorization": f"Bearer {key}"})
            tried.add((case.operation.label, len(tried)))
            assert response.status_code < 500, (case.as_curl_command(), response.text)
            case.validate_response(response, checks=conformance)

        try_it()
    assert len({label for label, _ in tried}) == len(operations) - len(LEFT_OUT)
    assert answer(http_client(url, key).get("/cluster"))["head_faults"] == []
    assert "Traceback" not in cluster.head.text()


ODD = ["", " ", "\0", "x" * 2000, "²", -1, 2**64, 1e308, True, [], [None], [[1, 2]], [1, 2], {}]
ODD += [{"a": None}, {"a": [{}]}, {"": ""}, "9999-12-31T23:59", "99999999999999999999d"]


def test_no_value_of_any_term_is_a_fault(served):
    """Made-up bodies have many terms, and are refused for the first that is wrong."""
    _, url, key, document = served
    schemas, faults = document["components"]["schemas"], []
    with http_client(url, key) as client:
        for value in ODD:
            task = {"command": "true"}
            bodies = [{"task": [task], name: value} for name in schemas["NewJob"]["properties"]]
            bodies += [
                {"task": [task | {name: value}]} for name in schemas["TaskTerms"]["properties"]
            ]
            for body in bodies:
                with suppress(BadInput):  # Only what the portal would pass on need be sent.
                    job_of({key: v for key, v in body.items() if key not in ("uploads", "secrets")})
                    if client.post("/jobs/check", json=body).is_server_error:
                        faults.append(body)
    assert not faults
