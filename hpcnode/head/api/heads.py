"""The question with which a peer finds the active one of several heads."""

from hpcnode.head.runtime import known_heads
from hpcnode.head.runtime.registry import handles
from hpcnode.head.runtime.service import Head
from hpcnode.head.state.callers import Access, Caller, Role
from hpcnode.protocol.heads import FindHeads, Heads


@handles(FindHeads, Access.ANYONE)
async def find_heads(head: Head, caller: Caller, request: FindHeads) -> Heads:
    heads = known_heads.current(head)
    if caller.role is Role.NODE:
        known_heads.hear_term(head, request.term)
    return Heads(heads.term) if caller.role is Role.ANONYMOUS else heads
