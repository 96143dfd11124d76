"""A job that has passed the checks, as a value that only those checks can make."""

from dataclasses import InitVar, dataclass
from itertools import islice

from msgspec import structs

from hpcnode.model.checks import exec_limits, validation
from hpcnode.model.checks.slips import warnings_for
from hpcnode.model.specs import JobSpec, Origin, TaskSpec

_PASSED = object()
_MOST_WARNINGS = 3


@dataclass(frozen=True, slots=True)
class CheckedJob:
    """Whoever holds one need not check it again. Its spec is replaced, and never edited."""

    proof: InitVar[object]
    spec: JobSpec
    stored: int = 0  # this many of its first tasks came with earlier requests
    origin: Origin | None = None  # of the others
    warnings: tuple[str, ...] = ()  # likely slips in the others

    def __post_init__(self, proof: object) -> None:
        if proof is not _PASSED:
            raise TypeError("A CheckedJob comes from check_new, check_added or check_change.")

    @property
    def new_tasks(self) -> list[TaskSpec]:
        return self.spec.tasks[self.stored :]

    def after_stored(self, tasks: list[TaskSpec]) -> "CheckedJob":
        """With the tasks that the job already has put before the new ones."""
        spec = structs.replace(self.spec, tasks=[*tasks, *self.new_tasks])
        return CheckedJob(_PASSED, spec, len(tasks), self.origin, self.warnings)

    def amended(self, spec: JobSpec) -> "CheckedJob":
        """As a template or filter has left it. Only what differs is checked again."""
        old, warnings = self.spec, self.warnings
        if spec is old:
            return self
        changed = [new for was, new in zip(old.tasks, spec.tasks, strict=True) if new != was]
        if spec.terms != old.terms:
            validation.check_job_terms(spec)
        if spec.app != old.app:
            _check_commands(spec)
        for task in changed:
            validation.check_task(task, needs_command=False)
        new_tasks = spec.tasks[self.stored :]
        if self.origin and (changed or spec.job_env != old.job_env):
            exec_limits.check_together(spec, new_tasks, self.origin)
        if changed:
            warnings = _slips_in(new_tasks)
        return CheckedJob(_PASSED, spec, self.stored, self.origin, warnings)


def check_new(spec: JobSpec, origin: Origin | None = None) -> CheckedJob:
    """A whole job. Without an origin, the room for its arguments is not judged."""
    validation.check_job(spec)
    return _with_origin(spec, origin)


def check_added(terms: JobSpec, tasks: list[TaskSpec], origin: Origin) -> CheckedJob:
    """Tasks for a job that has these terms. How they go with its other tasks is judged later."""
    for task in tasks:
        validation.check_task(task, needs_command=not terms.app)
    validation.check_task_set(tasks, is_whole=False)
    return _with_origin(structs.replace(terms, tasks=tasks), origin)


def check_change(terms: JobSpec, stored_tasks: list[TaskSpec]) -> CheckedJob:
    """New terms for a job whose tasks have passed before."""
    spec = structs.replace(terms, tasks=stored_tasks)
    validation.check_job_terms(spec)
    _check_commands(spec)
    return CheckedJob(_PASSED, spec, len(stored_tasks))


def _with_origin(spec: JobSpec, origin: Origin | None) -> CheckedJob:
    if origin:
        validation.check_origin(origin)
        exec_limits.check_together(spec, spec.tasks, origin)
    return CheckedJob(_PASSED, spec, 0, origin, _slips_in(spec.tasks))


def _check_commands(spec: JobSpec) -> None:
    """Tasks may have passed without one, while their job had an application."""
    if not spec.app:
        for task in spec.tasks:
            validation.check_command(task)


def _slips_in(tasks: list[TaskSpec]) -> tuple[str, ...]:
    found = (warning for task in tasks for warning in warnings_for(task))
    return tuple(islice(found, _MOST_WARNINGS))
