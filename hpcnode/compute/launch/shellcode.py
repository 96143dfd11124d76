"""Putting values into shell code so that they stay data.

A value is never pasted in. Its placeholder becomes a reference to a variable, written to suit the
quoting at that spot. Should the quoting be misjudged, the value comes out wrong but is not run.
"""

import re
from collections.abc import Callable

_HERE_DOCUMENT = re.compile(r"""<<(-?)[ \t]*(?:'([^']+)'|"([^"]+)"|\\(\w+)|(\w+))""")
_GROUP = "("  # in arithmetic, where it opens no subshell
_ARITHMETIC = ("))", _GROUP)

# Given a placeholder's match, the variable that holds its value; None leaves it as typed.
Namer = Callable[[re.Match[str]], str | None]


def refer(code: str, placeholder: re.Pattern[str], name_of: Namer, *, as_word: bool) -> str:
    """With `as_word`, a value outside quotes is one word; without, it is split at spaces."""
    if not placeholder.search(code):
        return code
    out: list[str] = []
    nesting: list[str] = []  # what will close each open construct
    documents: list[re.Match[str]] = []  # those whose text starts on the next line
    at = 0
    while at < len(code):
        inside = nesting[-1] if nesting else ""
        if (found := placeholder.match(code, at)) and (name := name_of(found)):
            plain = f"${{{name}}}"
            if inside == "'":
                out.append(f"'\"{plain}\"'")
            else:
                out.append(f'"{plain}"' if as_word and inside not in ('"', *_ARITHMETIC) else plain)
            at = found.end()
            continue
        is_code = inside not in ("'", '"', *_ARITHMETIC)
        if is_code and code[at] == "\n" and documents:
            out.append("\n")
            at += 1
            for opening in documents:
                text, at = _document_text(code, at, opening, placeholder, name_of)
                out.append(text)
            documents = []
        elif is_code and code.startswith("<<<", at):
            out.append("<<<")
            at += 3
        elif is_code and (here := _HERE_DOCUMENT.match(code, at)):
            documents.append(here)
            word = _delimiter(here)
            out.append(f"<<{here[1]}{word}" if re.fullmatch(r"\w+", word) else here[0])
            at = here.end()
        else:
            end = _step(code, at, nesting)
            out.append(code[at:end])
            at = end
    return "".join(out)


def _step(code: str, at: int, nesting: list[str]) -> int:
    """Pass one token, noting what it opens or closes."""
    inside, char = nesting[-1] if nesting else "", code[at]
    if inside and code.startswith(")" if inside == _GROUP else inside, at):
        return at + len(nesting.pop())
    if inside in _ARITHMETIC and char == "(":
        nesting.append(_GROUP)
        return at + 1
    if inside == "'":
        return at + 1
    if char == "\\":
        return at + 2
    for opening, closing in (("$((", "))"), ("$(", ")"), ("`", "`")):
        if code.startswith(opening, at):
            nesting.append(closing)
            return at + len(opening)
    if inside != '"':
        if char in "'\"(":
            nesting.append(")" if char == "(" else char)
        elif char == "#" and (at == 0 or code[at - 1] in " \t\n;&|("):
            return end if (end := code.find("\n", at)) >= 0 else len(code)
    return at + 1


def _delimiter(opening: re.Match[str]) -> str:
    return opening[2] or opening[3] or opening[4] or opening[5]


def _document_text(
    code: str, at: int, opening: re.Match[str], placeholder: re.Pattern[str], name_of: Namer
) -> tuple[str, int]:
    word = _delimiter(opening)
    tabs = "\t*" if opening[1] else ""
    closing = re.compile(rf"^{tabs}{re.escape(word)}$\n?", re.MULTILINE).search(code, at)
    stop, end = closing.span() if closing else (len(code), len(code))
    text = code[at:stop]
    if re.fullmatch(r"\w+", word):
        if not opening[5]:
            # Its delimiter lost its quotes so that the reference works; the rest stays literal.
            text = re.sub(r"[$`\\]", r"\\\g<0>", text)
        text = placeholder.sub(lambda m: f"${{{name}}}" if (name := name_of(m)) else m[0], text)
    return text + code[stop:end], end
