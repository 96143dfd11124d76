"""Passing a job through the submission filters, one after another."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from msgspec import structs

from hpcnode.head.admission import filters
from hpcnode.head.admission.offloading import run_check
from hpcnode.head.runtime.service import Head
from hpcnode.head.views import templates
from hpcnode.model.checks.templates import Template
from hpcnode.model.errors import Refused
from hpcnode.model.settings.params import programs_in
from hpcnode.model.specs import JobSpec
from hpcnode.model.terms import changed_terms


async def filtered(
    head: Head,
    spec: JobSpec,
    job_id: int,
    owner: str,
    action: str,
    with_defaults: Callable[[Template, JobSpec], JobSpec],
) -> tuple[JobSpec, list[str]]:
    """The job with what the filters changed, and what they said.

    Each is shown the template's defaults, but those are not kept: it may choose another template.
    """
    params, remarks = head.state.params, []
    programs = programs_in(params.submission_filter)
    question = filters.Question("", params.submission_filter_timeout, action, spec, job_id, owner)
    for program in programs:
        shown = spec
        if templates.lookup(head.state, spec.template):  # or else a filter may yet correct it
            template = templates.in_force(head.state, spec.template)
            shown = await run_check(head, spec.tasks, partial(with_defaults, template, spec))
        answer = await filters.ask(head, replace(question, program=program, spec=shown))
        subject = f"The {filters.title('submission filter', program, programs)}"
        _check_accepted(subject, answer)
        if answer.said:
            remarks.append(f"{subject} says: {answer.said}")
        if answer.terms is not None:
            spec = _with_changes(spec, shown, answer.terms)
    return spec, remarks


def _check_accepted(subject: str, answer: filters.FilterAnswer) -> None:
    if answer.code is None:
        raise Refused(
            f"{subject} failed, so the job is rejected. {answer.said}".strip(),
            "Tell an administrator.",
        )
    if answer.code not in (0, filters.REWRITTEN):
        said = answer.said or f"It gave exit code {answer.code}, and no reason."
        raise Refused(f"{subject} rejected the job: {said}")


def _with_changes(spec: JobSpec, shown: JobSpec, rewritten: JobSpec) -> JobSpec:
    changed = changed_terms(shown, rewritten) - {"secret"}
    if "node_groups" in changed:
        changed.add("any_node_group")  # It says how the list that the filter saw is meant.
    return structs.replace(spec, **{name: getattr(rewritten, name) for name in changed})
