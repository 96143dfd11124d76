"""Terms to the vendor's attributes and tables, and back. Some things do not survive the trip."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from msgspec import Struct

from hpcnode.formats import ccs_values
from hpcnode.formats.job_xml import attributes as table
from hpcnode.formats.job_xml.attributes import BOUNDS, TASK_TYPES, UNITS, Generation, xml_safe
from hpcnode.model import kinds, limits
from hpcnode.model.errors import BadInput
from hpcnode.model.specs import JobSpec, TaskSpec
from hpcnode.model.states import TaskKind
from hpcnode.model.sweep import Sweep, parse_sweep
from hpcnode.model.terms import terms_of
from hpcnode.model.units import Span, parse_count

Terms = dict[str, Any]

_ATTRIBUTES: dict[type[Struct], dict[str, table.Attribute]] = {
    JobSpec: {attribute.name.lower(): attribute for attribute in table.JOB_ATTRIBUTES},
    TaskSpec: {attribute.name.lower(): attribute for attribute in table.TASK_ATTRIBUTES},
}
_UNIT = kinds.choice((*UNITS.values(), "Processor"))


class ElementContent(NamedTuple):
    """What a `Job` or `Task` element holds, apart from its tasks."""

    attributes: dict[str, str]
    variables: dict[str, str]
    extended: dict[str, str]


def _variables_term(holder: type[Struct]) -> str:
    return "job_env" if holder is JobSpec else "env"


def to_vendor(holder: type[Struct], terms: Terms, generation: Generation) -> ElementContent:
    found = {
        attribute.name: (attribute.write or table.plain_text)(terms[attribute.term])
        for attribute in _ATTRIBUTES[holder].values()
        if attribute.term in terms and generation in attribute.written_in
    }
    if generation is Generation.CCS_2003:
        sizes = _write_span("Cores", terms.get("cores"))
        found |= {table.PROCESSORS[name]: value for name, value in sizes.items()}
    else:
        for term, unit in reversed(UNITS.items()):
            if term in terms:
                found |= {"UnitType": unit} | _write_span(f"{unit}s", terms[term])
        for term, name in BOUNDS.items():
            found |= _write_span(name, terms.get(term))
        if holder is TaskSpec:
            found |= _write_type(terms, generation)
    has_variables = holder is TaskSpec or generation is Generation.R2
    return ElementContent(
        {name: xml_safe(value) for name, value in found.items()},
        _safe_table(terms.get(_variables_term(holder), {}) if has_variables else {}),
        _safe_table(terms.get("extended", {})),
    )


def _safe_table(pairs: Mapping[str, str]) -> dict[str, str]:
    return {xml_safe(name): xml_safe(value) for name, value in pairs.items()}


def _write_span(name: str, span: Span | None) -> dict[str, str]:
    sides = {"Min": span.low, "Max": span.high} if span else {}
    return {f"{side}{name}": str(count) for side, count in sides.items() if count}


def _write_type(terms: Terms, generation: Generation) -> dict[str, str]:
    sweep: Sweep | None = terms.get("sweep")
    if terms.keys() & {"grid", "rows"}:
        sweep = TaskSpec(grid=terms.get("grid"), rows=terms.get("rows")).instances
    if sweep is None and "items" not in terms:
        has_type = "kind" in terms and generation is Generation.R2
        return {"Type": TASK_TYPES[terms["kind"]]} if has_type else {}
    # Several ranges have no vendor form. Their positions at least show a filter the size.
    if sweep is None or len(sweep.parts) > 1:
        indices = range(1, len(sweep or terms["items"]) + 1)
    else:
        (indices,) = sweep.ranges()
    return {
        **({"Type": "ParametricSweep"} if generation is Generation.R2 else {}),
        "IsParametric": "true",
        "StartValue": str(indices.start),
        "EndValue": str(indices.stop - indices.step),
        "IncrementValue": str(indices.step),
    }


def from_vendor(
    holder: type[Struct],
    written: ElementContent,
    *,
    mixed_units: bool = False,
    job_unit: str = "cores",
) -> Terms:
    """The terms that the vendor's attributes give. `mixed_units`: both cores and nodes count."""
    given = {name.lower(): text for name, text in written.attributes.items() if text.strip()}
    for later, older in table.PROCESSORS.items():
        if older.lower() in given:
            given.setdefault(later.lower(), given[older.lower()])
    terms: Terms = {}
    for name, text in given.items():
        if attribute := _ATTRIBUTES[holder].get(name):
            read = attribute.read or terms_of(holder)[attribute.term].kind.read
            terms[attribute.term] = read_attribute(attribute.name, read, text)
    if holder is JobSpec:
        terms |= _read_job_size(given, mixed_units)
        for term, name in BOUNDS.items():
            sides = given.get(f"min{name.lower()}"), given.get(f"max{name.lower()}")
            terms[term] = read_attribute(
                f"Min{name} and Max{name}", ccs_values.parse_bounds, *sides
            )
    else:
        terms |= _read_type(given)
        if terms.get("kind") in (None, TaskKind.BASIC):
            terms |= _read_task_size(given, mixed_units, job_unit)
    for term, pairs in (_variables_term(holder), written.variables), ("extended", written.extended):
        kept = {name.strip(): value.strip() for name, value in pairs.items() if value.strip()}
        terms[term] = terms_of(holder)[term].read(kept) if kept else None
    return {term: value for term, value in terms.items() if value is not None and value != []}


