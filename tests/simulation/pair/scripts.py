"""Short runs on two heads. Each shows a planted bug, and without it breaks no invariant."""

from functools import wraps

from hpcnode.model.specs import JobSpec
from hpcnode.protocol.admin.standby import RemoveStandby
from tests.simulation.head import ADMIN
from tests.simulation.pair.cluster import pair_clusters
from tests.simulation.story import Story, task

_FOR_EVER = 10_000


def on_two_heads(*, has_etcd):
    """The script gets a story with one node, the active machine, and the standby's."""

    def decorate(script):
        @wraps(script)
        def run(world):
            with pair_clusters(has_etcd=has_etcd) as make:
                story = Story(world, make=make)
                story.add_node(cores=1)
                story.cluster.add_standby()
                story.run_for(1)
                script(story, *story.cluster.head.machines)

        return run

    return decorate


def _submit(story):
    story.cluster.users.submit(ADMIN, JobSpec(tasks=[task(1, rerunnable=False)]))


def _finish(story):
    story.run_until(story.cluster.is_at_rest)
    story.cluster.check_end()
    assert story.cluster.users.jobs


@on_two_heads(has_etcd=True)
def the_head_dies_with_a_commit_of_its_own(story, ash, birch):
    ash.heads.network.cut(ash, birch, 6)
    _submit(story)
    story.run_for(0.5)
    birch.crash(seconds=0.1)  # or the commit would still arrive
    ash.reboot(seconds=8)
    _finish(story)


@on_two_heads(has_etcd=True)
def the_head_dies_while_the_standby_cannot_write(story, ash, birch):
    birch.fill_disk(2)
    _submit(story)
    story.run_for(0.5)
    ash.crash(seconds=3)
    _finish(story)


@on_two_heads(has_etcd=True)
def the_head_keeps_only_its_nodes(story, ash, birch):
    ash.heads.network.sever(ash, ash.heads.etcd, 12)
    birch.crash(seconds=0.1)
    ash.heads.network.sever(ash, birch, 12)
    ash.heads.network.sever(birch, ash.heads.etcd, 6)
    _submit(story)
    _finish(story)


@on_two_heads(has_etcd=True)
def the_head_dies_after_working_alone(story, ash, birch):
    birch.crash(seconds=2)
    _submit(story)
    story.run_until(lambda: story.cluster.users.jobs)
    ash.crash(seconds=4)
    _finish(story)


@on_two_heads(has_etcd=True)
def the_head_restarts_with_a_commit_of_its_own(story, ash, birch):
    """The request is repeated before any node is back to cause a new commit."""
    network = ash.heads.network
    network.sever(ash, birch, 9)
    story.cluster.nodes[0].cut_off(9)
    birch.crash(seconds=0.1)
    _submit(story)
    story.run_for(2)
    ash.crash(seconds=0.1)
    story.run_for(1.5)
    ash.reboot(seconds=8)
    _finish(story)


@on_two_heads(has_etcd=True)
def a_head_dies_after_a_promotion_that_etcd_has_missed(story, ash, birch):
    ash.heads.etcd.stop(3)
    story.run_for(1)
    ash.crash(seconds=3)
    birch.promote()
    story.run_until(lambda: birch.active_server)
    _submit(story)
    story.run_until(lambda: story.cluster.users.jobs)
    birch.crash(seconds=20)
    _finish(story)


@on_two_heads(has_etcd=False)
def a_standby_is_promoted_after_a_long_sleep(story, ash, birch):
    birch.freeze(8)
    ash.heads.network.sever(ash, birch, 10)
    _submit(story)
    story.run_for(7)
    ash.reboot(seconds=5)
    story.run_for(2)
    birch.promote()
    _finish(story)


@on_two_heads(has_etcd=False)
def the_head_dies_as_its_standby_asks_for_a_copy(story, ash, birch):
    """Its call to say that it goes on alone is still to be made."""
    birch.fill_disk(1)
    _submit(story)
    story.run_for(0.5)
    ash.crash(seconds=0.1)
    story.run_until(lambda: ash.active_server and ash.process.pair.machine.standing.is_alone)
    ash.heads.network.sever(ash, birch, 0.5)
    story.cluster.users.submit(ADMIN, JobSpec(tasks=[task(1)]))
    story.run_for(0.2)
    ash.reboot(seconds=5)
    birch.promote()
    _finish(story)


@on_two_heads(has_etcd=False)
def a_node_meets_a_head_that_was_replaced_by_force(story, ash, birch):
    node = story.cluster.nodes[0]
    ash.heads.network.sever(ash, birch, _FOR_EVER)
    ash.is_believed = False
    story.ask(RemoveStandby())  # So it does not step down for the node's word.
    birch.promote(force=True)
    story.run_until(lambda: node.machine is birch and node.known.term > 1)
    story.run_for(1)
    birch.crash(seconds=_FOR_EVER)
    story.run_for(5)
    assert ash.active_server
