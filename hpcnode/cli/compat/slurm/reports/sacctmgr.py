"""Usage: sacctmgr [OPTION...] show account | association | user | qos | cluster
    [NAME...] [user=NAMES] [account=NAMES] [format=FIELDS]

The accounts are the declared projects, and each limit is a QOS."""

from collections import defaultdict
from collections.abc import Iterator
from operator import itemgetter

from hpcnode.cli.compat.slurm import values
from hpcnode.cli.compat.slurm.head import HeadConnection
from hpcnode.cli.compat.slurm.options import Given, Options
from hpcnode.cli.compat.slurm.reports.columns import ColumnTable
from hpcnode.cli.compat.slurm.site_names import SiteNames
from hpcnode.model.errors import BadInput, NotFound, Refused
from hpcnode.model.text import quoted
from hpcnode.model.who import PROJECT
from hpcnode.protocol.admin.limit_views import LimitView, ListLimits, ListProjects

OPTIONS = Options("n,noheader p,parsable P,parsable2 s,associations i,immediate r,readonly Q,quiet")

Entry = dict[str, object]

_CHANGES = ("add", "create", "delete", "remove", "modify", "update", "load", "archive")
_LIMITS = "GrpJobs,GrpTRES,GrpSubmit,GrpTRESMins,MaxJobs,MaxTRESPU,MaxSubmit,MaxTRESMinsPU,MaxWall"
# By entity: the field that a bare name is matched with, and the default format.
_ENTITIES = {
    "accounts": ("Account", "Account,Share,Descr"),
    "associations": ("Account", f"Cluster,Account,User,Share,{_LIMITS},QOS"),
    "users": ("User", "User,Account,Share,QOS"),
    "qos": ("Name", f"Name,{_LIMITS}"),
    "clusters": ("Cluster", "Cluster,ControlHost"),
}
_SYNONYMS = {
    **dict.fromkeys(("MaxJobsPU", "MaxJobsPerUser"), "MaxJobs"),
    **dict.fromkeys(("MaxSubmitPU", "MaxSubmitJobs", "MaxSubmitJobsPerUser"), "MaxSubmit"),
    "MaxTRESPerUser": "MaxTRESPU",
    "Fairshare": "Share",
    "Description": "Descr",
}
# hpcnode has none of these, which Slurm too leaves blank where they are not set.
_UNSET = "Partition,DefaultAccount,DefaultQOS,MaxTRES,MaxNodes,GrpWall,Priority,Organization,Flags"
_NAMES = f"Account,User,Name,Cluster,ControlHost,Share,Descr,QOS,{_LIMITS},{_UNSET}".split(",")
_FIELDS = {
    name: (24 if "TRES" in name or name == "Descr" else 12, itemgetter(_SYNONYMS.get(name, name)))
    for name in (*_NAMES, *_SYNONYMS)
}


def run(words: list[str]) -> None:
    given, operands = OPTIONS.parse(words, anywhere=True)
    verb, word, *rest = [*map(str.lower, operands[:2]), "", ""][:2] + operands[2:]
    if verb in _CHANGES:
        raise Refused(
            "hpcnode's accounts are not changed by a command.",
            "Projects and limits are in the head's configuration.",
        )
    entity = next((name for name in _ENTITIES if word and name.startswith(word)), None)
    if verb not in ("show", "list") or not entity:
        raise _unsupported(" ".join(operands[:2]))
    filters = _read_conditions(rest, _ENTITIES[entity][0], given)
    if entity in ("accounts", "users") and "associations" in given:
        entity = "associations"
    table = ColumnTable[Entry](_FIELDS, given, _ENTITIES[entity][1])
    with HeadConnection() as head:
        cluster = head.cluster
        found: list[Entry] = [{"ControlHost": cluster.address}]
        if entity == "qos":
            limits = {limit.name: limit for limit in head.call(ListLimits())}
            found = [{"Name": name, **_amounts([limit])} for name, limit in limits.items()]
            found += [{"Name": name} for name in SiteNames.of(head).qos if name not in limits]
        elif entity == "accounts":
            found = list(_accounts(head))
        elif entity != "clusters":
            users = filters.names("User") if "User" in filters else [cluster.user]
            found = [entry for user in users for entry in _associations(head, user)]
    entries: list[Entry] = [defaultdict(str, entry, Cluster=cluster.name) for entry in found]
    for field in filters:
        entries = [entry for entry in entries if entry[field] in filters.names(field)]
    # Snakemake takes a blank line for the only account that may be used.
    table.print(entries, with_blank_rows=False)


