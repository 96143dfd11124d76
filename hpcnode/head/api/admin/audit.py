"""The request that reads the audit trail."""

from hpcnode.head.runtime.registry import handles
from hpcnode.head.runtime.service import Head
from hpcnode.head.state.callers import Access, Caller
from hpcnode.head.store import audit
from hpcnode.protocol.admin.audit import AuditPage, ReadAudit


@handles(ReadAudit, Access.ADMIN)
async def read_audit(head: Head, caller: Caller, request: ReadAudit) -> AuditPage:
    await head.engine.settled()
    return await audit.page(head.database, request)
