import pytest

from hpcnode.model.errors import BadInput, Refused
from hpcnode.model.systems import SYSTEM, satisfies, system_of
from tests.scheduler.sandbox import Sandbox, node


@pytest.mark.parametrize(
    ("wanted", "good", "bad"),
    [
        ("Debian", ["debian:12", "debian"], ["ubuntu:12", ""]),
        ("rocky:9", ["rocky:9", "rocky:9.4"], ["rocky:90", "rocky:8.9", "rocky"]),
        ("rocky:8.9+", ["rocky:8.9", "rocky:8.10", "rocky:10"], ["rocky:8.8", "rocky:8", "rhel:9"]),
        ("ubuntu:22.4", ["ubuntu:22.04"], ["ubuntu:22.10"]),
        ("any", ["", "debian:12"], []),
    ],
)
def test_which_systems_satisfy_a_wish(wanted, good, bad):
    assert [each for each in good + bad if satisfies(each, SYSTEM.read(wanted))] == good


@pytest.mark.parametrize("text", ["", "debian 12", "debian:", "debian+", ":12", "any:1", "a,b"])
def test_a_wrong_one_is_refused_with_examples(text):
    with pytest.raises(BadInput, match=r"like debian, ubuntu:24\.04"):
        SYSTEM.read(text)


def test_a_machine_tells_only_what_can_be_asked_for():
    assert [system_of("Arch", ""), system_of("a b", "1"), system_of("sles", "15.5")] == [
        "arch",
        "",
        "sles:15.5",
    ]


def test_a_job_runs_only_on_its_system_and_never_on_a_node_that_tells_none():
    sandbox = Sandbox(node("old"), node("ash", os="rocky:8.10"), node("elm", os="rocky:9.4"))
    assert sandbox.submit(os="rocky:9+", cores=4).cores == {"elm": 4}
    assert sandbox.submit(os="rocky", cores=4).cores == {"ash": 4}
    assert sandbox.submit(os="rocky", cores=4).cores == {}
    with pytest.raises(Refused, match=r"system debian, but the nodes have .*rocky:9\.4"):
        sandbox.submit(os="debian")
