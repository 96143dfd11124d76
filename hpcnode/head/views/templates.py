"""The cluster's job templates, as the head stores them. Names ignore case."""

from hpcnode.head.state.head_state import HeadState
from hpcnode.model.checks.templates import DEFAULT, DEFAULT_NAME, Template, with_fallback
from hpcnode.model.errors import NotFound, suggest
from hpcnode.model.text import quoted


def key_of(name: str | None) -> str:
    return (name or DEFAULT_NAME).casefold()


def lookup(state: HeadState, name: str | None) -> Template | None:
    key = key_of(name)
    return state.cluster.templates.get(key, DEFAULT if key == key_of(None) else None)


def find(state: HeadState, name: str | None) -> Template:
    template = lookup(state, name)
    if template is None:
        known = (other.name for other in every(state))
        raise NotFound(f"There is no job template {quoted(name)}.", suggest(name or "", known))
    return template


def in_force(state: HeadState, name: str | None) -> Template:
    """The template with what it takes from Default; `DEFAULT` itself while that is untouched."""
    template, default = find(state, name), find(state, None)
    return template if template is default else with_fallback(template, default)


def every(state: HeadState) -> list[Template]:
    stored = state.cluster.templates
    return [find(state, None), *(stored[key] for key in sorted(stored) if key != key_of(None))]


def named_in(template: Template) -> list[str]:
    lists = (*template.grants.values(), *template.denials.values())
    return list(dict.fromkeys(who for names in lists for who in names))
