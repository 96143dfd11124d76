"""Bugs for the invariants to catch. Each wraps one function, and gets that as its first argument.

They name their functions as objects and prefer public ones, so a move or a rename carries them.
Each comes with a script that shows it, so none depends on what the random runs happen to draw.
"""

import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import reduce
from unittest import mock

from msgspec import structs

from hpcnode.compute.state.cards import CardTable
from hpcnode.compute.state.core import NodeCore
from hpcnode.compute.state.devices import Devices
from hpcnode.head.core import accounts, counterparts, lifecycle, pools, preemption, tasks
from hpcnode.head.core.nodes import results, retries, sessions
from hpcnode.head.core.scheduling import advancing, cycle, reserving
from hpcnode.head.failover import leading
from hpcnode.head.failover import waiting as standing_by
from hpcnode.head.failover.machine import Failover
from hpcnode.head.failover.state import FailoverState
from hpcnode.head.forwarding import outbox, reporting, sending
from hpcnode.head.runtime.dispatcher import Dispatcher
from hpcnode.head.runtime.engine import Engine
from hpcnode.head.standby import following
from hpcnode.head.standby.backlog import Backlog
from hpcnode.head.standby.sending import Sender
from hpcnode.head.state.entities import JobEntry
from hpcnode.head.store.database import StoreFailure
from hpcnode.model.gpus import Card
from hpcnode.model.ranges import RangeSet
from hpcnode.model.specs import Origin
from hpcnode.model.states import Cause, State
from hpcnode.protocol.grid import RecallJob
from hpcnode.protocol.heads import Heads
from hpcnode.scheduler.planner import plan
from hpcnode.scheduler.search.limit_sums import InUse, Ledger
from tests.simulation import scripts
from tests.simulation.pair import scripts as pair_scripts


@dataclass(frozen=True)
class PlantedBug:
    invariant: int | str
    target: Callable
    wrapper: Callable
    module: object  # where the callers look the target up
    script: Callable

    def planted(self):
        *classes, name = self.target.__qualname__.split(".")

        def wrapped(*arguments, **options):
            return self.wrapper(self.target, *arguments, **options)

        return mock.patch.object(reduce(getattr, classes, self.module), name, wrapped)


BUGS = []


def breaks(invariant, target, script, *, as_seen_by=None):
    def register(wrapper):
        module = as_seen_by or sys.modules[target.__module__]
        BUGS.append(PlantedBug(invariant, target, wrapper, module, script))
        return wrapper

    return register


@breaks(1, Engine.settled, scripts.a_job_ends_within_its_limit)
async def answer_before_the_commit(settled, engine, **_):
    engine.poke()


@breaks(1, Dispatcher.answer, scripts.a_submission_is_repeated)
def forget_request_keys(answer, dispatcher, caller, call):
    return answer(dispatcher, caller, structs.replace(call, key=""))


@breaks(2, results._record_late, scripts.a_lost_node_returns_with_a_result)
def accept_a_stale_result(record_late, state, node, lease, late):
    lost = node.record.lost_leases.get(lease)
    job = lost and state.jobs.by_id.get(lost.payer.job)
    if job and len(job.tasks) == 1:
        positions = RangeSet.of(result.position for result in late)
        tasks.end(state, job, job.tasks[0], positions, State.FINISHED, Cause.SUCCESS)
    record_late(state, node, lease, late)


@breaks(2, NodeCore.hello, scripts.a_node_reboots_under_a_task)
def hide_a_reboot(hello, core, facts, *_):
    return hello(core, facts, "the same boot", "the same spool")


@breaks(2, NodeCore.form_batch, scripts.short_instances_run_in_batches)
def repeat_the_first_instance_of_a_batch(form_batch, core, start, now):
    instances = form_batch(core, start, now)
    return instances and [*instances[:-1], start]


@breaks(3, results.lose, scripts.a_node_reboots_under_a_task)
def presume_that_lost_work_never_started(lose, state, node, pool, missing, message):
    for lease, positions in missing.items():
        results.take_back(state, pool, pool.record.leases[lease], positions)


@breaks(3, NodeCore.finished, scripts.a_task_fails_beside_an_idle_node)
def blame_the_node_for_a_bad_exit(finished, core, result, now):
    if result.cause is Cause.EXIT_CODE:
        result = structs.replace(result, cause=Cause.NODE_FAULT)
    return finished(core, result, now)


@breaks(4, Card.parts_for, scripts.shares_and_a_model_are_asked_for)
def count_a_share_as_half_its_size(parts_for, card, memory):
    return parts_for(card, memory) // 2


@breaks(4, CardTable.find, scripts.shares_and_a_model_are_asked_for)
def choose_other_cards_than_the_head(find, table, share):
    return find(table, structs.replace(share, cards=()) if share.gpus else share)


@breaks(4, Devices.take, scripts.two_tasks_share_a_node)
def leave_taken_cores_on_offer(take, devices, count):
    taken = take(devices, count)
    devices.give_back(taken)
    return taken


@breaks(5, JobEntry.is_blocked, scripts.one_task_waits_for_another)
def ignore_dependencies(*_):
    return False


@breaks(5, counterparts.leased_positions, scripts.two_sweeps_in_a_row)
def take_a_running_counterpart_for_ended(*_):
    return {}


@breaks(6, plan, scripts.a_long_job_queues_behind_a_wide_one, as_seen_by=cycle)
def backfill_without_a_promise(plan, cluster, waiting, now):
    plans = (plan(cluster, [demand], now) for demand in waiting)
    return next((each for each in plans if each.assignments), None) or plan(cluster, [], now)


