"""Terms as text that a person edits. What is not edited stays exactly as it was."""

import re
import shlex
from collections.abc import Sequence
from typing import Any, Generic, TypeVar

from msgspec import structs

from hpcnode.console.manager import lines
from hpcnode.formats.files import read_lines
from hpcnode.model import kinds
from hpcnode.model.errors import BadInput
from hpcnode.model.experiments.parameters import BRACED, fill
from hpcnode.model.specs import JobSpec, TaskSpec
from hpcnode.model.terms import find_term, given_terms, terms_of
from hpcnode.model.text import plural, printable, quoted

Spec = TypeVar("Spec", JobSpec, TaskSpec)

MORE = "more"  # the field for every term that has none of its own


class Draft(Generic[Spec]):
    def __init__(self, original: Spec, fields: Sequence[str]) -> None:
        self._original: Spec = original
        self._terms = terms_of(type(original))
        self._others = [n for n, term in self._terms.items() if term.option and n not in fields]
        self._first = {name: printable(self._text(name)) for name in fields}
        self.texts = dict(self._first)
        self._items: tuple[str, list[str]] = ("", [])

    def _text(self, name: str) -> str:
        given = given_terms(self._original)
        if name == MORE:
            return " ".join(
                f"{other}={shlex.quote(text)}"
                for other in self._others
                if other in given
                for text in lines.values_of(self._terms[other], given[other])
            )
        if name not in given:
            return ""
        if name == "items":
            return f"({plural(len(given[name]), 'item')})"
        if name == "command":
            return given[name] if isinstance(given[name], str) else shlex.join(given[name])
        return ",".join(lines.values_of(self._terms[name], given[name]))

    def spec(self) -> Spec:
        """Raises `BadInput`, naming the term, if a text cannot be read."""
        changes: dict[str, Any] = {}
        for name, text in self.texts.items():
            if text != self._first[name]:
                changes |= self._read_more(text) if name == MORE else {name: self._read(name, text)}
        return structs.replace(self._original, **changes)

    def _read(self, name: str, text: str) -> Any:
        text = text.strip()
        if not text:
            return None
        if name == "items":
            if self._items[0] != text:
                self._items = text, read_lines(text)
            return self._items[1]
        if name == "command":
            return self._terms[name].read(self._words(text))
        return self._terms[name].read(text)

    def _words(self, text: str) -> str | list[str]:
        """Edited words stay words, unless something only a shell can do was typed."""
        if isinstance(getattr(self._original, "command", None), list):
            try:
                if shlex.join(words := shlex.split(text)) == text:
                    return words
            except ValueError:
                pass
        return text if lines.has_shell_syntax(text) else [text]

    def _read_more(self, text: str) -> dict[str, Any]:
        try:
            words = shlex.split(text)
        except ValueError:
            raise BadInput("More terms: a quote is not closed.", "Close it.") from None
        values: dict[str, Any] = dict.fromkeys(self._others)
        for word in words:
            key, has_value, value = word.partition("=")
            term = find_term(type(self._original), key)
            if term.name not in values:
                raise BadInput(f"{term.name} cannot be set among the other terms.", "Remove it.")
            if not has_value and term.kind is not kinds.FLAG:
                raise BadInput(f"{quoted(key)} has no value.", f"Write {key}={term.kind.metavar}.")
            read, earlier = term.read(value if has_value else "true"), values[term.name]
            if earlier is not None and term.kind.repeats:
                read = earlier | read if isinstance(read, dict) else earlier + read
            values[term.name] = read
        for name, value in given_terms(self._original).items():
            # A text that had to be spelt out for the screen must not be stored that way.
            if values.get(name) is not None and name in self._others:
                shown = [printable(t) for t in lines.values_of(self._terms[name], value)]
                if lines.values_of(self._terms[name], values[name]) == shown:
                    values[name] = value
        return values


def preview(task: TaskSpec) -> list[str]:
    """The first and last instances of a sweep, with what each would run and write."""
    sweep = task.instances
    if not sweep:
        return []
    size = len(sweep)
    shown = [f"{plural(size, 'instance')}"]
    for position in dict.fromkeys((0, min(1, size - 1), size - 1)):
        index = sweep.index_at(position)
        item = task.items[index - 1] if task.items and 0 < index <= len(task.items) else ""
        values = {"index": str(index), "item": item, **task.parameters_at(position)}
        words = task.command or []
        if task.style not in (None, "native"):
            command = words if isinstance(words, str) else shlex.join(words)
        elif isinstance(words, str):
            command = _fill_code(words, values)
        else:
            command = shlex.join(fill(word, values) for word in words)
        output = f" > {fill(task.stdout, values)}" if task.stdout else ""
        shown.append(f"{index:>{len(str(sweep.index_at(size - 1)))}}  {command}{output}")
    return shown


def _fill_code(code: str, values: dict[str, str]) -> str:
    words = {name: shlex.quote(value) for name, value in values.items()}
    return re.sub(rf"(?<!\$){BRACED}", lambda found: words.get(found[1], found[0]), code)
