"""A daemon's start: it takes over the results and the running attempts that the spool holds."""

from hpcnode.compute.state.core import NodeCore
from hpcnode.compute.supervisor import outcomes
from hpcnode.compute.supervisor.spool import Journal, JournalContents, JournalEntry, Spool
from hpcnode.compute.supervisor.supervisor import Supervisor
from hpcnode.launcher.protocol import ShepherdSpec
from hpcnode.model.states import Cause
from hpcnode.protocol.node import Result


def recover(spool: Spool, core: NodeCore, supervisor: Supervisor) -> None:
    """Call it with the hooks in place, and before the node first connects to the head."""
    # An attempt that may never have started must not claim cores that another has since taken.
    for journal, contents in sorted(spool.read(), key=lambda each: each[1].has_unstarted):
        is_this_boot = contents.boot_id == spool.boot_id
        _recover_journal(core, supervisor, journal, contents, is_this_boot)


def _recover_journal(
    core: NodeCore,
    supervisor: Supervisor,
    journal: Journal,
    contents: JournalContents,
    is_this_boot: bool,
) -> None:
    node = supervisor.context.node

    def restore(entry: JournalEntry, result: Result) -> None:
        supervisor.results.await_acknowledgement((result.lease, result.position), journal)
        if entry.notes:
            # It counts as running until its hooks are done, but holds nothing meanwhile.
            entry.grant.cores = entry.grant.gpus = ()
            entry.grant.job_deadline = None
            core.adopt(entry.grant)
            supervisor.results.report(result, entry.notes)
        else:
            core.restore(entry.grant, result)

    unfinished = None
    for entry in contents.entries.values():
        if outcome := entry.outcome:
            outcome = outcome if is_this_boot else outcomes.from_earlier_boot(outcome)
            restore(entry, outcomes.result_of(outcome, entry, node))
        else:
            unfinished = entry
    if unfinished and not is_this_boot:
        if unfinished.started_at is not None:
            unfinished.started_at = None  # It is on the earlier boot's clock.
            message = f"The node {node} was restarted while it ran."
            restore(unfinished, outcomes.substitute_result(unfinished, Cause.NODE_LOST, message))
        unfinished = None
    spec = contents.spec
    if spec is None:  # A power cut can leave a young journal empty, and its folder full.
        shepherd_dir = f"{supervisor.scratch}/{journal.name}"
        spec = ShepherdSpec(journal.name, node, "", shepherd_dir, "", journal.mark)
    supervisor.adopt(spec, journal, contents, unfinished)
