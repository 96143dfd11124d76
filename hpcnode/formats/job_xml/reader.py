"""Reading job and task XML, whoever wrote it."""

from collections.abc import Iterable
from functools import cache
from typing import Any
from xml.etree.ElementTree import Element

import msgspec
from msgspec import Struct

from hpcnode.formats import ccs_values
from hpcnode.formats.job_xml import attributes as table
from hpcnode.formats.job_xml import vendor
from hpcnode.formats.job_xml.attributes import UNITS, Generation
from hpcnode.formats.job_xml.groups import depend_by_groups
from hpcnode.formats.job_xml.vendor import ElementContent, Terms
from hpcnode.formats.xml_tree import attributes_of, children, name_of, namespace_of, parse_xml
from hpcnode.model import limits
from hpcnode.model.checks.validation import check_job_terms, check_task
from hpcnode.model.errors import BadInput, suggest
from hpcnode.model.specs import JobSpec, TaskSpec
from hpcnode.model.states import TaskKind
from hpcnode.model.terms import find_term, terms_of
from hpcnode.model.text import quoted

_OWN = f"{{{table.OWN_NAMESPACE}}}"
_MOST_WARNINGS = 20
_PAIR_LISTS = {
    "EnvironmentVariables": "Variable",
    "ExtendedTerms": "Term",
    "CustomProperties": "Term",
}
_JOB_LISTS = {**_PAIR_LISTS, "Tasks": "Task", "Dependencies": "Parent"}
_KNOWN: dict[type[Struct], dict[str, str]] = {
    holder: {name.lower(): name for name in (*(a.name for a in attributes), *compounds)}
    for holder, attributes, compounds in (
        (JobSpec, table.JOB_ATTRIBUTES, table.JOB_COMPOUNDS),
        (TaskSpec, table.TASK_ATTRIBUTES, table.TASK_COMPOUNDS),
    )
}
_NOT_HONOURED = {name.lower(): name for name in table.NOT_HONOURED}


def parse_job_xml(data: bytes, label: str = "The job's XML") -> tuple[JobSpec, list[str]]:
    """The job and warnings about what was dropped. A task file gives a job of that task."""
    spec, warnings = parse_xml_spec(data, label)
    return spec if isinstance(spec, JobSpec) else JobSpec(tasks=[spec]), warnings


def parse_xml_spec(data: bytes, label: str) -> tuple[JobSpec | TaskSpec, list[str]]:
    root = parse_xml(data, label)
    try:
        reader = _Reader(root)
        match name_of(root).lower():
            case "job":
                return reader.job(root), list(reader.warnings)
            case "task":
                _refuse_job_wide_attributes(attributes_of(root))
                return reader.task(root, "cores"), list(reader.warnings)
            case "jobtemplate":
                raise BadInput("This is a job template.", "Use `hpcnode jobtemplate add`.")
        raise BadInput(
            f"The root element is {quoted(name_of(root))}.", "A job file has Job or Task there."
        )
    except BadInput as error:
        raise BadInput(f"{label}: {error.cause}", error.remedy) from None


