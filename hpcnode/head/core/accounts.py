"""Who is charged for what, and who holds which virtual account."""

from collections.abc import Iterable, Sequence

from hpcnode.head.core.handlers import on
from hpcnode.head.events.nodes import AccountsChecked
from hpcnode.head.state.commit import TenancyChange
from hpcnode.head.state.effects import CheckAccounts
from hpcnode.head.state.entities import JobEntry, Node
from hpcnode.head.state.head_state import HeadState
from hpcnode.head.state.records import Charge, Payer
from hpcnode.model.errors import Refused
from hpcnode.model.states import State
from hpcnode.model.views import Usage
from hpcnode.protocol.node import Result

_ANSWER_SECONDS = 2.0


def _count_gpu_use(usage: Usage, results: Sequence[Result]) -> None:
    for result in results:
        if result.gpu_busy_seconds is not None:
            usage.gpu_busy_seconds = (usage.gpu_busy_seconds or 0.0) + result.gpu_busy_seconds
        if result.peak_gpu_memory is not None:
            peak = max(usage.peak_gpu_memory_bytes or 0, result.peak_gpu_memory)
            usage.peak_gpu_memory_bytes = peak


def charge(
    state: HeadState,
    payer: Payer,
    node: Node,
    results: Sequence[Result],
    *,
    companion: bool = False,
    has_gpus: bool = False,
) -> float:
    """Count what the attempts used, and return their seconds. `charging` counts what was held."""
    seconds = cpu = longest = 0.0
    peak = 0
    for result in results:
        length = result.ended - result.started
        if length > 0:
            seconds += length
            if length > longest:
                longest = length
        cpu += result.cpu_seconds
        if result.peak_memory > peak:
            peak = result.peak_memory
    attempts = 0 if companion else len(results)
    hour = int((state.now + state.skew) // 3600)
    state.changes.charges.append(
        Charge(
            payer.job, "", node.name, hour, payer.owner, payer.project, attempts, cpu, 0, 0, peak
        )
    )
    if job := state.jobs.by_id.get(payer.job):
        usage = job.record.usage = job.record.usage or Usage()
        usage.attempts += attempts
        usage.cpu_seconds += cpu
        if has_gpus:
            _count_gpu_use(usage, results)
        usage.peak_memory_bytes = max(usage.peak_memory_bytes, peak)
        usage.longest_seconds = max(usage.longest_seconds, longest)
        state.touch(job)
    return seconds


def refuse_namesake(state: HeadState, owner: str) -> None:
    """Virtual accounts are held by name, and an account may be made while a guest has its name."""
    for job in map(state.jobs.by_id.get, state.sites.guests):
        if job and job.record.owner == owner:
            raise Refused(
                f"Job {job.id} is of another site's user, who is also called {owner} here.",
                "Submit again when that user's jobs have ended.",
            )


def check(state: HeadState, node: Node, jobs: Iterable[JobEntry]) -> None:
    """Planning waits a moment for the answer, since it decides who needs a virtual account."""
    owners = list(dict.fromkeys(job.record.owner for job in jobs if not job.record.is_guest))
    if owners and node.connected and node.record.facts.virtual_accounts:
        state.nodes.checking_accounts[node.name] = (
            state.nodes.checking_accounts.get(node.name, 0) + 1
        )
        state.queue.plan_from = max(state.queue.plan_from, state.now + _ANSWER_SECONDS)
        state.effects.append(CheckAccounts(node.name, owners))


@on(AccountsChecked)
def _on_checked(state: HeadState, event: AccountsChecked) -> None:
    name = event.node
    if node := state.nodes.by_name.get(name):
        node.info.unknown_users.difference_update(event.owners)
        node.info.unknown_users.update(event.unknown)
    open_questions = state.nodes.checking_accounts.pop(name, 0) - 1
    if open_questions > 0:
        state.nodes.checking_accounts[name] = open_questions
    if not state.nodes.checking_accounts:
        state.queue.plan_from = 0.0
    state.queue.replan = True


def move_in(state: HeadState, job: JobEntry, node: Node) -> None:
    """Give the job's owner a virtual account on the node, if it needs one."""
    owner, tenants = job.record.owner, node.record.tenants
    if owner not in tenants:
        if not (job.demand.foreign or owner in node.info.unknown_users):
            return
        taken = set(tenants.values())
        last = node.last_tenants
        free = [account for account in node.record.facts.virtual_accounts if account not in taken]
        # An account that changes hands must be wiped, so an owner gets its last one back.
        tenants[owner] = min(
            free, key=lambda account: (last.get(account) != owner, account in last)
        )
        last[tenants[owner]] = owner
        state.nodes.changed[node.name] = node
        show_accounts(node)
        # Jobs that came before the node said that it lacks the owner go on under this account.
        for other in sorted(node.info.jobs - {job.id}):
            record = state.jobs.by_id[other].record
            if record.owner == owner and record.state is not State.QUEUED:
                _note_tenancy(state, node, owner, other, begins=True)


def begin_tenancy(state: HeadState, job: JobEntry, node: Node) -> None:
    """Committed before any process starts, but not while a restart could forget the allocation."""
    if job.record.owner in node.record.tenants:
        _note_tenancy(state, node, job.record.owner, job.id, begins=True)


def _note_tenancy(state: HeadState, node: Node, owner: str, job_id: int, *, begins: bool) -> None:
    account, now = node.record.tenants[owner], state.now + state.skew
    state.changes.tenancies.append(TenancyChange(begins, node.name, account, owner, job_id, now))


def move_out(state: HeadState, job: JobEntry, node: Node) -> None:
    owner = job.record.owner
    if owner in node.record.tenants:
        _note_tenancy(state, node, owner, job.id, begins=False)
        if all(state.jobs.by_id[other].record.owner != owner for other in node.info.jobs):
            del node.record.tenants[owner]
            state.nodes.changed[node.name] = node
            show_accounts(node)


def drop_absent_tenants(state: HeadState, node: Node) -> None:
    """A restart forgets what was held for jobs that had not started."""
    present = {state.jobs.by_id[job_id].record.owner for job_id in node.info.jobs}
    for owner in [owner for owner in node.record.tenants if owner not in present]:
        del node.record.tenants[owner]
        state.nodes.changed[node.name] = node
    show_accounts(node)


def show_accounts(node: Node) -> None:
    """Tell the policy. An orphan may be using any account, so none is spare beside one."""
    pool, tenants = node.record.facts.virtual_accounts, node.record.tenants
    node.info.accounts = len(pool)
    node.info.spare_accounts = 0 if node.orphans else len(set(pool) - set(tenants.values()))
    node.info.account_holders = set(tenants)
