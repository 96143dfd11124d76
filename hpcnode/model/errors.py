"""The one family of exceptions. Each names a cause and a remedy."""

from collections.abc import Iterable


class HpcnodeError(Exception):
    """Base of every error that hpcnode raises on purpose."""

    exit_status = 1

    def __init__(self, cause: str, remedy: str = "") -> None:
        super().__init__(cause, remedy)
        self.cause = cause
        self.remedy = remedy

    def __str__(self) -> str:
        return f"{self.cause} {self.remedy}".rstrip()


class BadInput(HpcnodeError):
    """A value, option or file is wrong in itself."""

    exit_status = 2


class Refused(HpcnodeError):
    """The request was understood and turned down."""


class NotFound(Refused):
    """No such job, task, node, template or site."""


class NotPermitted(Refused):
    """The caller may not do this."""


class LoginNeeded(NotPermitted):
    """The head does not know who the caller is."""


class Unreachable(HpcnodeError):
    """The head cannot be reached."""

    exit_status = 3


class NoActiveHead(Unreachable):
    """A standby's answer while it has nobody to pass a request to. A patient caller tries again."""


class TimedOut(HpcnodeError, TimeoutError):
    """A wait ended before the job did."""


# How each kind is named on the wire.
_CODES: dict[type[HpcnodeError], str] = {
    HpcnodeError: "error",
    BadInput: "bad_input",
    Refused: "refused",
    NotFound: "not_found",
    NotPermitted: "not_permitted",
    LoginNeeded: "login_needed",
    Unreachable: "unreachable",
    NoActiveHead: "no_active_head",
    TimedOut: "timed_out",
}


def code_of(error: HpcnodeError) -> str:
    return next(_CODES[kind] for kind in type(error).__mro__ if kind in _CODES)


def error_from(code: str, cause: str, remedy: str) -> HpcnodeError:
    """Rebuild an error that crossed the wire."""
    kind = next((kind for kind, known in _CODES.items() if known == code), HpcnodeError)
    return kind(cause, remedy)


def suggest(word: str, known: Iterable[str]) -> str:
    """A remedy for an unknown name: the nearest known one, or the first few."""
    import difflib

    by_folded = {name.casefold(): name for name in known}
    typed = word[:100].casefold()
    # Whoever names node3 does not mean node2.
    digits = [*filter(str.isdigit, typed)]
    alike = [name for name in by_folded if digits in ([], [*filter(str.isdigit, name)])]
    nearest = difflib.get_close_matches(typed, alike, n=1)
    if nearest:
        return f"Did you mean {by_folded[nearest[0]]}?"
    names = sorted(by_folded.values())
    if not names:
        return "There are none."
    return f"Choose from: {', '.join(names[:12])}{', ...' if len(names) > 12 else '.'}"
