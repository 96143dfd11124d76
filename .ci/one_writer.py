"""A mypy plugin: outside the head's core, the head's state is read-only.

There, nothing in `hpcnode.head.state` may be assigned to, its containers have no methods that
change them, and its methods that give nothing back, and so can only change it, may not be called.
"""

from collections.abc import Callable
from pathlib import PurePath

from mypy.plugin import AttributeContext, MethodContext, Plugin
from mypy.types import Instance, NoneType, Type, UnionType, get_proper_type

STATE = "hpcnode.head.state."
# The scheduler's types are kept in the state too.
HELD_IN_STATE = ("hpcnode.scheduler.types.", "hpcnode.scheduler.queue.")
# What the store hands over is not the state yet.
LOADED = "hpcnode.head.state.records.Stored."
CHANGE_AND_GIVE = ("new_lease_id", "share_origin", "take_due")
WRITERS = ("state", "core", "forwarding", "apply.py")
READ_ONLY = {
    "builtins.dict": "typing.Mapping",
    "collections.OrderedDict": "typing.Mapping",
    "builtins.list": "typing.Sequence",
    "collections.deque": "typing.Sequence",
    "builtins.set": "typing.AbstractSet",
}
ADVICE = "Only the core changes the head's state: apply an event"


def may_write(path: str, name: str) -> bool:
    """Outside the head, the scheduler's types are the user's own."""
    parts = PurePath(path).parts
    if name.startswith(LOADED):
        return True
    if "head" not in parts[:-1]:
        return not name.startswith(STATE)
    last = len(parts) - parts[::-1].index("head")
    return parts[last] in WRITERS


def read_only(context: AttributeContext, kind: Type) -> Type:
    proper = get_proper_type(kind)
    if isinstance(proper, UnionType):
        return UnionType([read_only(context, item) for item in proper.items])
    if isinstance(proper, Instance) and proper.type.fullname in READ_ONLY:
        arguments = [read_only(context, argument) for argument in proper.args]
        return context.api.named_generic_type(READ_ONLY[proper.type.fullname], arguments)
    return kind


class OneWriter(Plugin):
    def get_attribute_hook(self, name: str) -> Callable[[AttributeContext], Type] | None:
        def check(context: AttributeContext) -> Type:
            if may_write(context.api.path, name):
                return context.default_attr_type
            if context.is_lvalue:
                context.api.fail(ADVICE, context.context)
                return context.default_attr_type
            return read_only(context, context.default_attr_type)

        return check if name.startswith((STATE, *HELD_IN_STATE)) else None

    def get_method_hook(self, name: str) -> Callable[[MethodContext], Type] | None:
        def check(context: MethodContext) -> Type:
            gives_nothing = isinstance(get_proper_type(context.default_return_type), NoneType)
            changes = gives_nothing or name.endswith(CHANGE_AND_GIVE)
            if changes and not may_write(context.api.path, name):
                context.api.fail(ADVICE, context.context)
            return context.default_return_type

        return check if name.startswith((STATE, *HELD_IN_STATE)) else None


def plugin(version: str) -> type[Plugin]:
    return OneWriter
