"""The filters that the commands which list or cancel jobs share."""

import pwd
from collections.abc import Iterator
from datetime import datetime

from hpcnode.cli.compat.slurm import values
from hpcnode.cli.compat.slurm.head import HeadConnection
from hpcnode.cli.compat.slurm.options import Given
from hpcnode.cli.compat.slurm.rows import UNENDED, Row, Terms, rows_of
from hpcnode.client import watching
from hpcnode.model.errors import BadInput
from hpcnode.model.text import quoted
from hpcnode.protocol import requests


def users_named(given: Given) -> list[str] | None:
    """The filter --user, whose entries are names or numeric ids."""
    users = given.selection("user")
    return users and [_name_of(user) for user in users]


def _name_of(user: str) -> str:
    try:
        return pwd.getpwuid(int(user)).pw_name if user.isdecimal() else user
    except (KeyError, OverflowError, ValueError):
        return user


def check_users(head: HeadConnection, given: Given) -> None:
    """A user of the cluster need not have an account on this machine."""
    for user in users_named(given) or ():
        try:
            pwd.getpwnam(user)
        except KeyError:
            if user != head.user and not watching.list_jobs(head, requests.ListJobs(owner=user), 1):
                raise BadInput(f"Invalid user name: {quoted(user)}.") from None


def check_nodes(head: HeadConnection, given: Given) -> None:
    if names := given.read("nodelist", values.parse_hosts):
        known = {node.name for node in head.call(requests.ListNodes())}
        if unknown := [name for name in names if name not in known]:
            raise BadInput(f"Invalid node name {quoted(unknown[0])}.", "`sinfo -N` lists them.")


def select(
    head: HeadConnection,
    given: Given,
    ids: list[values.JobId] | None,
    states: set[str],
    since: datetime | None = None,
    *,
    names: list[str] | None = None,
    folded: bool = False,
) -> Iterator[Row]:
    """The rows that pass the filters which squeue, sacct and scancel share.

    A filter that is `None` lets every job pass, and one that is empty lets none.
    """
    head.check_cluster(given)
    users = [head.user] if given.last_of("user", "me") == "me" else users_named(given)
    accounts, partitions = given.selection("account"), given.selection("partition")
    labels = {label: given.names(label) for label in ("qos", "wckey") if label in given}
    nodes = given.read("nodelist", values.parse_hosts)
    if not states or [] in (ids, users, names, accounts, partitions, nodes):
        return
    unended = UNENDED if states <= {"PENDING", "RUNNING"} else []
    by_job: dict[int, list[values.JobId]] = {}
    for named in ids or ():
        by_job.setdefault(named.job, []).append(named)
    query = requests.ListJobs(
        ids=list(by_job),
        states=unended,
        owner=users[0] if users and len(users) == 1 else None,
        name=names[0] if names and len(names) == 1 else None,
        since=since,
    )
    wanted_nodes = set(nodes or ())
    jobs = watching.list_jobs(head, query, None)
    head.note_listed([job.id for job in jobs])
    for job in jobs:
        terms = Terms(head, job.id)
        facts = [(job.owner, users), (job.name, names), (job.project, accounts)]
        facts += [(terms.get(label), allowed) for label, allowed in labels.items()]
        if any(allowed is not None and fact not in allowed for fact, allowed in facts):
            continue
        if partitions and not _is_in(terms, partitions):
            continue
        for row in rows_of(head, job, unended, by_job.get(job.id, ()), folded=folded):
            if (
                row.state in states
                and (not ids or any(named.covers(row.index) for named in by_job[job.id]))
                and (not nodes or not wanted_nodes.isdisjoint(row.nodes))
            ):
                yield row


def _is_in(job: Terms, partitions: list[str]) -> bool:
    return values.ALL_NODES in partitions or not {*partitions}.isdisjoint(job.partition.split(","))
