"""How a term is declared. Options, file keys, templates and the reference all come from these."""

from collections.abc import Iterable, Mapping
from enum import Flag, auto
from functools import cache
from typing import Any, TypeVar

from msgspec import Struct, structs

from hpcnode.model.errors import BadInput
from hpcnode.model.kinds import Kind
from hpcnode.model.text import quoted

S = TypeVar("S", bound=Struct)


class Trait(Flag):
    """How a term of a job or task differs from an ordinary one."""

    NONE = 0
    CHANGES_WHILE_RUNNING = auto()
    CHANGES_WHILE_AWAY = auto()  # while another site has the job; only home uses it then
    LOCAL = auto()  # it names things of one site, so what a template adds to it stays there
    BASIC_ONLY = auto()  # a task that is run on each node refuses it
    NOT_FOR_APPS = auto()  # it could make a starter run something else, as PATH would


class Term:
    """Stands in a field's `Annotated`. The field's name is the term's key in files and Python."""

    name = ""

    def __init__(
        self,
        kind: Kind,
        help: str,
        *,
        default: str = "",
        option: str | None = None,
        opposite: str = "",
        ccs: str = "",
        ccs_unit: str = "",
        since: int = 1,
        traits: Trait = Trait.NONE,
    ) -> None:
        self.kind = kind
        self.help = help
        self.default = default  # in words, for help and the reference
        self._option = option
        self.opposite = opposite  # the option that sets a flag to false
        self.ccs = ccs.split()  # its spellings in the CCS commands
        self.ccs_unit = ccs_unit  # what a bare number means under those spellings
        self.since = since  # the first protocol that has it; an older head refuses it
        self.traits = traits

    @property
    def option(self) -> str:
        """The command-line option without its dashes; empty if the term has none."""
        return self.name.replace("_", "-") if self._option is None else self._option

    def read(self, value: object) -> Any:
        try:
            return self.kind.read(value)
        except BadInput as error:
            raise BadInput(f"{self.name}: {error.cause}", error.remedy) from None


@cache
def terms_of(holder: type[Struct]) -> dict[str, Term]:
    """The terms that a spec, parameter or configuration class declares, by name."""
    terms = {}
    for name, annotation in holder.__annotations__.items():
        for term in getattr(annotation, "__metadata__", ()):
            if isinstance(term, Term):
                term.name = name
                terms[name] = term
    return terms


@cache
def terms_with(holder: type[Struct], trait: Trait) -> tuple[str, ...]:
    return tuple(name for name, term in terms_of(holder).items() if trait in term.traits)


def find_term(holder: type[Struct], key: str) -> Term:
    """The term that `key` names: its name or option, in any letter case.

    The CCS spellings count too if `holder` sets `TAKES_CCS_NAMES`.
    """
    terms = terms_of(holder)
    if key in terms:
        return terms[key]
    folded = _fold(key)
    takes_ccs_names = getattr(holder, "TAKES_CCS_NAMES", False)
    for term in terms.values():
        others = term.ccs if takes_ccs_names else ()
        if folded and folded in map(_fold, (term.name, term.option, *others)):
            return term
    raise BadInput(f"{quoted(key)} is not a known key here.", key_advice(holder, key))


def key_advice(holder: type[Struct], key: str, others: Iterable[str] = ()) -> str:
    """The remedy for a key that is neither a term of `holder` nor among `others`."""
    from hpcnode.model.vocabulary import option_advice

    known = [*terms_of(holder), *others]
    names = {term.option: term.name for term in terms_of(holder).values() if term.option}
    advice = option_advice(key, names | {name: name for name in known})
    return advice or f"Choose from: {', '.join(sorted(known))}."


def _fold(key: str) -> str:
    return key.lower().replace("_", "").replace("-", "")


def read_terms(holder: type[S], values: Mapping[str, object]) -> S:
    """Build a `holder` from what a person wrote. A value of `None` is left out."""
    fields: dict[str, object] = {}
    for key, value in values.items():
        term = find_term(holder, key)
        if term.name in fields:
            raise BadInput(f"{term.name} is given twice.", f"Remove {quoted(key)}.")
        if value is not None:
            fields[term.name] = term.read(value)
    return holder(**fields)


def given_terms(spec: Struct) -> dict[str, Any]:
    """The terms of `spec` that were not left out."""
    return {
        name: value for name in terms_of(type(spec)) if (value := getattr(spec, name)) is not None
    }


def newer_terms(spec: Struct, protocol: int) -> list[str]:
    """The terms that `spec` sets, and that a peer of this protocol does not know."""
    terms = terms_of(type(spec))
    return [name for name, term in terms.items() if term.since > protocol and getattr(spec, name)]


def changed_terms(old: S, new: S) -> set[str]:
    if old is new:
        return set()
    return {name for name in terms_of(type(old)) if getattr(old, name) != getattr(new, name)}


def write_terms(spec: Struct) -> dict[str, Any]:
    """The given terms as TOML values, which `read_terms` reads back equal."""
    terms = terms_of(type(spec))
    return {name: terms[name].kind.write(value) for name, value in given_terms(spec).items()}


def overlay(base: S, changes: S) -> S:
    """`base`, with each term that `changes` gives put in its place."""
    return structs.replace(base, **given_terms(changes))
