"""Names that home's template or filter put into a job mean nothing elsewhere, so they stay here.

What the user wrote does travel: with `--site NAME` it is taken for that site's.
"""

from typing import Any, TypeVar

from msgspec import structs

from hpcnode.model.specs import JobSpec, TaskSpec
from hpcnode.model.terms import Trait, terms_with

Spec = TypeVar("Spec", JobSpec, TaskSpec)

# A queuing system cannot honour these, and a job that did not ask for them can do without.
_NOT_FOR_QUEUES: dict[type, tuple[str, ...]] = {
    JobSpec: ("nodes", "sockets", "fail_on_task_failure"),
    TaskSpec: ("retries", "warn_signal", "warn_before", "warn_target"),
}


def marked(asked: JobSpec, admitted: JobSpec, before: JobSpec | None) -> JobSpec:
    """`admitted`, with a note of what it has gained. `before` is the job until this request."""
    if admitted is asked and not asked.added_at_home:
        return admitted
    if before and asked.added_at_home:
        # A term that the user has just set is all the user's own.
        kept = {
            term: names
            for term, names in asked.added_at_home.items()
            if getattr(asked, term, None) == getattr(before, term, None)
        }
        asked = structs.replace(asked, added_at_home=kept)
    tasks = [_marked(old, new) for old, new in zip(asked.tasks, admitted.tasks, strict=True)]
    return structs.replace(_marked(asked, admitted), tasks=tasks)


def _marked(asked: Spec, admitted: Spec) -> Spec:
    if admitted is asked:
        return admitted
    added = {}
    for term in _terms_kept(asked, for_queue=True):
        if value := getattr(admitted, term):
            own = _own_part(asked, term)
            if own and not isinstance(own, list | dict):
                continue  # A filter may have corrected it, but the user chose it.
            chosen = set(_names_in(own))
            if names := [name for name in _names_in(value) if name not in chosen]:
                added[term] = names
    if (added or None) == admitted.added_at_home:
        return admitted
    return structs.replace(admitted, added_at_home=added or None)


def _terms_kept(spec: Spec, *, for_queue: bool) -> tuple[str, ...]:
    local: tuple[str, ...] = terms_with(type(spec), Trait.LOCAL)
    return (*local, *_NOT_FOR_QUEUES[type(spec)]) if for_queue else local


def _names_in(value: object) -> list[str]:
    if isinstance(value, list | dict):
        return list(value)
    return [str(value)] if value else []


def _own_part(spec: Spec, term: str) -> Any:
    value = getattr(spec, term)
    added = set((spec.added_at_home or {}).get(term, ()))
    if value is None or not added:
        return value
    if isinstance(value, dict):
        return {name: each for name, each in value.items() if name not in added} or None
    if isinstance(value, list):
        return [name for name in value if name not in added] or None
    return None if str(value) in added else value


def without_homes(spec: Spec, *, for_queue: bool = False) -> Spec:
    """The terms of a job, or of a task, as another site gets them."""
    if not spec.added_at_home:
        return spec
    own = {term: _own_part(spec, term) for term in _terms_kept(spec, for_queue=for_queue)}
    return structs.replace(spec, added_at_home=None, **own)
