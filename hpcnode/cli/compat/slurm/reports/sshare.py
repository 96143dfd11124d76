"""Usage: sshare [OPTION...]

The accounts are the declared projects. Use outside them has a blank account, and -U omits it.
RawUsage is in core seconds, which fade with `fair_share_half_life` if fair share is on."""

from collections.abc import Iterator
from typing import NamedTuple

from hpcnode.cli.compat.slurm.filters import users_named
from hpcnode.cli.compat.slurm.head import HeadConnection
from hpcnode.cli.compat.slurm.options import Options
from hpcnode.cli.compat.slurm.reports.columns import Columns, ColumnTable
from hpcnode.protocol.admin.limit_views import ListProjects, ProjectView

OPTIONS = Options(
    """A,accounts= a,all u,users= U,Users l,long M,clusters= o,format= n,noheader p,parsable
    P,parsable2 e,helpformat""",
    lists="accounts users format",
)


class AccountShare(NamedTuple):
    account: str
    user: str  # empty for the account as a whole
    weight: float
    part: float  # of all the weights
    usage: float
    usage_part: float

    @property
    def factor(self) -> float:
        """Slurm's classic formula: 1 for no use, and 0.5 for just one's share."""
        return float(2 ** (-self.usage_part / self.part)) if self.part else 0.0


def fair_shares(projects: list[ProjectView]) -> Iterator[AccountShare]:
    """A project's users divide its weight. Outside a project, each user weighs 1."""
    weights = sum(p.share if p.name else len(p.core_seconds) for p in projects) or 1
    total = sum(sum(project.core_seconds.values()) for project in projects) or 1
    for project in projects:
        used = project.core_seconds
        rows = [("", project.share, sum(used.values()))] if project.name else []
        for user in sorted(used):
            rows.append((user, project.share / len(used) if project.name else 1, used[user]))
        for user, weight, usage in rows:
            yield AccountShare(project.name, user, weight, weight / weights, usage, usage / total)


_FIELDS: Columns[AccountShare] = {
    "Account": (-20, lambda share: share.account),
    "User": (10, lambda share: share.user),
    "RawShares": (10, lambda share: f"{share.weight:g}"),
    "NormShares": (11, lambda share: f"{share.part:.6f}"),
    "RawUsage": (11, lambda share: round(share.usage)),
    **dict.fromkeys(("NormUsage", "EffectvUsage"), (13, lambda share: f"{share.usage_part:.6f}")),
    "FairShare": (10, lambda share: f"{share.factor:.6f}"),
}
_DEFAULT = "Account,User,RawShares,NormShares,RawUsage,EffectvUsage,FairShare"


def run(words: list[str]) -> None:
    given = OPTIONS.parse_alone(words)
    if "helpformat" in given:
        print("\n".join(sorted(_FIELDS)))
        return
    table = ColumnTable(_FIELDS, given, ",".join(_FIELDS) if "long" in given else _DEFAULT)
    if "users" in given:
        given["user"] = given["users"]
    with HeadConnection() as head:
        head.check_cluster(given)
        users = users_named(given) if "users" in given else [head.user]
        projects = head.call(ListProjects(users or []))
    accounts = given.selection("accounts")
    shares = [s for s in fair_shares(projects) if accounts is None or s.account in accounts]
    if "all" not in given:
        shares = [share for share in shares if share.user in ("", *(users or ()))]
    if "Users" in given:
        shares = [share for share in shares if share.user and share.account]
    # Snakemake takes a blank line for the only account that may be used.
    table.print(shares, with_blank_rows=False)
