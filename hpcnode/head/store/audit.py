"""Queries of the audit trail."""

from datetime import UTC, datetime

from hpcnode.head.state.commit import AuditKind
from hpcnode.head.store.interface import Database
from hpcnode.protocol.admin.audit import AuditEntry, AuditPage, ReadAudit

PAGE_ROWS = 1000


async def page(database: Database, query: ReadAudit) -> AuditPage:
    after = min(max(query.after, 0), 1 << 62)
    terms: list[str] = []
    values: list[object] = []
    if query.since:
        terms.append("+at>=?")  # The plus keeps this index out: the rows are wanted by id.
        values.append(query.since.timestamp())
        if not (after or query.newest_first):
            sql = "SELECT min(id) FROM audit INDEXED BY audit_by_time WHERE at>=?"
            [(first,)] = await database.read(sql, *values)
            if first is None:
                return AuditPage([], None)
            after = first - 1
    if query.user is not None:
        terms.append("user=?")
        values.append(query.user)
    limit = min(max(query.limit, 1), PAGE_ROWS)
    rest = "id>? ORDER BY id"
    if query.newest_first:
        rest, after = "id<? ORDER BY id DESC", after or 1 << 62
    rows = await database.read(
        "SELECT id, at, kind, user, source, action, target, detail FROM audit"
        f" WHERE {' AND '.join([*terms, rest])} LIMIT {limit}",
        *values,
        after,
    )
    entries = [
        AuditEntry(
            at=datetime.fromtimestamp(at, UTC),
            user=user,
            source=source,
            action=action,
            target=target,
            detail=detail,
            refused=kind == AuditKind.REFUSAL,
        )
        for _, at, kind, user, source, action, target, detail in rows
    ]
    return AuditPage(entries, rows[-1][0] if len(rows) == limit else None)
