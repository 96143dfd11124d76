"""Job template files: TOML, read and written, and HPC Server's XML, read."""

import os
from typing import Any

from msgspec import Struct

from hpcnode.formats.controls import spelt_out_in_quotes
from hpcnode.formats.files import PathName, decode_text, is_xml, label_of, read_bytes
from hpcnode.formats.toml_source import FORMAT_VERSION, TomlSource, fold
from hpcnode.model import kinds, limits
from hpcnode.model.checks.templates import Permission, Template, check_template
from hpcnode.model.checks.term_limits import (
    BOUNDS,
    Limit,
    check_limit,
    read_bound,
    read_choices,
    write_bound,
)
from hpcnode.model.errors import BadInput, suggest
from hpcnode.model.specs import JobSpec, TaskSpec
from hpcnode.model.terms import find_term, write_terms
from hpcnode.model.text import quoted

TEMPLATE_BYTES = limits.MIB
_SETTINGS = {"name": kinds.NAME, "description": kinds.NAME, "limits_by_unit": kinds.FLAG}
_DEFAULTS: dict[str, type[Struct]] = {"defaults": JobSpec, "task_defaults": TaskSpec}
_LIMITS: dict[str, type[Struct]] = {"limits": JobSpec, "task_limits": TaskSpec}
_ACCESS = {"grant": "grants", "deny": "denials"}


def read_template_file(path: PathName, name: str | None = None) -> tuple[Template, list[str]]:
    """A checked template and warnings. Its name is `name`, else its own, else the file's."""
    stem = "" if path == "-" else os.path.splitext(os.path.basename(path))[0]
    return parse_template(read_bytes(path, TEMPLATE_BYTES, "template"), label_of(path), name, stem)


def parse_template(
    data: bytes, label: str, name: str | None, stem: str = ""
) -> tuple[Template, list[str]]:
    warnings: list[str] = []
    if is_xml(data):
        from hpcnode.formats.template_xml import template_fields

        fields, warnings = template_fields(data, label)
    elif (text := decode_text(data, label)).strip():
        fields = _toml_fields(TomlSource(text, label))
    else:
        # Taken at its word, what a failed export leaves would lift every limit.
        raise BadInput(f"The template {label} is empty.", "Give it at least a name.")
    try:
        template = Template(
            **fields | {"name": kinds.NAME.read(name or fields.get("name") or stem)}
        )
        check_template(template)
    except BadInput as error:
        raise BadInput(f"{label}: {error.cause}", error.remedy) from None
    return template, warnings


def _toml_fields(source: TomlSource) -> dict[str, Any]:
    source.take_version()
    fields: dict[str, Any] = {}
    for name, kind in _SETTINGS.items():
        if found := source.take(source.values, name):
            with source.at(found[0]):
                fields[name] = kind.read(found[1])
    for name in (*_DEFAULTS, *_LIMITS, *_ACCESS):
        if found := source.take(source.values, name):
            key, table = found[0], source.table(found[1], found[0])
            if name in _DEFAULTS:
                fields[name] = _DEFAULTS[name](**source.terms(_DEFAULTS[name], table, key))
            elif name in _LIMITS:
                fields[name] = _read_limits(source, _LIMITS[name], table, key)
            else:
                fields[_ACCESS[name]] = _read_access(source, table, key)
    for key in source.values:
        known = [*_SETTINGS, *_DEFAULTS, *_LIMITS, *_ACCESS]
        raise source.error(
            (key,), f"{quoted(key)} is not a key of a template.", suggest(key, known)
        )
    return fields


def _read_limits(
    source: TomlSource, holder: type[Struct], table: dict[str, Any], table_key: str
) -> dict[str, Limit]:
    found = {}
    for key, entry in table.items():
        with source.at(table_key, key):
            name = find_term(holder, key).name
            if name in found:
                raise BadInput(f"{name} is given twice.", f"Remove {quoted(key)}.")
            if not isinstance(entry, dict):
                raise BadInput(
                    f"The limit on {name} must be a table.",
                    f"Write {name} = {{ max = ... }}, or {{ allowed = [...] }}.",
                )
            found[name] = Limit(**dict(_read_part(holder, name, *part) for part in entry.items()))
            check_limit(holder, name, found[name])
    return found


def _read_part(holder: type[Struct], name: str, key: str, value: object) -> tuple[str, Any]:
    part = next((known for known in Limit.__struct_fields__ if fold(known) == fold(key)), None)
    if part is None:
        raise BadInput(
            f"{quoted(key)} is no part of a limit.", suggest(key, Limit.__struct_fields__)
        )
    try:
        if part in BOUNDS:
            return part, read_bound(holder, name, value)
        if part == "required" and isinstance(value, bool):
            return "mandatory", value
        if part in ("allowed", "required"):
            if not (choices := read_choices(holder, name, value)):
                raise BadInput("The list is empty.", "Remove it, or write forbidden = true.")
            return part, choices
        return part, kinds.FLAG.read(value)
    except BadInput as error:
        raise BadInput(f"{name}.{part}: {error.cause}", error.remedy) from None


def _read_access(
    source: TomlSource, table: dict[str, Any], table_key: str
) -> dict[Permission, list[str]]:
    found: dict[Permission, list[str]] = {}
    for key, names in table.items():
        with source.at(table_key, key):
            found.setdefault(kinds.choice(Permission).read(key), []).extend(kinds.NAMES.read(names))
    return found


def template_document(template: Template) -> dict[str, Any]:
    """The template as the values of its TOML file."""
    document = {name: getattr(template, name) for name in _SETTINGS}
    document |= {name: write_terms(getattr(template, name)) for name in _DEFAULTS}
    for key, holder in _LIMITS.items():
        entries = getattr(template, key).items()
        document[key] = {name: _write_limit(holder, name, limit) for name, limit in entries}
    for key, field in _ACCESS.items():
        document[key] = {str(one): names for one, names in getattr(template, field).items()}
    return {key: value for key, value in document.items() if value}


def _write_limit(holder: type[Struct], name: str, limit: Limit) -> dict[str, Any]:
    return {
        part: write_bound(holder, name, value) if part in BOUNDS else value
        for part in Limit.__struct_fields__
        if (value := getattr(limit, part)) or (part in BOUNDS and value is not None)
    }


def write_template_toml(template: Template) -> str:
    """A file that reads back equal, but for the two dates, which the head sets."""
    import tomli_w

    document = {"version": FORMAT_VERSION, **template_document(template)}
    return spelt_out_in_quotes(tomli_w.dumps(document))


def template_object(template: Template) -> dict[str, Any]:
    """For JSON: the keys of its file, all of them, and its dates."""
    tables = (*_DEFAULTS, *_LIMITS, *_ACCESS)
    always = {"name": "", "description": "", "limits_by_unit": False, **{key: {} for key in tables}}
    dates = {"created_at": template.created_at, "changed_at": template.changed_at}
    return always | template_document(template) | dates