def read_attribute(name: str, read: Any, *values: object) -> Any:
    try:
        return read(*values)
    except BadInput as error:
        raise BadInput(f"{name}: {error.cause}", error.remedy) from None


def read_flag(given: Mapping[str, str], name: str) -> bool | None:
    text = given.get(name.lower(), "").strip()
    return read_attribute(name, kinds.FLAG.read, text) if text else None


def _bound(given: Mapping[str, str], side: str, term: str) -> int | None:
    name = f"{side}{UNITS[term]}s"
    text = given.get(name.lower(), "0")
    count = read_attribute(name, lambda: parse_count(text, most=ccs_values.UNBOUNDED))
    return None if count in (0, ccs_values.UNBOUNDED) else count


def _span(term: str, low: int | None, high: int | None) -> Span:
    if low and high and low > high:
        raise BadInput(
            f"Min{UNITS[term]}s, {low}, is above Max{UNITS[term]}s, {high}.", "Correct one of them."
        )
    return Span(low, high)


def _units_given(given: Mapping[str, str]) -> list[str]:
    return [term for term in UNITS if f"min{term}" in given or f"max{term}" in given]


def _read_job_size(given: Mapping[str, str], mixed_units: bool) -> Terms:
    present = _units_given(given)
    unit = present[0] if present else "cores"
    if "unittype" in given:
        word = read_attribute("UnitType", _UNIT.read, given["unittype"])
        unit = next((term for term, name in UNITS.items() if name == word), "cores")
    low, high = (
        None if read_flag(given, f"AutoCalculate{side}") else _bound(given, side, unit)
        for side in ("Min", "Max")
    )
    terms = {unit: _span(unit, low, high)} if low or high or unit != "cores" else {}
    if mixed_units and unit == "cores" and "nodes" in present:
        terms["nodes"] = _span("nodes", *(_bound(given, side, "nodes") for side in ("Min", "Max")))
    if read_flag(given, "SingleNode"):
        ccs_values.keep_to_one_node(terms)
    return terms


def _read_task_size(given: Mapping[str, str], mixed_units: bool, job_unit: str) -> Terms:
    present = _units_given(given)
    if len(present) > 1 and not mixed_units:
        present = [job_unit if job_unit in present else present[0]]
    terms = {}
    for term in present:
        low = _bound(given, "Min", term) or 1
        terms[term] = _span(term, low, _bound(given, "Max", term) or low)
    return terms


def _read_type(given: Mapping[str, str]) -> Terms:
    word = read_attribute("Type", table.read_task_type, given["type"]) if "type" in given else None
    is_sweep = read_flag(given, "IsParametric")
    if word and is_sweep is not None and is_sweep != (word == "ParametricSweep"):
        raise BadInput(
            f"Type is {word}, but IsParametric is {str(is_sweep).lower()}.", "Remove one of them."
        )
    if is_sweep or word == "ParametricSweep":
        start, end, step = (
            read_attribute(name, _index, given.get(name.lower(), default))
            for name, default in (("StartValue", "0"), ("EndValue", "0"), ("IncrementValue", "1"))
        )
        return {"sweep": parse_sweep(f"{start}-{end}:{step}")}
    return {"kind": next((k for k, name in TASK_TYPES.items() if name == word != "Basic"), None)}


def _index(text: str) -> int:
    return parse_count(text, most=limits.LARGEST_INDEX)


def has_mixed_units(terms: Mapping[str, object]) -> bool:
    return terms.get("cores") is not None and terms.get("nodes") is not None


def foreign_defaults(holder: type[Struct], generation: Generation) -> Terms:
    """What the vendor means by silence, where hpcnode would mean something else."""
    if holder is TaskSpec:
        return {"style": "ccs"}
    return {"defaults": "ccs2003" if generation is Generation.CCS_2003 else "ccs2008"}


def round_trip(
    holder: type[Struct], terms: Terms, generation: Generation
) -> tuple[ElementContent, Terms]:
    """The vendor's form of `terms`, and what that says when read again.

    A term whose vendor form could not be read, such as a licence with a colon in its name, is
    left out of both.
    """
    written = to_vendor(holder, terms, generation)
    try:
        return written, from_vendor(holder, written, mixed_units=has_mixed_units(terms))
    except BadInput:
        pass
    readable = {}
    for name, value in terms.items():
        try:
            from_vendor(holder, to_vendor(holder, {name: value}, generation))
        except BadInput:
            continue
        readable[name] = value
    written = to_vendor(holder, readable, generation)
    return written, from_vendor(holder, written, mixed_units=has_mixed_units(terms))
