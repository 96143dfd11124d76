"""What either role tells an administrator about a reload of its configuration."""

from collections.abc import Iterable

from msgspec import Struct

from hpcnode.model.errors import HpcnodeError


def refusal_fault(error: HpcnodeError) -> str:
    return f"The configuration was not reloaded. The old settings stay in force. {error}"


def restart_fault(at_start: Struct, wanted: Struct, fixed: Iterable[str]) -> str:
    """Empty unless one of the `fixed` settings is to change."""
    names = [name for name in fixed if getattr(wanted, name) != getattr(at_start, name)]
    return f"The new value of {', '.join(names)} takes effect at the next start." if names else ""
