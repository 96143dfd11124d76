"""Usage: scontrol show config | hostnames [LIST] | job [ID] | node [LIST] | partition [NAME]
scontrol show hostlist LIST | hostlistsorted LIST | reservation [NAME]
scontrol requeue | requeuehold | hold | uhold | release ID[_INDICES]...
scontrol hold | uhold | release JobName=NAME
scontrol update JobId=ID[_INDICES],... [TimeLimit=[+|-]TIME] [Priority=0]
scontrol update JobId=ID [JobName=NAME] [Comment=TEXT] [Account=NAME] [Dependency=LIST] [Nice=N]
    [StartTime=TIME] [ExcNodeList=LIST] [ReservationName=NAME] [ArrayTaskThrottle=N]
scontrol update NodeName=LIST State=DRAIN|RESUME [Reason=TEXT]
scontrol write batch_script ID [FILE|-]
scontrol create ReservationName=NAME Duration=TIME Nodes=LIST|ALL [StartTime=TIME] [Users=NAMES]...
scontrol delete ReservationName=NAME
scontrol ping | version"""

import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path

from hpcnode.cli.compat.slurm import (
    RELEASE,
    InformationWanted,
    changes,
    complain,
    sinfo,
    squeue,
    values,
)
from hpcnode.cli.compat.slurm.accounts import account_of
from hpcnode.cli.compat.slurm.filters import select
from hpcnode.cli.compat.slurm.head import HeadConnection
from hpcnode.cli.compat.slurm.hostlist import format_hosts, natural_key
from hpcnode.cli.compat.slurm.options import Given, Options
from hpcnode.cli.compat.slurm.reports import reservations
from hpcnode.cli.compat.slurm.rows import CODES, Row
from hpcnode.cli.compat.slurm.step_rows import BatchStep
from hpcnode.cli.compat.slurm.variables import read_variables
from hpcnode.model.errors import BadInput, NotFound, Refused
from hpcnode.model.text import portable, printable, quoted
from hpcnode.protocol import requests
from hpcnode.protocol.admin.reservations import RemoveReservation

OPTIONS = Options("o,oneliner a,all d,details M,clusters=")

Record = dict[str, object]

_UNSUPPORTED = "SLURM_BITSTR_LEN"
_SHORT_KEYS = {"job": "jobid", "node": "nodename", "time": "timelimit"}
_NODE_ACTIONS = {"drain": "pause", "resume": "resume", "undrain": "resume"}


def run(words: list[str]) -> int:
    typed, operands = OPTIONS.parse(words, anywhere=True)
    from_env = read_variables(
        "scontrol", OPTIONS, "SLURM_CLUSTERS:clusters", unsupported=_UNSUPPORTED
    )
    given = from_env.overlaid_with(typed)
    verb, rest = operands[0].lower() if operands else "", operands[1:]
    if verb == "version":
        raise InformationWanted(verb)
    with HeadConnection() as head:
        head.check_cluster(given)
        if verb in ("sh", "sho", "show") and rest:
            entity, has_name, name = rest[0].partition("=")
            names = [name] if has_name else rest[1:]
            _show(head, entity.lower(), ",".join(names) if names else None, "oneliner" in given)
        elif verb in changes.VERBS and rest:
            return max(_change(head, verb, named) for named in _named_jobs(head, verb, rest))
        elif verb == "update":
            _update(head, rest)
        elif verb == "write" and rest[:1] == ["batch_script"] and len(rest) in (2, 3):
            _write_script(head, values.JobId.parse(rest[1]).job, rest[2:])
        elif verb == "create" and any(word.lower().startswith("res") for word in rest):
            reservations.create(head, rest)
        elif verb == "delete" and (found := re.fullmatch(r"(?i)res[a-z]*[= ](.+)", " ".join(rest))):
            head.call(RemoveReservation(portable(found[1])))
        elif verb == "ping":
            print(f"Slurmctld(primary) at {head.cluster.name} is UP")
        else:
            raise _unsupported(" ".join(operands))
    return 0


def _named_jobs(head: HeadConnection, verb: str, words: list[str]) -> list[values.JobId]:
    found = re.fullmatch(r"(?i)(?:job)?name=(.*)", words[0])
    if not found or len(words) > 1 or verb.startswith("requeue"):
        return values.parse_operands([re.sub(r"(?i)^job(id)?=", "", word) for word in words])
    rows = select(
        head, Given({"me": ""}), None, {"PENDING"}, names=[portable(found[1])], folded=True
    )
    if not (found[1] and (jobs := sorted({row.job.id for row in rows}))):
        raise NotFound(f"No job of yours called {quoted(found[1])} waits.", "`squeue` lists them.")
    return [values.JobId(job) for job in jobs]


