"""HPC Server's job templates: `TemplateItem` elements, each about one attribute of a job."""

import math
from typing import Any

from hpcnode.formats.ccs_values import PRIORITY_STEP, UNBOUNDED, parse_priority, priority_number
from hpcnode.formats.job_xml.attributes import (
    BOUNDS,
    JOB_ATTRIBUTES,
    NOT_HONOURED,
    UNITS,
    Attribute,
    asks_for_something,
)
from hpcnode.formats.job_xml.vendor import read_attribute
from hpcnode.formats.xml_tree import attributes_of, children, name_of, parse_xml
from hpcnode.model import kinds
from hpcnode.model.checks.term_limits import Limit, read_choices
from hpcnode.model.errors import BadInput, suggest
from hpcnode.model.specs import JobSpec, TaskSpec
from hpcnode.model.terms import terms_of
from hpcnode.model.text import quoted
from hpcnode.model.units import Span, parse_count

Item = dict[str, str]  # the attributes that are not empty, by lower-case name

_RANGES = {term: f"{unit}s" for term, unit in UNITS.items()} | BOUNDS
# Items for these are taken only if their default asks for nothing.
_NOT_HONOURED = (*NOT_HONOURED, "SingleNode")
_TASK_DEFAULTS = {
    "JobValidExitCodes": "valid_exit_codes",
    "TaskExecutionFailureRetryLimit": "retries",
}
_WITHOUT_MATCH = (
    *_NOT_HONOURED,
    *("EmailAddress", "Preemptable"),
    *("CanGrow", "CanShrink", "Pool", "JobType", "ServiceName"),
)
_PROPERTIES = (
    *(attribute.name for attribute in JOB_ATTRIBUTES),
    *(f"{side}{name}" for name in _RANGES.values() for side in ("Min", "Max")),
    *("UnitType", "AutoCalculateMin", "AutoCalculateMax"),
    *_TASK_DEFAULTS,
    *_WITHOUT_MATCH,
)


def template_fields(data: bytes, label: str) -> tuple[dict[str, Any], list[str]]:
    """The fields of a `Template`, and warnings."""
    root = parse_xml(data, label)
    try:
        if name_of(root).lower() != "jobtemplate":
            raise BadInput(
                f"The root element is {quoted(name_of(root))}.", "A template has JobTemplate there."
            )
        elements = children(root, "TemplateItem")
        if len(elements) != len(root):
            raise BadInput("JobTemplate holds an element that is no TemplateItem.", "Remove it.")
        items = _by_property([attributes_of(element) for element in elements])
        defaults, limits = _read_items(items)
        for name in _NOT_HONOURED:
            if asks_for_something(items.get(name, {}).get("default", "")):
                raise BadInput(f"hpcnode does not honour {name} in a template.", "Remove it.")
        for_tasks = _read_task_items(items)
        about = attributes_of(root)
        fields = {key: kinds.NAME.read(about.get(key, "")) for key in ("name", "description")}
    except BadInput as error:
        raise BadInput(f"{label}: {error.cause}", error.remedy) from None
    warnings = [
        f"hpcnode has no term for {name}; that item is ignored."
        for name in _WITHOUT_MATCH
        if name in items
    ]
    limits = {name: limit for name, limit in limits.items() if limit != Limit()}
    by_unit = sum(limits.get(unit, Limit()).max is not None for unit in UNITS) > 1
    fields |= {"defaults": JobSpec(**defaults), "limits": limits, "limits_by_unit": by_unit}
    return fields | for_tasks, warnings


def _read_task_items(items: dict[str, Item]) -> dict[str, Any]:
    """The job attributes that are task terms here."""
    defaults = {
        term: read_attribute(name, terms_of(TaskSpec)[term].kind.read, text)
        for name, term in _TASK_DEFAULTS.items()
        if asks_for_something(text := items.get(name, {}).get("default", ""))
    }
    most = items.get("TaskExecutionFailureRetryLimit", {}).get("maxval", str(UNBOUNDED))
    retries = parse_count(most, most=2**63)
    limits = {"retries": Limit(max=retries)} if retries < UNBOUNDED else {}
    return {"task_defaults": TaskSpec(**defaults), "task_limits": limits}


