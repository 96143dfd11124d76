"""Who held which virtual account."""

from datetime import UTC, datetime

from hpcnode.head.runtime.registry import handles
from hpcnode.head.runtime.service import Head
from hpcnode.head.state.callers import Access, Caller
from hpcnode.protocol.accounts import ListTenancies, Tenancy


@handles(ListTenancies, Access.ADMIN)
async def list_tenancies(head: Head, caller: Caller, request: ListTenancies) -> list[Tenancy]:
    await head.engine.settled()
    rows = await head.database.read(
        "SELECT node, account, owner, job, began, ended FROM tenancies"
        " WHERE ?1 IN ('', account) AND ?2 IN ('', node)"
        " AND (?3 IS NULL OR (began<?3+1 AND (ended IS NULL OR ended>=?3)))"
        " ORDER BY rowid DESC LIMIT ?4",
        request.account,
        request.node,
        request.at.timestamp() if request.at else None,
        min(max(request.limit, 1), 100_000),
    )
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