def _write_script(head: HeadConnection, job: int, file: list[str]) -> None:
    from hpcnode.cli.compat.slurm.submit import prologue

    tasks = head.call(requests.ExportJob(job, with_tasks=True)).tasks
    if not (script := tasks and prologue.script_in(tasks[0].script or "")):
        raise Refused(f"Job {job} has no batch script.", f"See `hpcnode job view {job}`.")
    path, data = file[0] if file else f"slurm-{job}.sh", os.fsencode(script)
    if path == "-":
        sys.stdout.buffer.write(data)
        return
    try:
        Path(path).write_bytes(data)
    except OSError as error:
        raise BadInput(f"{quoted(path)}: {error.strerror}.", "Name another file, or -.") from None
    print(f"batch script for job {job} written to {printable(path)}")


def _change(head: HeadConnection, verb: str, named: values.JobId) -> int:
    """The exit status. One job that cannot be changed does not keep the others from it."""
    try:
        changes.act(head, verb, named)
    except Refused as error:
        is_unknown = isinstance(error, NotFound)
        complain("scontrol", f"Invalid job id specified. {error}" if is_unknown else error)
        return 1
    return 0


def _unsupported(what: str) -> BadInput:
    return BadInput(f"{quoted(what)} is not supported by hpcnode.", "--help lists what is.")


def _update(head: HeadConnection, pairs: list[str]) -> None:
    if len(pairs) > 1 and pairs[0].lower() in ("job", "jobid"):
        pairs = [f"jobid={pairs[1]}", *pairs[2:]]
    given = Given()
    for key, _, value in (pair.partition("=") for pair in pairs):
        if key.lower() in ("timelimit+", "timelimit-"):
            key, value = key[:-1], key[-1] + value
        given.put(_SHORT_KEYS.get(key.lower(), key.lower()), value, key)
    if "jobid" in given:
        for named in values.parse_operands([given.pop("jobid")]):
            changes.update(head, named, given)
    elif "nodename" in given and given.keys() <= {"nodename", "state", "reason"}:
        _update_nodes(head, given)
    else:
        raise _unsupported(" ".join(("update", *pairs)))


def _update_nodes(head: HeadConnection, given: Given) -> None:
    action = _NODE_ACTIONS.get(given.get("state", "").lower())
    names = given.read("nodename", values.parse_hosts)
    if not (action and names):
        raise BadInput(
            "A node can only be drained or resumed.",
            "Write it like NodeName=n[1-2] State=DRAIN Reason=disk, or State=RESUME.",
        )
    reason = portable(given.get("reason", ""))
    head.call(requests.ChangeNodes(list(map(portable, names)), action, reason))


def _show(head: HeadConnection, entity: str, name: str | None, is_one_line: bool) -> None:
    if entity in ("hostname", "hostnames"):
        if (hosts := os.environ.get("SLURM_JOB_NODELIST") if name is None else name) is None:
            raise BadInput("The host list is empty.", "Give one, or call this inside a job.")
        for host in values.parse_hosts(hosts):
            print(printable(host))
    elif entity in ("hostlist", "hostlistsorted"):
        if not (names := values.parse_hosts(name or "")):
            raise BadInput("The host list is empty.", "Write it like n1,n2,n3.")
        if names[0].startswith("/"):
            raise BadInput("A file of hosts is not read.", 'Write "$(cat FILE)".')
        ordered = names if entity == "hostlist" else sorted(names, key=natural_key)
        print(printable(format_hosts(ordered)))
    elif entity in ("config", "conf"):
        settings = {
            "ClusterName": head.cluster.name,
            "MaxArraySize": values.ARRAY_SIZE,
            "MinJobAge": f"{squeue.SHOWN_AFTER_END} sec",
            "SLURM_VERSION": RELEASE,
        }
        print("\n".join(printable(f"{key:24}= {value}") for key, value in settings.items()))
    else:
        kinds = {"job": _jobs, "jobid": _jobs, "node": _nodes, "partition": _partitions}
        kinds |= dict.fromkeys(("re", "reservation"), reservations.records)  # `res` less its s
        if entity.removesuffix("s") not in kinds:
            raise _unsupported(f"show {entity}")
        if name is not None and not name.strip(", "):
            raise BadInput(f"The {entity} to show is empty.", "Name one, or leave it out for all.")
        for record in kinds[entity.removesuffix("s")](head, name or ""):
            pairs = [printable(f"{key}={value}") for key, value in record.items()]
            print(" ".join(pairs) if is_one_line else "\n   ".join(pairs) + "\n")


