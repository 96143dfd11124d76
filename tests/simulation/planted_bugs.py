"""Bugs for the invariants to catch. Each wraps one function, and gets that as its first argument.

They name their functions as objects and prefer public ones, so a move or a rename carries them.
"""

import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import reduce
from unittest import mock

from msgspec import structs

from hpcnode.compute.state.cards import CardTable
from hpcnode.compute.state.core import NodeCore
from hpcnode.compute.state.devices import Devices
from hpcnode.head.core import accounts, counterparts, lifecycle, pools, preemption, tasks
from hpcnode.head.core.nodes import results, retries, sessions
from hpcnode.head.core.scheduling import advancing, cycle, reserving
from hpcnode.head.forwarding import outbox, reporting, sending
from hpcnode.head.runtime.dispatcher import Dispatcher
from hpcnode.head.runtime.engine import Engine
from hpcnode.head.state.entities import JobEntry
from hpcnode.model.gpus import Card
from hpcnode.model.ranges import RangeSet
from hpcnode.model.settings.sharing import NodeOwner, SharingLimit
from hpcnode.model.specs import Origin
from hpcnode.model.states import Cause, State
from hpcnode.model.sweep import parse_sweep
from hpcnode.model.who import Who
from hpcnode.protocol.admin.reservations import AddReservation
from hpcnode.protocol.grid import RecallJob
from hpcnode.scheduler.planner import plan
from hpcnode.scheduler.search.limit_sums import InUse, Ledger
from tests.simulation.grid import SimLink, linked_sites
from tests.simulation.head import ADMIN
from tests.simulation.invariants.grid import GridWatcher
from tests.simulation.reserving import Reserver
from tests.simulation.scenario import one_site
from tests.simulation.story import Story, task
from tests.simulation.users import USERS


@dataclass(frozen=True)
class PlantedBug:
    invariant: int | str
    target: Callable
    wrapper: Callable
    module: object  # where the callers look the target up
    scenario: Callable

    def planted(self):
        *classes, name = self.target.__qualname__.split(".")

        def wrapped(*arguments, **options):
            return self.wrapper(self.target, *arguments, **options)

        return mock.patch.object(reduce(getattr, classes, self.module), name, wrapped)


BUGS = []


def breaks(invariant, target, *, as_seen_by=None, scenario=one_site):
    def register(wrapper):
        module = as_seen_by or sys.modules[target.__module__]
        BUGS.append(PlantedBug(invariant, target, wrapper, module, scenario))
        return wrapper

    return register


# Random runs meet these two too seldom for a quick test.


def a_lost_node_returns_with_a_result(world):
    story = Story(world)
    lost, other = story.add_node(cores=1), story.add_node(cores=1)
    story.run_for(1)
    job = story.submit(ADMIN, task(30))
    story.run_until(lambda: lost.running)
    lost.cut_off(35)
    story.run_until(lambda: other.running)
    story.run_until(lambda: story.state_of(job).has_ended and not other.running)
    story.run_until(story.cluster.is_at_rest)


def two_sweeps_in_a_row(world):
    story = Story(world)
    story.add_node(cores=2)
    first = task(5, name="first", sweep=parse_sweep("1-3"))
    job = story.submit(ADMIN, first, task(1, sweep=first.sweep, depend_each=["first"]))
    story.run_until(lambda: story.state_of(job).has_ended)
    story.run_until(story.cluster.is_at_rest)


def a_job_is_recalled_over_a_silent_link(world):
    """Home has room for the job again, and has not heard that the other site has started it."""
    home = Story(world, name="home", sites={"away": {}})
    away = Story(world, name="away", sites={"home": {}})
    home_node, away_node = home.add_node(cores=1), away.add_node(cores=1, accounts=("v1",))
    watcher = GridWatcher([home.cluster, away.cluster])
    link = SimLink(world, (home.cluster, away.cluster))
    home.submit(ADMIN, task(8))
    home.run_until(lambda: home_node.running)
    job = home.submit(ADMIN, task(30), site="any")
    home.run_until(lambda: away.cluster.head.state.jobs.by_id)
    link.cut(15)
    home.run_until(lambda: away_node.running)
    home.run_until(lambda: home.state_of(job).has_ended and watcher.is_quiet())
    watcher.check_all_came_home()