class _Reader:
    def __init__(self, root: Element) -> None:
        self.warnings: dict[str, None] = {}
        self.unknown: set[str] = set()
        by_namespace = {name.rstrip("/"): g for g, name in table.NAMESPACES.items()}
        self.generation = by_namespace.get(namespace_of(root).rstrip("/"), Generation.R2)
        if (own := root.get(f"{_OWN}Format")) is not None:
            version, _, generation = own.partition(" ")
            if version != table.OWN_VERSION or generation not in list(Generation):
                raise BadInput(
                    f"The file has format {quoted(own)}, which this release cannot read.",
                    "Use the release that wrote it.",
                )
            self.generation = Generation(generation)

    def warn(self, message: str) -> None:
        if len(self.warnings) < _MOST_WARNINGS:
            self.warnings[message] = None

    def job(self, root: Element) -> JobSpec:
        job = JobSpec(**self._terms(JobSpec, root))
        check_job_terms(job)
        given = attributes_of(root)
        self._warn_of_approximations(job, given)
        _refuse_uniform_groups(job, given)
        elements = children(root, "Tasks", "Task")
        if len(elements) > limits.TASKS_IN_JOB:
            raise BadInput(
                f"The job has {len(elements):,} tasks; the limit is {limits.TASKS_IN_JOB:,}.",
                "Use a sweep, or several jobs.",
            )
        unit = next((term for term in UNITS if getattr(job, term)), "cores")
        for number, element in enumerate(elements, 1):
            try:
                job.tasks.append(self.task(element, unit))
            except BadInput as error:
                raise BadInput(f"task {number}: {error.cause}", error.remedy) from None
        _pass_to_tasks(job, given)
        of_tasks = [attributes_of(element) for element in elements]
        _take_from_tasks(job, of_tasks)
        groups = [attributes.get("groupid", "").strip() for attributes in of_tasks]
        for warning in depend_by_groups(job.tasks, groups, _group_edges(root)):
            self.warn(warning)
        return job

    def task(self, element: Element, job_unit: str) -> TaskSpec:
        task = TaskSpec(**self._terms(TaskSpec, element, job_unit))
        check_task(task, needs_command=False)
        return task

    def _terms(self, holder: type[Struct], element: Element, job_unit: str = "cores") -> Terms:
        given = _without_fillers(element)
        self._warn_of_unknown_names(holder, element)
        variables = _pairs(element, "EnvironmentVariables")
        extended = _pairs(element, "ExtendedTerms") | _pairs(element, "CustomProperties")
        said = vendor.from_vendor(
            holder,
            ElementContent(given, variables, extended),
            mixed_units=f"{_OWN}MixedUnits" in element.attrib,
            job_unit=job_unit,
        )
        terms = vendor.foreign_defaults(holder, self.generation) | said
        if exact := _own_terms(holder, element):
            kept = {name: value for name, value in exact.items() if value is not None}
            _check_alone(holder, kept)
            # The sizes share UnitType, so each was written in the light of the others.
            sizes = {name: said[name] for name in UNITS if name in said and name not in exact}
            _, as_written = vendor.round_trip(holder, sizes | kept, self.generation)
            for name, value in exact.items():
                terms[name] = _keep_edits(value, as_written.get(name), said.get(name))
        return terms

    def _warn_of_unknown_names(self, holder: type[Struct], element: Element) -> None:
        known = _KNOWN[holder]
        for name, value in element.attrib.items():
            folded = name.lower()
            if folded in known or folded in table.RUN_STATE or name.startswith("{"):
                continue
            if folded not in _NOT_HONOURED:
                self._warn_of_unknown("attribute", name, known.values())
            elif table.asks_for_something(value):
                proper = _NOT_HONOURED[folded]
                raise BadInput(f"hpcnode does not honour {proper}.", table.NOT_HONOURED[proper])
        lists = _JOB_LISTS if holder is JobSpec else _PAIR_LISTS
        members = {outer.lower(): inner for outer, inner in lists.items()}
        for child in element:
            if (member := members.get(name_of(child).lower())) is None:
                self._warn_of_unknown("element", name_of(child), lists)
                continue
            for entry in child:
                if name_of(entry).lower() != member.lower():
                    self._warn_of_unknown("element", name_of(entry), [member])

    def _warn_of_unknown(self, what: str, name: str, known: Iterable[str]) -> None:
        if name not in self.unknown and len(self.unknown) < _MOST_WARNINGS:
            self.unknown.add(name)
            nearest = suggest(name, known)
            hint = f" {nearest}" if nearest.endswith("?") else ""
            self.warn(f"The {what} {quoted(name)} is not known there; it is ignored.{hint}")

    def _warn_of_approximations(self, job: JobSpec, given: dict[str, str]) -> None:
        texts = [t for n, t in given.items() if n in ("priority", "expandedpriority") and t.strip()]
        if texts and ccs_values.priority_number(texts[-1]) % ccs_values.PRIORITY_STEP:
            self.warn(f"The priority {quoted(texts[-1])} counts as the nearest, {job.priority}.")


def _refuse_uniform_groups(job: JobSpec, given: dict[str, str]) -> None:
    if given.get("nodegroupop", "").strip().lower() == "uniform" and len(job.node_groups or ()) > 1:
        raise BadInput(
            "hpcnode does not honour NodeGroupOp Uniform with several groups.",
            "Name one group, or use Intersect or Union.",
        )


def _without_fillers(element: Element) -> dict[str, str]:
    """The vendor's attributes, less those that were written for filters and not changed."""
    given = attributes_of(element)
    entries = (entry.partition(":") for entry in element.get(f"{_OWN}Filled", "").split())
    filled = {name.lower(): text for name, _, text in entries}
    changed = {name for name, text in filled.items() if given.get(name) != text}
    for name in filled.keys() - changed:
        # Turning the calculation off makes the calculated bound a real one.
        if f"autocalculate{name[:3]}" not in changed:
            del given[name]
    return given


def _pairs(element: Element, outer: str) -> dict[str, str]:
    def part(pair: Element, name: str) -> str:
        found = children(pair, name)
        return found[0].text or "" if found else attributes_of(pair).get(name, "")

    pairs = children(element, outer, _PAIR_LISTS[outer])
    return {part(pair, "name"): part(pair, "value") for pair in pairs}


