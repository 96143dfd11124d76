"""What joins ranks, without processes."""

import marshal
import signal

from hpcnode.cli.compat.slurm import values
from hpcnode.client.inside.world import World
from hpcnode.launcher import protocol as p
from hpcnode.launcher.world import messages
from hpcnode.launcher.world.pmi import process_mapping
from hpcnode.model.execution import batch_logs


def world_of(*joined):
    world = World(messages.WorldLayout("name", [("ash", 2), ("birch", 1)]))
    for rank in joined:
        say(world, messages.JOINED, rank, messages.PMI)
    return world


def say(world, *message, node="ash"):
    answers = world.receive(node, p.frame(message))
    return [(to, *marshal.loads(answer[4:])) for to, answer in answers]


def test_copies_that_use_no_mpi_fail_alone():
    world = world_of()
    world.on_exit(0, 139, signal.SIGSEGV)
    assert (world.is_broken, world.failure(set())) == (False, None)


def test_a_fence_waits_for_the_nodes_of_its_ranks():
    world = world_of(0, 1, 2)
    assert say(world, messages.FENCE, 7, (), b"a") == []
    assert say(world, messages.FENCE, 8, (0, 1), b"b") == [("ash", 8, [b"b"])]
    released = say(world, messages.FENCE, 3, (), b"c", node="birch")
    assert released == [("ash", 7, [b"a", b"c"]), ("birch", 3, [b"a", b"c"])]


def test_a_rank_may_fail_in_peace_after_it_has_left():
    world = world_of(0, 1, 2)
    say(world, messages.LEFT, 0, 1)
    world.on_exit(1, 3, None)
    assert (world.is_broken, world.failure(set())) == (False, None)


def test_the_rank_that_crashed_is_named_though_another_noticed_first():
    world = world_of(0, 1, 2)
    say(world, messages.ABORTED, 0, 15)
    world.on_exit(0, 15, None)
    world.on_exit(2, 139, signal.SIGSEGV)
    world.on_exit(1, 137, signal.SIGKILL)
    assert world.failure({1, 2}) == (2, 139, "")


def test_a_world_that_cannot_be_made_fails_and_says_why():
    mixed, unserved = world_of(0), world_of()
    say(mixed, messages.JOINED, 1, messages.PMIX)
    unserved.on_server_failed("birch", "No library.")
    assert mixed.failure(set()) == (1, 1, "Uses another MPI library than the other ranks")
    assert unserved.failure(set()) == (2, 1, "Cannot join the MPI world. No library.")


def test_the_process_mapping_has_a_block_for_each_run_of_equal_nodes():
    assert process_mapping([("a", 4), ("b", 4), ("c", 3)]) == b"(vector,(0,2,4),(2,1,3))"
    assert process_mapping([(node, 1) for node in "aba"]) == b"(vector,(0,2,1),(0,1,1))"
    assert process_mapping([("a", 1), ("b", 2)] * 200) == b""


def test_elements_of_neighbouring_arrays_lead_lightning_and_jax_to_different_ports():
    elements = [(job, index) for job in range(95, 115) for index in range(100)]
    numbers = [batch_logs.job_number(*element, [batch_logs.HAS_OFFSET]) for element in elements]
    for modulus in (10_000, 4096):
        assert len({number % modulus for number in numbers}) == len(elements)
    assert [*map(batch_logs.element_of, numbers)] == elements
    assert values.JobId.parse(str(numbers[3])) == values.JobId.parse("95_3")
    assert batch_logs.job_number(7, 3, ()) == 7_000_000_003