@breaks(7, results._record_late, scripts.a_lost_node_returns_with_a_result)
def count_a_late_result_twice(record_late, state, node, lease, late):
    if lost := node.record.lost_leases.get(lease):
        accounts.charge(state, lost.payer, node, late)
    record_late(state, node, lease, late)


@breaks(7, accounts.charge, scripts.a_task_spans_two_nodes)
def charge_nothing_for_companions(charge, *arguments, companion=False, **options):
    return 0.0 if companion else charge(*arguments, **options)


@breaks(8, sessions._send_again, scripts.work_is_lost_on_its_way)
def never_send_lost_work_again(*_):
    pass


@breaks(8, lifecycle.leave, scripts.a_job_ends_within_its_limit)
def keep_timers(leave, state, job):
    leave(state, job)
    if job.record.deadline and job.record.deadline > state.now:
        state.wake_at(job.record.deadline, job)


@breaks(8, lifecycle.enter, scripts.a_job_ends_within_its_limit)
def cache_every_job(enter, state, job):
    enter(state, job)
    vars(state).setdefault("new_cache", {})[job.id] = job


@breaks(9, Engine.check_writable, scripts.requests_are_refused)
def change_a_job_before_the_checks(check_writable, engine, **options):
    for job in engine.state.jobs.by_id.values():
        job.record.note += "."
    check_writable(engine, **options)


@breaks(9, Engine.check_writable, scripts.requests_are_refused)
def add_to_the_commit_before_the_checks(check_writable, engine, **options):
    engine.state.origins.share(Origin())
    check_writable(engine, **options)


@breaks(9, Engine.check_writable, scripts.requests_are_refused)
def leave_an_effect_before_the_checks(check_writable, engine, **options):
    engine.state.log("A request has come.")
    check_writable(engine, **options)


@breaks(12, reserving.make_way, scripts.a_sweep_comes_before_maintenance)
def let_sweeps_run_into_reservations(*_):
    pass


@breaks(10, plan, scripts.an_owner_takes_a_node_back, as_seen_by=cycle)
def wait_until_a_loan_ends(plan, cluster, waiting, now):
    return plan(replace(cluster, borrowers=()), waiting, now)


@breaks(10, preemption.preempt, scripts.an_owner_takes_a_node_back)
def tell_no_node_of_a_preemption(preempt, state, job, purpose):
    with mock.patch.object(pools, "stop"):
        preempt(state, job, purpose)


@breaks(11, lifecycle.start, scripts.an_owner_takes_a_node_back)
def preempt_a_job_that_has_not_agreed(start, state, job):
    start(state, job)
    if not job.record.spec.preemptible:
        advancing.advance(state, job)
        for pool, lease in job.leases():
            pools.stop(state, pool, lease, lease.positions, Cause.PREEMPTED)


@breaks(11, retries.judge, scripts.an_owner_takes_a_node_back)
def take_a_preemption_for_a_bad_exit(judge, state, node, job, task, lease, result, *rest):
    lease = structs.replace(lease, stops=[])
    judge(state, node, job, task, lease, structs.replace(result, cause=Cause.SIGNAL), *rest)


@breaks(10, Ledger.in_use, scripts.two_jobs_meet_a_limit)
def forget_what_runs_under_a_limit(in_use, ledger, allowance):
    return InUse(ledger.in_force.now)


@breaks(13, Failover.may_acknowledge, pair_scripts.the_head_dies_with_a_commit_of_its_own)
def acknowledge_before_the_standby_has_the_commit(*_):
    return True


@breaks(13, Sender.confirm_loaded, pair_scripts.the_head_restarts_with_a_commit_of_its_own)
async def take_all_on_the_disk_for_acknowledged(*_):
    pass


@breaks(
    13, following._LeaderSession._store, pair_scripts.the_head_dies_while_the_standby_cannot_write
)
async def confirm_a_commit_that_was_not_stored(store, *arguments, **options):
    with suppress(StoreFailure):
        await store(*arguments, **options)


@breaks(13, leading._needs_etcd, pair_scripts.the_head_keeps_only_its_nodes)
def go_on_alone_without_telling_etcd(*_):
    return False


@breaks(13, standing_by.has_everything, pair_scripts.the_head_dies_after_working_alone)
def take_over_though_out_of_step(*_):
    return True


@breaks(13, FailoverState.next_term, pair_scripts.the_head_dies_with_a_commit_of_its_own)
def take_over_in_the_same_term(_, state):
    return state.memory.term


@breaks(13, Backlog.after, pair_scripts.the_head_dies_with_a_commit_of_its_own)
def know_a_commit_by_its_number_alone(after, backlog, position):
    same = (each for each, _ in backlog._commits if each.sequence == position.sequence)
    return after(backlog, next(same, position))


@breaks(13, standing_by.on_stall, pair_scripts.a_standby_is_promoted_after_a_long_sleep)
def trust_what_was_heard_before_a_sleep(*_):
    pass


@breaks(13, Heads.outranks, pair_scripts.a_node_meets_a_head_that_was_replaced_by_force)
def obey_any_term(*_):
    return False


@breaks("G1", sending.recall, scripts.a_job_is_recalled_over_a_silent_link)
def take_back_without_confirmation(recall, state, forwarded):
    outbox.post(state, forwarded.site, RecallJob(forwarded.job))
    sending.on_declined(state, forwarded, "")


@breaks("G2", reporting._report_usage, scripts.a_guest_ends_while_the_link_is_down)
def report_usage_only_while_connected(report_usage, state, *arguments):
    if state.sites.peers:
        report_usage(state, *arguments)
