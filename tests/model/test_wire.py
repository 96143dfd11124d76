import contextlib
from typing import Annotated

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec import Struct

from hpcnode.model import errors, limits
from hpcnode.model.checks.validation import check_job
from hpcnode.model.errors import BadInput, HpcnodeError
from hpcnode.model.since import Since
from hpcnode.model.specs import JobSpec, Origin, TaskSpec
from hpcnode.model.sweep import parse_sweep
from hpcnode.model.units import Span
from hpcnode.protocol import framing, requests
from hpcnode.security.tokens import Token, looks_like_token, parse_token
from hpcnode.version import PROTOCOL
from tests.formats.strategies import jobs

TOKEN = Token("node", ["127.0.0.1:5800"], bytes(range(32)), "secret")
TASK = TaskSpec(command=["a"], sweep=parse_sweep("1-9:2"), cores=Span(1, 2), runtime=1.5)
BODY = framing.encode(requests.CreateJob(JobSpec(name="n", tasks=[TASK]), Origin()))


@given(jobs())
def test_every_job_crosses_the_wire_unchanged(job):
    request = requests.CreateJob(job, Origin(cwd="/"))
    data = framing.frame(request.as_call(key="k"))
    assert framing.body_size(data[:4]) == len(data) - 4
    assert framing.decode(framing.decode(data[4:], framing.Call).body, type(request)) == request


@given(st.integers(0, len(BODY)), st.integers(0, 3), st.binary(max_size=3))
def test_a_damaged_request_gives_a_valid_job_or_a_clear_error(at, length, insertion):
    with contextlib.suppress(HpcnodeError):
        request = framing.decode(BODY[:at] + insertion + BODY[at + length :], requests.CreateJob)
        check_job(request.spec)
        assert all(task.command for task in request.spec.tasks)


@pytest.mark.parametrize(
    "body",
    [b"", b"\xc1", b"\x92\xa1a" + b"\x91" * 100_000, b"\xdd\xff\xff\xff\xff", b"\x92\xa1\xff\xc0"],
    ids=["empty", "no type", "deep", "endless array", "not utf-8"],
)
def test_a_frame_of_garbage_is_a_protocol_error(body):
    with pytest.raises(framing.ProtocolError):
        framing.decode(body, framing.Call)


def test_a_frame_is_judged_by_its_header():
    assert framing.body_size(limits.FRAME_BYTES.to_bytes(4)) == limits.FRAME_BYTES
    with pytest.raises(framing.ProtocolError, match="past the limit"):
        framing.body_size((limits.FRAME_BYTES + 1).to_bytes(4))


def test_another_protocol_or_version_is_told_apart():
    with pytest.raises(framing.ProtocolError, match="does not speak"):
        framing.check_preamble(b"GET / HT", "peer")
    with pytest.raises(framing.ProtocolError, match="version 99"):
        framing.check_preamble(b"HPCN\0\0\0\x63", "peer")


@pytest.mark.parametrize("kind", [BadInput, errors.NotFound, errors.LoginNeeded, errors.TimedOut])
def test_an_error_crosses_the_wire_as_itself(kind):
    data = framing.encode(framing.Reply.of_error(kind("Cause.", "Remedy.")))
    with pytest.raises(kind, match=r"^Cause\. Remedy\.$"):
        framing.decode(data, framing.Reply).result(int)


def test_a_token_survives_being_wrapped_and_names_its_use():
    text = str(TOKEN)
    assert looks_like_token(text)
    assert parse_token(f" {text[:30]}\r\n{text[30:]}\n", "node") == TOKEN
    with pytest.raises(BadInput, match="hpcnode compute --join"):
        parse_token(text, "login")


@given(st.integers(0, len(str(TOKEN))), st.integers(0, 99), st.text(max_size=2))
def test_a_damaged_token_is_never_another_token(at, length, insertion):
    with contextlib.suppress(BadInput):
        assert parse_token(str(TOKEN)[:at] + insertion + str(TOKEN)[at + length :], "node") == TOKEN


class Inner(Struct):
    old: int = 0
    new: Annotated[int | None, Since(2)] = None


class Outer(requests.Request[None]):
    inner: list[Inner] = []
    newest: Annotated[str, Since(PROTOCOL + 1)] = ""


@pytest.mark.parametrize(
    ("request_", "name"),
    [
        (Outer([Inner(old=1)]), "Outer"),
        (Outer([Inner(), Inner(new=0)]), "Outer/2"),
    ],
)
def test_a_request_asks_for_no_newer_protocol_than_its_fields_need(request_, name):
    assert request_.as_call().name == name
    assert request_.as_call().request_name("the head") == "Outer"


def test_a_request_from_a_later_release_is_refused_with_the_remedy():
    with pytest.raises(errors.Refused, match=f"needs protocol .?{PROTOCOL + 1}") as refusal:
        Outer(newest="x").as_call().request_name("the head")
    assert refusal.value.remedy.startswith("Upgrade the head")
