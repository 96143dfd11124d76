"""Admission takes time. A job is fetched again after it, and must not have changed."""

from contextlib import suppress

from msgspec import structs

from hpcnode.head.events.jobs import AdmittedJob, Parents
from hpcnode.head.runtime.registry import TryAgain
from hpcnode.head.runtime.service import Head
from hpcnode.head.state.entities import JobEntry
from hpcnode.model.errors import NotFound
from hpcnode.model.specs import PROGRESS_TERMS, JobSpec
from hpcnode.model.terms import changed_terms


async def load_parents(head: Head, *specs: JobSpec) -> Parents:
    entries = {}
    needed_whole = [other for spec in specs for other in spec.after_each or ()]
    needed_whole += [wait.job for spec in specs for wait in spec.instance_waits]
    for number in dict.fromkeys(needed_whole):
        with suppress(NotFound):  # The core says so, where it matters.
            entries[number] = await head.job(number)
    parents = Parents(await head.records(other for spec in specs for other in spec.parent_ids))
    parents.entries = entries
    return parents


class JobSnapshot:
    def __init__(self, job: JobEntry) -> None:
        self._id, self._terms = job.id, job.record.spec
        self._shape = job.record.state, len(job.tasks)

    async def fetch_unchanged(self, head: Head) -> JobEntry:
        job = await head.job(self._id)
        self._check_unchanged(head, job)
        return job

    async def confirm(
        self, head: Head, admitted: AdmittedJob
    ) -> tuple[JobEntry, AdmittedJob, Parents]:
        """The job, `admitted` with any progress reported meanwhile, and the jobs it waits for."""
        while True:
            parents = await load_parents(head, admitted.spec)
            job = await head.job(self._id)
            live = head.state.jobs.by_id
            if all(other.state.has_ended or number in live for number, other in parents.items()):
                break
        if reported := self._check_unchanged(head, job):
            progress = {name: getattr(job.record.spec, name) for name in reported}
            checked = admitted.checked.amended(structs.replace(admitted.spec, **progress))
            admitted = AdmittedJob(checked, admitted.remarks)
        parents.update({number: live[number].record for number in parents if number in live})
        return job, admitted, parents

    def _check_unchanged(self, head: Head, job: JobEntry) -> set[str]:
        """Returns the terms of its progress that have changed, as those may."""
        changed = changed_terms(self._terms, job.record.spec)
        if (job.record.state, len(job.tasks)) != self._shape or not changed <= PROGRESS_TERMS:
            raise TryAgain
        head.engine.check_writable()
        return changed