@breaks(1, Engine.settled)
async def answer_before_the_commit(settled, engine, **_):
    engine.poke()


@breaks(1, Dispatcher.answer)
def forget_request_keys(answer, dispatcher, caller, call):
    return answer(dispatcher, caller, structs.replace(call, key=""))


@breaks(2, results._record_late, scenario=a_lost_node_returns_with_a_result)
def accept_a_stale_result(record_late, state, node, lease, late):
    lost = node.record.lost_leases.get(lease)
    job = lost and state.jobs.by_id.get(lost.payer.job)
    if job and len(job.tasks) == 1:
        positions = RangeSet.of(result.position for result in late)
        tasks.end(state, job, job.tasks[0], positions, State.FINISHED, Cause.SUCCESS)
    record_late(state, node, lease, late)


@breaks(2, NodeCore.hello)
def hide_a_reboot(hello, core, facts, *_):
    return hello(core, facts, "the same boot", "the same spool")


@breaks(2, NodeCore.form_batch)
def repeat_the_first_instance_of_a_batch(form_batch, core, start, now):
    instances = form_batch(core, start, now)
    return instances and [*instances[:-1], start]


@breaks(3, results.lose)
def presume_that_lost_work_never_started(lose, state, node, pool, missing, message):
    for lease, positions in missing.items():
        results.take_back(state, pool, pool.record.leases[lease], positions)


@breaks(3, NodeCore.finished)
def blame_the_node_for_a_bad_exit(finished, core, result, now):
    if result.cause is Cause.EXIT_CODE:
        result = structs.replace(result, cause=Cause.NODE_FAULT)
    return finished(core, result, now)


def shares_and_a_model_are_asked_for(world):
    story = Story(world)
    story.add_node(cores=6, cards=(Card("0", "A100", 4), Card("1", "H100", 6)))
    story.run_for(1)
    story.submit(ADMIN, task(5, gpus=1, gpu_model=["h1"]))
    jobs = [story.submit(ADMIN, task(5, gpu_share=2)) for _ in range(4)]
    story.run_until(lambda: all(story.state_of(job).has_ended for job in jobs))


@breaks(4, Card.parts_for, scenario=shares_and_a_model_are_asked_for)
def count_a_share_as_half_its_size(parts_for, card, memory):
    return parts_for(card, memory) // 2


@breaks(4, CardTable.find, scenario=shares_and_a_model_are_asked_for)
def choose_other_cards_than_the_head(find, table, share):
    return find(table, structs.replace(share, cards=()) if share.gpus else share)


@breaks(4, Devices.take)
def leave_taken_cores_on_offer(take, devices, count):
    taken = take(devices, count)
    devices.give_back(taken)
    return taken


@breaks(5, JobEntry.is_blocked)
def ignore_dependencies(*_):
    return False


@breaks(5, counterparts._leased, scenario=two_sweeps_in_a_row)
def take_a_running_counterpart_for_ended(*_):
    return {}


@breaks(6, plan, as_seen_by=cycle)
def backfill_without_a_promise(plan, cluster, waiting, now):
    plans = (plan(cluster, [demand], now) for demand in waiting)
    return next((each for each in plans if each.assignments), None) or plan(cluster, [], now)


@breaks(7, results._record_late, scenario=a_lost_node_returns_with_a_result)
def count_a_late_result_twice(record_late, state, node, lease, late):
    if lost := node.record.lost_leases.get(lease):
        accounts.charge(state, lost.payer, node, late)
    record_late(state, node, lease, late)


@breaks(7, accounts.charge)
def charge_nothing_for_companions(charge, *arguments, companion=False):
    return 0.0 if companion else charge(*arguments)


@breaks(8, sessions._send_again)
def never_send_lost_work_again(*_):
    pass


@breaks(8, lifecycle.leave)
def keep_timers(leave, state, job):
    leave(state, job)
    if job.record.deadline and job.record.deadline > state.now:
        state.wake_at(job.record.deadline, job)


