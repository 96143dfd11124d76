"""A task's command and paths, compiled once a lease into forms that `%` fills for each instance."""

import os
import re
from collections.abc import Collection, Mapping

from hpcnode.compute.launch import shellcode
from hpcnode.launcher import shells
from hpcnode.model.execution.shell_syntax import needs_shell
from hpcnode.model.specs import TaskSpec
from hpcnode.model.states import TaskKind
from hpcnode.model.text import native_bytes
from hpcnode.protocol.steps import ATTACHED

INDEX = b"#"  # the key of the index, as a number, among an instance's values

_SHELLS = ("sh", "bash", "dash", "ksh", "zsh", "ash")
_CCS_VARIABLE = re.compile(r"%([A-Za-z_][A-Za-z0-9_]*)%")
_IN_CODE = r"(?<!\$)\{index\}"  # ${index} is the shell's own variable
_CCS_STARS = r"\^[*^]|\*+"


class CommandCompiler:
    """`shared` is the lease's environment; `varying` names the variables of each instance.

    `parameters` gives the one among those that holds each parameter.
    """

    def __init__(
        self,
        spec: TaskSpec,
        is_sweep: bool,
        shared: Mapping[bytes, bytes],
        varying: Collection[bytes],
        parameters: Mapping[str, str],
    ) -> None:
        self._variables = {"item": "HPCNODE_ITEM", **parameters}  # by placeholder
        self._of_variables = rf"\{{(?:{'|'.join(map(re.escape, self._variables))})\}}"
        self._in_text = rf"\{{index\}}|{self._of_variables}"
        self._spec, self._shared, self._varying = spec, shared, varying
        self._is_ccs = spec.style == "ccs"
        self._has_braces = is_sweep and spec.style in (None, "native")
        self._has_stars = self._is_ccs and (is_sweep or spec.kind not in (None, TaskKind.BASIC))
        self._is_sweep = is_sweep

    def argv(self) -> list[bytes]:
        """For a task with a script, only its arguments."""
        command = self._spec.command or []
        if isinstance(command, str):
            bare = re.sub(self._in_text, "x", command) if self._has_braces else command
            if self._spec.script is not None:
                command = _words(command)
            elif self._is_ccs or needs_shell(bare):
                is_attached = ATTACHED in (self._spec.extended or ())
                return [*shells.choose(self._shared, is_attached=is_attached), self._code(command)]
            else:
                # A parameter's name may hold a space.
                command = re.findall(rf"(?:{self._of_variables}|\S)+", command)
        code_at = None if self._spec.script is not None else _shell_code_at(command)
        return [
            self._code(word) if n == code_at else self._form(word, is_code=False)
            for n, word in enumerate(command)
        ]

    def path(self, text: str | None) -> bytes:
        """Nothing in a literal task's command is replaced, but its paths may name the instance."""
        return self._form(text, is_code=False, braces=self._is_sweep) if text else b""

    def _code(self, code: str) -> bytes:
        if self._has_braces:
            named = re.compile(rf"(?<!\$){self._of_variables}")
            code = shellcode.refer(code, named, lambda m: self._variables[m[0][1:-1]], as_word=True)
        if self._is_ccs:
            code = shellcode.refer(code, _CCS_VARIABLE, lambda m: self._known(m[1]), as_word=False)
        return self._form(code, is_code=True)

    def _known(self, name: str) -> str | None:
        """As on Windows, the case of a name does not matter and an unknown one stays as typed."""
        wanted = name.encode()
        if wanted in self._shared or wanted in self._varying:
            return name
        names = (*self._varying, *self._shared)
        return next((n.decode() for n in names if n.upper() == wanted.upper()), None)

    def _form(self, text: str, *, is_code: bool, braces: bool = False) -> bytes:
        patterns = []
        if braces or self._has_braces:
            patterns.append(_IN_CODE if is_code else self._in_text)
        if self._has_stars:
            patterns.append(_CCS_STARS)
        if self._is_ccs and not is_code:
            patterns.append(_CCS_VARIABLE.pattern)
        if not patterns:
            return fixed(native_bytes(text))
        form, at = b"", 0
        for found in re.finditer("|".join(patterns), text):
            form += fixed(native_bytes(text[at : found.start()])) + self._field(found[0])
            at = found.end()
        return form + fixed(native_bytes(text[at:]))

    def _field(self, placeholder: str) -> bytes:
        if placeholder == "{index}":
            return b"%(#)d"
        if placeholder[0] == "{":
            return b"%%(%s)s" % self._variables[placeholder[1:-1]].encode()
        if placeholder[0] == "^":
            return placeholder[1].encode()
        if placeholder[0] == "*":
            return b"%%(#)0%dd" % len(placeholder)
        name = (self._known(placeholder[1:-1]) or "").encode()
        if name in self._varying:
            return b"%%(%s)s" % name
        return fixed(self._shared[name] if name else placeholder.encode())


def fixed(text: bytes) -> bytes:
    """The form that always gives `text`."""
    return text.replace(b"%", b"%%")


def _words(text: str) -> list[str]:
    import shlex

    try:
        return shlex.split(text)
    except ValueError:
        return text.split()


def _shell_code_at(words: list[str]) -> int | None:
    """Where the code is in `sh -c CODE`, which is a shell string however it was submitted."""
    if words and os.path.basename(words[0]) in _SHELLS:
        for at, word in enumerate(words[1:-1], 1):
            if re.fullmatch(r"-[a-zA-Z]*c[a-zA-Z]*", word):
                return at + 1 + (words[at + 1] == "--" and at + 2 < len(words))
    return None
