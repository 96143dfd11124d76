"""Writing a job as XML."""

import json
from xml.etree.ElementTree import Element, SubElement, indent, tostring

import msgspec

from hpcnode.formats.ccs_values import UNBOUNDED
from hpcnode.formats.controls import spelt_out_in_xml
from hpcnode.formats.job_xml import attributes as table
from hpcnode.formats.job_xml import vendor
from hpcnode.formats.job_xml.attributes import UNITS, Generation, xml_safe
from hpcnode.model.specs import JobSpec, TaskSpec
from hpcnode.model.states import TaskKind
from hpcnode.model.terms import given_terms
from hpcnode.model.units import Span

_VERSIONS = {Generation.HPC_2008: "2.000", Generation.R2: "3.000"}


def write_job_xml(
    spec: JobSpec,
    *,
    job_id: int | None = None,
    owner: str | None = None,
    generation: Generation | str = Generation.R2,
) -> str:
    """A job file that `parse_job_xml` reads back equal, with terms left out still left out."""
    generation = Generation(generation)
    root = Element("Job")
    if generation in _VERSIONS:
        root.set("Version", _VERSIONS[generation])
    if job_id is not None:
        root.set("Id", str(job_id))
    if owner is not None:
        is_2003 = generation is Generation.CCS_2003
        names = ("SubmittedBy", "User") if is_2003 else ("Owner", "UserName")
        for name in names:
            root.set(name, xml_safe(owner))
    _write_terms(root, spec, generation)
    _fill_for_filters(root, spec, generation)
    root.set("xmlns", table.NAMESPACES[generation])
    root.set("xmlns:hpcnode", table.OWN_NAMESPACE)
    root.set("hpcnode:Format", f"{table.OWN_VERSION} {generation}")
    tasks = SubElement(root, "Tasks")
    for task in spec.tasks:
        _write_terms(SubElement(tasks, "Task"), task, generation)
    indent(root)
    text = spelt_out_in_xml(tostring(root, encoding="unicode"))
    return f'<?xml version="1.0" encoding="utf-8"?>\n{text}\n'


def _write_terms(element: Element, spec: JobSpec | TaskSpec, generation: Generation) -> None:
    holder, terms = type(spec), given_terms(spec)
    written, said = vendor.round_trip(holder, terms, generation)
    element.attrib.update(written.attributes)
    _write_pairs(element, "EnvironmentVariables", "Variable", written.variables)
    _write_pairs(element, "ExtendedTerms", "Term", written.extended)
    said = vendor.foreign_defaults(holder, generation) | said
    for name, value in terms.items():
        if said.get(name) != value:
            element.set(f"hpcnode:{name}", json.dumps(msgspec.to_builtins(value)))
    if left_out := [name for name in said if name not in terms]:
        element.set("hpcnode:LeftOut", " ".join(left_out))
    if vendor.has_mixed_units(terms):
        element.set("hpcnode:MixedUnits", "true")


def _write_pairs(element: Element, outer: str, inner: str, pairs: dict[str, str]) -> None:
    if pairs:
        holder = SubElement(element, outer)
        for name, value in pairs.items():
            pair = SubElement(holder, inner)
            SubElement(pair, "Name").text = name
            SubElement(pair, "Value").text = value


def _fill_for_filters(root: Element, job: JobSpec, generation: Generation) -> None:
    """Add the attributes that filters rely on, marked so that they are not read as terms."""
    for name in ("Project", "SoftwareLicense"):
        root.attrib.setdefault(name, "")
    if generation is Generation.CCS_2003:
        names = table.PROCESSORS.values()
        wanted = dict(zip(names, map(str, _size_in("cores", job)), strict=True))
    else:
        unit = _unit_of(job)
        wanted = {"JobTemplate": "Default", "UnitType": UNITS[unit]}
        for side, count in zip(("Min", "Max"), _size_in(unit, job), strict=True):
            bound = f"{side}{UNITS[unit]}s"
            wanted[f"AutoCalculate{side}"] = "false" if bound in root.attrib else "true"
            wanted[bound] = str(count)
    filled = {name: value for name, value in wanted.items() if name not in root.attrib}
    root.attrib.update(filled)
    if filled:
        # No `=`, so that a filter which edits with a text pattern does not change this too.
        root.set("hpcnode:Filled", " ".join(f"{name}:{text}" for name, text in filled.items()))


def _unit_of(job: JobSpec) -> str:
    specs: list[JobSpec | TaskSpec] = [job, *job.tasks]
    return next((term for spec in specs for term in UNITS if getattr(spec, term)), "cores")


def _size_in(unit: str, job: JobSpec) -> tuple[int, int]:
    """The job's bounds; where it leaves one open, its largest task or all its tasks at once."""
    least, most = 1, 0
    for task in job.tasks:
        if task.kind in (None, TaskKind.BASIC):
            size = getattr(task, unit) or Span(1, 1)
            count = len(task.instances or "1")
            least = max(least, size.low or 1)
            most += (size.high or size.low or 1) * min(count, task.max_parallel or count)
    asked = getattr(job, unit) or Span(None, None)
    low = asked.low or min(least, asked.high or least)
    return low, asked.high or min(max(most, low), UNBOUNDED)