def _by_property(elements: list[Item]) -> dict[str, Item]:
    names = {name.lower(): name for name in _PROPERTIES}
    items = {}
    for attributes in elements:
        item = {key: text.strip() for key, text in attributes.items() if text.strip()}
        given = item.get("propertyname", "")
        name = names.get(given.lower())
        if name is None:
            raise BadInput(f"{quoted(given)} is no property of a job.", suggest(given, _PROPERTIES))
        if name in items:
            raise BadInput(f"There are two items for {name}.", "Join them.")
        parts = ("PropertyName", "Default", "MinVal", "MaxVal", "ValueRange", "RequiredValues")
        for key in item.keys() - {"readonly", *map(str.lower, parts)}:
            raise BadInput(f"{name}: {quoted(key)} is no part of an item.", suggest(key, parts))
        items[name] = item
    return items


def _read_items(items: dict[str, Item]) -> tuple[dict[str, Any], dict[str, Limit]]:
    defaults: dict[str, Any] = {}
    limits: dict[str, Limit] = {}
    name = ""
    try:
        for attribute in JOB_ATTRIBUTES:
            if item := items.get(name := attribute.name):
                defaults[attribute.term], limits[attribute.term] = _read_plain(attribute, item)
        for term, name in _RANGES.items():
            defaults[term], limits[term] = _read_range(items, term, name)
        name = "UnitType"
        _keep_to_units(items.get(name, {}), defaults, limits)
    except BadInput as error:
        raise BadInput(f"{name}: {error.cause}", error.remedy) from None
    return defaults, limits


def _number(item: Item, key: str) -> int | None:
    """`None` for the values with which the vendor's tools say "any"."""
    number = parse_count(item.get(key, "0"), most=2**63)
    return number if 0 < number < UNBOUNDED else None


def _read_plain(attribute: Attribute, item: Item) -> tuple[Any, Limit]:
    term = attribute.term
    read = attribute.read or terms_of(JobSpec)[term].kind.read
    default = read(item["default"]) if "default" in item else None
    allowed, required = (
        kinds.NAMES.read(item.get(k, "")) for k in ("valuerange", "requiredvalues")
    )
    if term == "priority":
        least = math.ceil(priority_number(item.get("minval", "0")) / PRIORITY_STEP)
        most = priority_number(item.get("maxval", "4000")) // PRIORITY_STEP
        if allowed:
            most = max(parse_priority(word).rank for word in allowed)
        if default:
            rank = min(max(default.rank, least), most)
            is_rounded = (
                abs(rank * PRIORITY_STEP - priority_number(item["default"])) < PRIORITY_STEP
            )
            default = parse_priority(str(rank * PRIORITY_STEP)) if is_rounded else default
        return default, Limit(min=least or None, max=most if most < 4 else None)
    if term == "runtime":
        low, high = (
            read(item[key]) or None if key in item else None for key in ("minval", "maxval")
        )
        return default or None, Limit(min=low, max=high)
    if term == "any_node_group":
        allowed = [str(bool(read(word))) for word in allowed]
    if required and not terms_of(JobSpec)[term].kind.repeats:
        allowed, required = required, []
    allowed = list(dict.fromkeys(read_choices(JobSpec, term, allowed)))
    is_any_flag = set(allowed) == {"true", "false"}
    return default, Limit(allowed=[] if is_any_flag else allowed, required=required)


def _minimum(item: Item) -> int | None:
    """A minimum of 1 limits nothing."""
    count = _number(item, "minval")
    return None if count == 1 else count


def _read_range(items: dict[str, Item], term: str, name: str) -> tuple[Span | None, Limit]:
    low, high = items.get(f"Min{name}", {}), items.get(f"Max{name}", {})
    sides = [_number(low, "default"), _number(high, "default")]
    if term in UNITS:
        for number, side in enumerate(("Min", "Max")):
            if kinds.FLAG.read(items.get(f"AutoCalculate{side}", {}).get("default", "false")):
                sides[number] = None
    least, high_min = _minimum(low), _minimum(high)
    limit = Limit(
        min=least, max=_number(high, "maxval"), low_max=_number(low, "maxval"), high_min=high_min
    )
    return Span(*sides) if any(sides) else None, limit


def _keep_to_units(item: Item, defaults: dict[str, Any], limits: dict[str, Limit]) -> None:
    """Only the default unit's size is a default, and units outside the range are forbidden."""
    read = kinds.choice(UNITS.values()).read
    allowed = [read(word) for word in kinds.NAMES.read(item.get("valuerange", ""))]
    default_unit = read(item.get("default", allowed[0] if allowed else "Core"))
    for term, unit in UNITS.items():
        if unit != default_unit:
            defaults[term] = None
        elif term != "cores":
            defaults[term] = defaults[term] or Span(None, None)
        if allowed and unit not in allowed:
            limits[term] = Limit(forbidden=True)
