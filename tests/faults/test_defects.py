"""A bug of the head's that one job or node brings out, and reports that make no sense."""

import math
import sys
from pathlib import Path

import pytest
from msgspec import msgpack, structs

from hpcnode.model.errors import Refused
from hpcnode.model.ranges import RangeSet
from hpcnode.model.resources import NOTHING
from hpcnode.model.states import Cause
from hpcnode.protocol import framing
from hpcnode.protocol import node as wire
from tests.faults.helpers import QUICK, faults, node, release, runs, start_gated, submit
from tests.faults.peers import FACTS, Network, ask
from tests.support.live import wait_until

DEFECTIVE_HEAD = str(Path(__file__).with_name("defective_head.py"))


@pytest.fixture
def defective(make_cluster):
    made = []

    def make(place, nodes):
        prefix = [sys.executable, DEFECTIVE_HEAD, place]
        made.append(make_cluster({"params": QUICK}, nodes=nodes, prefix=prefix))
        return made[0]

    yield make
    for cluster in made:  # Any traceback but the planted one still fails the test.
        text = cluster.head.text()
        named = text.count("hpcnode.model.faults.Fault: ")  # naming the job chains a second one
        assert text.count("Traceback") - named == text.count("raise ZeroDivisionError")
        cluster.head.log.write_text("")


def accepted(action):
    """Changes are refused for a moment after each fault."""

    def attempt():
        try:
            return [action()]
        except Refused:
            return None

    return wait_until(attempt, "the head to take changes")[0]


def curse(cluster, place):
    """A job that was stored while all was well, and then meets the bug."""
    job = submit(
        cluster, "echo ran >> cursed.runs", job={"name": "cursed", "hold": True}, rerunnable=False
    )
    first = start_gated(cluster, "first")
    job.modify(hold=False, after=[first.id])
    (cluster.folder / "curse").touch()
    release(cluster, "first")
    wait_until(lambda: f"set job {job.id} aside" in faults(cluster), f"a quarantine at {place}")
    return job


@pytest.mark.slow
@pytest.mark.parametrize("place", ["dispatch", "sending", "result"])
def test_a_job_that_trips_the_head_is_set_aside_and_goes_on_after_a_mend(defective, place):
    cluster = defective(place, {"ash": 3})
    bystander = start_gated(cluster, "bystander")
    job = curse(cluster, place)
    assert "set it aside" in cluster.out("job", "view", job.id)
    assert "set it aside" in cluster.out("job", "why", job.id)
    assert f"set job {job.id} aside" in cluster.head.text()

    release(cluster, "bystander")
    assert accepted(lambda: submit(cluster, "true")).wait().state == "Finished"
    assert bystander.wait().state == "Finished" and runs(cluster, "bystander") == 1

    (cluster.folder / "curse").unlink()
    cluster.head.stop()
    cluster.start_head()
    assert cluster.wait(job.id)["state"] == "Finished" and runs(cluster, "cursed") == 1


@pytest.mark.slow
@pytest.mark.parametrize("place", ["planning", "dispatch", "sending", "result"])
def test_a_job_that_is_set_aside_can_be_cancelled(defective, place):
    cluster = defective(place, {"ash": 1})
    job = curse(cluster, place)
    accepted(job.cancel)
    assert accepted(lambda: submit(cluster, "true")).wait().state == "Finished"
    assert job.wait().state == "Cancelled" and not faults(cluster)
    if runs(cluster, "cursed"):
        with pytest.raises(Refused, match="must not be rerun"):
            job.requeue()


@pytest.mark.slow
@pytest.mark.parametrize("place", ["report", "greeting"])
def test_a_node_that_trips_the_head_is_set_aside_and_keeps_its_results(defective, place):
    cluster = defective(place, {"cursed": 1})
    job = start_gated(cluster, "kept", rerunnable=False)
    cluster.add_node("ash", 1)
    (cluster.folder / "curse").touch()
    if place == "greeting":
        cluster.nodes["cursed"].stop()
        cluster.nodes["cursed"].start()
    release(cluster, "kept")
    wait_until(lambda: "set node cursed aside" in faults(cluster), "a quarantine")
    assert accepted(lambda: submit(cluster, "true")).wait().nodes == ["ash"]
    assert "set it aside" in node(cluster, "cursed").message

    (cluster.folder / "curse").unlink()
    cluster.out("node", "resume", "cursed")
    assert job.wait().state == "Finished" and runs(cluster, "kept") == 1
    assert not faults(cluster)


def receive(channel, kind):
    while not isinstance(got := msgpack.decode(channel.read_frame(), type=wire.ToNode), kind):
        pass
    return got


def test_a_head_that_has_forgotten_a_lease_does_not_give_out_its_id_again(make_cluster):
    cluster = make_cluster({"params": QUICK})
    network = Network(cluster)
    with network.secure(network.join("odd", approve=True)) as channel:
        held = [wire.Held(lease, RangeSet.span(0, 1), 0, NOTHING) for lease in (2, (1 << 64) - 1)]
        ask(channel, wire.NodeHello(FACTS, "boot", "spool", held))
        submit(cluster, "true", job={"arch": "any"})
        assert 2 < receive(channel, wire.Work).leases[0].id < 10
    cluster.out("node", "remove", "odd")


ABSURD = [
    {"cpu_seconds": math.nan},
    {"started": -math.inf},
    {"ended": math.nan},
    {"peak_memory": 1 << 63},
    {"exit_code": 1 << 63},
    {"signal": -1, "cause": Cause.SIGNAL},
]


def test_a_result_with_impossible_figures_counts_without_them(make_cluster):
    cluster = make_cluster({"params": QUICK})
    network = Network(cluster)
    with network.secure(network.join("odd", approve=True)) as channel:
        ask(channel, wire.NodeHello(FACTS, "boot", "spool", []))
        for sequence, figures in enumerate(ABSURD, 1):
            job = submit(cluster, "true", job={"arch": "any"})
            [lease] = receive(channel, wire.Work).leases
            result = structs.replace(
                wire.Result(lease.id, 0, Cause.SUCCESS, 0, 1.0, 2.0), **figures
            )
            channel.stream.sendall(framing.frame(wire.Report(sequence, 2.0, [result])))
            assert receive(channel, wire.Ack).sequence == sequence
            view = job.wait()
            assert view.state == ("Failed" if "cause" in figures else "Finished")
            assert view.usage.longest_seconds == view.usage.cpu_seconds == 0
    assert cluster.head.text().count("impossible figures") == 1