def _jobs(head: HeadConnection, name: str) -> Iterator[Record]:
    ids = values.parse_ids(name)
    rows = list(select(head, Given(), ids or None, set(CODES) if ids else {"PENDING", "RUNNING"}))
    if ids and not rows:
        raise NotFound(f"Invalid job id specified: {quoted(name)}.")
    return map(_job, rows)


def _job(row: Row) -> Record:
    shown = {field.name: field.value(row) for field in squeue.FIELDS}
    record: Record = {"JobId": row.number}
    if row.index is not None:
        record |= {"ArrayJobId": row.job.id, "ArrayTaskId": row.index}
    if row.array and row.array.max_parallel:
        record["ArrayTaskThrottle"] = row.array.max_parallel
    limit = values.format_time(row.time_limit, padded=True) if row.time_limit else "UNLIMITED"
    record |= {
        "JobName": row.job.name,
        "UserId": f"{row.job.owner}({uid})"
        if (uid := account_of(row.job.owner).uid)
        else row.job.owner,
        "Priority": shown["PriorityLong"],
        "Account": shown["Account"],
        "QOS": shown["QOS"],
        "JobState": row.state,
        "Reason": row.reason,
        "Dependency": shown["Dependency"],
        "Restarts": row.restarts,
        "ExitCode": "{}:{}".format(*(BatchStep(row) if row.started_at else row).exit_code),
        "RunTime": values.format_time(row.elapsed, padded=True),
        "TimeLimit": limit,
        "SubmitTime": values.format_moment(row.job.submitted_at, "Unknown"),
        "StartTime": values.format_moment(row.started_at, "Unknown"),
        "EndTime": values.format_moment(row.ends_at, "Unknown"),
        **{key: shown[key] for key in ("Partition", "NodeList", "BatchHost")},
        "ReqNodeList": row.terms.get("nodelist") or "(null)",
        "ExcNodeList": shown["ExcNodes"] or "(null)",
        **{key: shown[key] for key in ("NumNodes", "NumCPUs", "NumTasks")},
        "CPUs/Task": shown["cpus-per-task"],
        "TRES": row.resources(),
        **({"TresPerNode": shown["Gres"]} if row.own.gpus else {}),
        "MinMemoryNode": shown["MinMemory"],
        "Features": shown["Feature"],
        "Reservation": shown["Reservation"],
        **{key: shown[key] for key in ("Licenses", "Command", "WorkDir", "Comment")},
    }
    if row.path("output"):
        record |= {"BatchFlag": 1, "Requeue": row.terms.get("requeue")}
        record |= {key: shown[key] for key in ("StdErr", "StdIn", "StdOut")}
    return record


def _nodes(head: HeadConnection, names: str) -> Iterator[Record]:
    reserved = reservations.node_states(head)
    for node in head.call(requests.ListNodes(values.parse_hosts(names))):
        yield {
            "NodeName": node.name,
            "Arch": node.arch,
            "CPUAlloc": node.cores_used,
            "CPUTot": node.cores,
            "CPULoad": f"{node.cores_busy:.2f}",
            "AvailableFeatures": sinfo.features(node),
            "Gres": sinfo.gres(node),
            "GresUsed": sinfo.gres_used(node),
            "NodeAddr": node.address,
            "RealMemory": node.memory_bytes >> 20,
            "AllocMem": node.memory_used_bytes >> 20,
            "FreeMem": sinfo.free_memory(node),
            "Sockets": node.sockets,
            "State": sinfo.state_of(node, reserved).upper(),
            "Partitions": ",".join(node.groups),
            "CfgTRES": _amounts(node.cores, node.memory_bytes, node.gpus),
            "AllocTRES": _amounts(node.cores_used, node.memory_used_bytes, node.gpus_used),
            **({"Reason": node.message} if node.message else {}),
        }


def _amounts(cores: int, memory: int, gpus: int) -> str:
    parts = {f"cpu={cores}": cores, f"mem={memory >> 20}M": memory, f"gres/gpu={gpus}": gpus}
    return ",".join(text for text, amount in parts.items() if amount)


def _partitions(head: HeadConnection, name: str) -> Iterator[Record]:
    found = sinfo.partitions(head)
    if name and name not in found:
        raise NotFound(f"Partition {quoted(name)} not found.", "`sinfo` lists them.")
    for partition in [name] if name else found:
        nodes, limit = found[partition].nodes, found[partition].time_limit
        yield {
            "PartitionName": partition,
            "Default": "YES" if partition == values.ALL_NODES else "NO",
            "MaxNodes": "UNLIMITED",
            "MaxTime": values.format_time(limit, padded=True) if limit else "UNLIMITED",
            "Nodes": sinfo.node_list(nodes),
            "State": "UP",
            "TotalCPUs": sum(node.cores for node in nodes),
            "TotalNodes": len(nodes),
        }