@breaks(8, lifecycle.enter)
def cache_every_job(enter, state, job):
    enter(state, job)
    vars(state).setdefault("new_cache", {})[job.id] = job


@breaks(9, Engine.check_writable)
def change_a_job_before_the_checks(check_writable, engine, **options):
    for job in engine.state.jobs.by_id.values():
        job.record.note += "."
    check_writable(engine, **options)


@breaks(9, Engine.check_writable)
def add_to_the_commit_before_the_checks(check_writable, engine, **options):
    engine.state.origins.share(Origin())
    check_writable(engine, **options)


@breaks(9, Engine.check_writable)
def leave_an_effect_before_the_checks(check_writable, engine, **options):
    engine.state.log("A request has come.")
    check_writable(engine, **options)


def a_sweep_comes_before_maintenance(world):
    story = Story(world)
    node, head = story.add_node(cores=1), story.cluster.head
    start = datetime.fromtimestamp(head.clocks.wall() + 10, UTC)
    Reserver(world, head, story.cluster.users, [node.name]).add(
        AddReservation("repair", 5.0, start, all_nodes=True)
    )
    story.run_for(1)
    story.submit(ADMIN, task(2, runtime=3.0, sweep=parse_sweep("1-9")))
    story.run_for(12)


@breaks(12, reserving.make_way, scenario=a_sweep_comes_before_maintenance)
def let_sweeps_run_into_reservations(*_):
    pass


def an_owner_takes_a_node_back(world):
    story = Story(world, owners=(NodeOwner(who=Who(("root",)), nodes=("home-a",), borrow=True),))
    node = story.add_node(cores=1)
    story.run_for(1)
    story.submit(USERS[1], task(100, retries=1), preemptible=True)
    story.run_until(lambda: node.running)
    story.submit(ADMIN, task(1))
    story.run_until(story.cluster.is_at_rest)


@breaks(10, plan, as_seen_by=cycle, scenario=an_owner_takes_a_node_back)
def wait_until_a_loan_ends(plan, cluster, waiting, now):
    return plan(replace(cluster, borrowers=()), waiting, now)


@breaks(10, preemption.preempt, scenario=an_owner_takes_a_node_back)
def tell_no_node_of_a_preemption(preempt, state, job, purpose):
    with mock.patch.object(pools, "stop"):
        preempt(state, job, purpose)


@breaks(11, lifecycle.start, scenario=an_owner_takes_a_node_back)
def preempt_a_job_that_has_not_agreed(start, state, job):
    start(state, job)
    if not job.record.spec.preemptible:
        advancing.advance(state, job)
        for pool, lease in job.leases():
            pools.stop(state, pool, lease, lease.positions, Cause.PREEMPTED)


@breaks(11, retries.judge, scenario=an_owner_takes_a_node_back)
def take_a_preemption_for_a_bad_exit(judge, state, node, job, task, lease, result, *rest):
    lease = structs.replace(lease, stops=[])
    judge(state, node, job, task, lease, structs.replace(result, cause=Cause.SIGNAL), *rest)


def two_jobs_meet_a_limit(world):
    story = Story(world, limits=(SharingLimit(name="few", who=Who(("*",)), cores=2),))
    story.add_node(4)
    for _ in range(2):
        story.submit(ADMIN, task(10, 2))
    story.run_for(30)


@breaks(10, Ledger.in_use, scenario=two_jobs_meet_a_limit)
def forget_what_runs_under_a_limit(in_use, ledger, allowance):
    return InUse(ledger.in_force.now)


@breaks("G1", sending.recall, scenario=a_job_is_recalled_over_a_silent_link)
def take_back_without_confirmation(recall, state, forwarded):
    outbox.post(state, forwarded.site, RecallJob(forwarded.job))
    sending.on_declined(state, forwarded, "")


@breaks("G2", reporting._report_usage, scenario=linked_sites)
def report_usage_only_while_connected(report_usage, state, *arguments):
    if state.sites.peers:
        report_usage(state, *arguments)
