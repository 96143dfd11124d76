"""Who held which virtual account."""

from datetime import UTC, datetime

from hpcnode.head.runtime.registry import handles
from hpcnode.head.runtime.service import Head
from hpcnode.head.state.callers import Access, Caller
from hpcnode.head.store import reads
from hpcnode.protocol.admin.accounts import ListTenancies, Tenancy


@handles(ListTenancies, Access.ADMIN)
async def list_tenancies(head: Head, caller: Caller, request: ListTenancies) -> list[Tenancy]:
    await head.engine.settled()
    rows = await reads.tenancies(head.database, request)
    return [
        Tenancy(
            node=node,
            account=account,
            owner=owner,
            job_id=job,
            began_at=datetime.fromtimestamp(began, UTC),
            ended_at=None if ended is None else datetime.fromtimestamp(ended, UTC),
        )
        for node, account, owner, job, began, ended in reversed(rows)
    ]