def _unsupported(what: str) -> BadInput:
    return BadInput(f"{quoted(what)} is not supported by hpcnode.", "--help lists what is.")


def _read_conditions(words: list[str], own_field: str, given: Given) -> Given:
    """The filters, by field. The format and `withassoc` go into `given`."""
    fields = {"user": "User", "account": "Account", "cluster": "Cluster", "name": own_field}
    filters = Given()
    for word in words:
        key, has_value, value = word.partition("=")
        key = key.lower().removesuffix("s")
        if word.lower() == "withassoc":
            given["associations"] = ""
        elif key == "format" and has_value:
            given.put("format", value, "format")
        elif has_value and key not in fields:
            raise _unsupported(word)
        elif word.lower() != "where":
            field, names = (fields[key], value) if has_value else (own_field, word)
            filters[field] = f"{filters.get(field, '')},{names}"
    return filters


def _accounts(head: HeadConnection) -> Iterator[Entry]:
    for project in head.call(ListProjects()):
        if project.name:
            members = "everyone" if project.members is None else ",".join(project.members)
            yield {"Account": project.name, "Share": f"{project.share:g}", "Descr": members}


def _associations(head: HeadConnection, user: str) -> Iterator[Entry]:
    try:
        limits = head.call(ListLimits(user))
    except NotFound:  # Slurm lists nothing for a user that it does not know.
        return
    for project in head.call(ListProjects([user])):
        if user in project.open_to:
            binding = [limit for limit in limits if _binds(limit, project.name)]
            yield {
                "Account": project.name,
                "User": user,
                "Share": f"{project.share:g}",
                "QOS": ",".join(limit.name for limit in binding),
                **_amounts(binding),
            }


def _binds(limit: LimitView, project: str) -> bool:
    return any(name == PROJECT + project or not name.startswith(PROJECT) for name in limit.who)


def _amounts(limits: list[LimitView]) -> Entry:
    """The tightest of each. `Grp` is for all users together, and `Max` for each."""
    entry: Entry = {}
    for per, start, end in (("all", "Grp", ""), ("user", "Max", "PU")):
        least: dict[str, float] = {}
        for limit in limits:
            if limit.per == per:
                least |= {k: min(v, least.get(k, v)) for k, v in limit.limits.items()}
        held = (("cores", "cpu={:.0f}", 1), ("gpus", "gres/gpu={:.0f}", 1))
        sizes = (("memory", "mem={:.0f}M", 2**-20), ("nodes", "node={:.0f}", 1))
        hours = (("core_hours", "cpu={:.0f}", 60), ("gpu_hours", "gres/gpu={:.0f}", 60))
        for field, parts in (
            (f"{start}TRES{end}", (*held, *sizes)),
            (f"{start}TRESMins{end}", hours),
            (f"{start}Jobs", [("running_jobs", "{:.0f}", 1)]),
            (f"{start}Submit", [("queued_jobs", "{:.0f}", 1)]),
        ):
            entry[field] = ",".join(form.format(least[k] * n) for k, form, n in parts if k in least)
    if times := [limit.limits["runtime"] for limit in limits if "runtime" in limit.limits]:
        entry["MaxWall"] = values.format_time(min(times), padded=True)
    return entry