@cache
def _field_types(holder: type[Struct]) -> dict[str, Any]:
    return {field.name: field.type for field in msgspec.structs.fields(holder)}


def _own_terms(holder: type[Struct], element: Element) -> Terms:
    """The terms in hpcnode's namespace; `None` for those marked as left out."""
    left_out = element.get(f"{_OWN}LeftOut", "").split()
    exact: Terms = {find_term(holder, name).name: None for name in left_out}
    for attribute, text in element.attrib.items():
        name = attribute.removeprefix(_OWN)
        if name != attribute and name not in ("Format", "Filled", "LeftOut", "MixedUnits"):
            name = find_term(holder, name).name
            try:
                exact[name] = msgspec.json.decode(text, type=_field_types(holder)[name])
            except (ValueError, RecursionError) as error:
                raise BadInput(
                    f"hpcnode:{name} cannot be read: {quoted(error)}.", "Its value is JSON."
                ) from None
    return exact


def _check_alone(holder: type[Struct], terms: Terms) -> None:
    if holder is JobSpec:
        check_job_terms(JobSpec(**terms))
    else:
        check_task(TaskSpec(**terms), needs_command=False)


def _keep_edits(exact: Any, as_written: Any, now: Any) -> Any:
    """The exact value, unless the vendor's form of it has been edited since it was written."""
    if now == as_written:
        return exact
    if isinstance(exact, dict):
        before, after = as_written or {}, now or {}
        kept = {key: value for key, value in exact.items() if key in after or key not in before}
        return kept | {key: value for key, value in after.items() if before.get(key) != value}
    return now


def _pass_to_tasks(job: JobSpec, given: dict[str, str]) -> None:
    """Two of the vendor's job attributes are task terms here."""
    for name, term, default in (
        ("JobValidExitCodes", "valid_exit_codes", [0]),
        ("TaskExecutionFailureRetryLimit", "retries", 0),
    ):
        if text := given.get(name.lower(), "").strip():
            value = vendor.read_attribute(name, terms_of(TaskSpec)[term].kind.read, text)
            if value != default and not job.tasks:
                raise BadInput(
                    f"hpcnode does not honour {name} in a job with no tasks.",
                    f"Remove it, and give each task --{term.replace('_', '-')}.",
                )
            if value != default:
                for task in job.tasks:
                    if getattr(task, term) is None and task.kind in (None, TaskKind.BASIC):
                        setattr(task, term, value)


def _take_from_tasks(job: JobSpec, attributes: list[dict[str, str]]) -> None:
    """Two of the vendor's task attributes are job terms here, so all tasks must agree on them."""
    pairs = zip(job.tasks, attributes, strict=True)
    basic = [given for task, given in pairs if task.kind in (None, TaskKind.BASIC)]
    if any(map(_is_critical, attributes)) and not job.fail_on_task_failure:
        counts = {given.get("failjobonfailurecount", "").strip() for given in basic}
        if not (all(map(_is_critical, basic)) and counts <= {"", "0", "1"}):
            raise BadInput(
                "hpcnode does not honour FailJobOnFailure on only some tasks, or with a count.",
                'Remove it, or give the job FailOnTaskFailure="true".',
            )
        job.fail_on_task_failure = True
    groups = {given.get("requestednodegroup", "").strip() for given in basic}
    if len(groups) > 1 or (any(groups) and job.any_node_group):
        raise BadInput(
            "hpcnode does not honour a RequestedNodeGroup that is not the whole job's.",
            "Make a job for each group, or give the tasks RequiredNodes.",
        )
    if any(groups):
        job.node_groups = list(dict.fromkeys([*(job.node_groups or ()), *groups]))


def _is_critical(given: dict[str, str]) -> bool:
    return bool(vendor.read_flag(given, "FailJobOnFailure"))


def _refuse_job_wide_attributes(given: dict[str, str]) -> None:
    for name, instead in (
        ("FailJobOnFailure", "/failontaskfailure"),
        ("RequestedNodeGroup", "/nodegroup"),
    ):
        if table.asks_for_something(given.get(name.lower(), "")):
            raise BadInput(
                f"hpcnode does not honour {name} in a task file.",
                f"Remove it, and give the job {instead}.",
            )


def _group_edges(root: Element) -> list[tuple[str, list[str]]]:
    def group(element: Element) -> str:
        return attributes_of(element).get("groupid", "").strip()

    parents = children(root, "Dependencies", "Parent")
    return [(group(parent), list(map(group, children(parent, "Child")))) for parent in parents]
