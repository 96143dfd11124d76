"""Usage: scontrol show config | hostnames [LIST] | job [ID] | node [LIST] | partition [NAME]
scontrol requeue | hold | release ID...
scontrol update JobId=ID [TimeLimit=TIME] [JobName=NAME] [Comment=TEXT] [Account=NAME]
scontrol ping"""

import os
from collections.abc import Iterator

from hpcnode.cli.slurm import RELEASE, sinfo, squeue, values
from hpcnode.cli.slurm.head import Head, outlive
from hpcnode.cli.slurm.options import Given, Options
from hpcnode.cli.slurm.rows import CODES, select
from hpcnode.client import submission
from hpcnode.model.errors import BadInput, NotFound
from hpcnode.model.specs import JobSpec
from hpcnode.model.text import portable, printable, quoted
from hpcnode.wire import requests

OPTIONS = Options("o,oneliner a,all d,details")

Record = dict[str, object]

# Keys of `show job`, and the letters of squeue that give their values.
_JOB_KEYS = """JobId:A JobName:j UserId:u Account:a QOS:q JobState:T Reason:r RunTime:M TimeLimit:l
    SubmitTime:V StartTime:S EndTime:e Partition:P NodeList:N BatchHost:B NumNodes:D NumCPUs:C
    MinMemoryNode:m WorkDir:Z Comment:k"""
_CHANGEABLE = {"jobname": "name", "name": "name", "comment": "comment", "account": "project"}


def run(words: list[str]) -> None:
    given, operands = OPTIONS.parse(words, anywhere=True)
    verb, rest = operands[0].lower() if operands else "", operands[1:]
    with Head() as head:
        if verb == "show" and rest:
            entity, _, name = rest[0].partition("=")
            _show(head, entity.lower(), name or ",".join(rest[1:]), "oneliner" in given)
        elif verb in ("requeue", "hold", "uhold", "release") and rest:
            for named in values.parse_ids(",".join(rest)):
                if verb == "requeue":
                    outlive(named.job)
                    submission.requeue(head, named.target)
                else:
                    head.call(requests.ModifyJob(_whole(named), JobSpec(hold=verb != "release")))
        elif verb == "update":
            _update(head, rest)
        elif verb == "ping":
            print(f"Slurmctld(primary) at {head.call(requests.ViewCluster()).name} is UP")
        else:
            raise _unsupported(" ".join(operands))


def _unsupported(what: str) -> BadInput:
    return BadInput(f"{quoted(what)} is not supported by hpcnode.", "--help lists what is.")


def _whole(named: values.JobId) -> int:
    if named.indices or named.step:
        raise BadInput("Only a whole job or array can be changed.", f"Name it as {named.job}.")
    return named.job


def _update(head: Head, pairs: list[str]) -> None:
    given = {key.lower(): value for key, _, value in (pair.partition("=") for pair in pairs)}
    if "jobid" not in given:
        raise _unsupported(" ".join(("update", *pairs)))
    job, changes = _whole(values.JobId.parse(given.pop("jobid"))), JobSpec()
    for key, value in given.items():
        if key in _CHANGEABLE:
            setattr(changes, _CHANGEABLE[key], portable(value))
        elif key == "timelimit" and not head.call(requests.ViewJob(job)).is_sweep:
            changes.runtime = values.parse_time(value)
        else:
            raise _unsupported(f"{key}={value}")
    head.call(requests.ModifyJob(job, changes))


def _show(head: Head, entity: str, name: str, is_one_line: bool) -> None:
    if entity in ("hostname", "hostnames"):
        if not (hosts := name or os.environ.get("SLURM_JOB_NODELIST")):
            raise BadInput("The host list is empty.", "Give one, or call this inside a job.")
        print("\n".join(map(printable, values.parse_hosts(hosts))))
    elif entity in ("config", "conf"):
        settings = {
            "ClusterName": head.call(requests.ViewCluster()).name,
            "MaxArraySize": values.ARRAY_SIZE,
            "MinJobAge": f"{squeue.SHOWN_AFTER_END} sec",
            "SLURM_VERSION": RELEASE,
        }
        print("\n".join(printable(f"{key:24}= {value}") for key, value in settings.items()))
    else:
        kinds = {"job": _jobs, "jobid": _jobs, "node": _nodes, "partition": _partitions}
        if entity.removesuffix("s") not in kinds:
            raise _unsupported(f"show {entity}")
        for record in kinds[entity.removesuffix("s")](head, name):
            pairs = [printable(f"{key}={value}") for key, value in record.items()]
            print(" ".join(pairs) if is_one_line else "\n   ".join(pairs) + "\n")


def _jobs(head: Head, name: str) -> Iterator[Record]:
    ids = values.parse_ids(name)
    rows = list(select(head, Given(), ids, set(CODES) if ids else {"PENDING", "RUNNING"}))
    if ids and not rows:
        raise NotFound(f"Invalid job id specified: {quoted(name)}.")
    value_of = {field.letter: field.value for field in squeue.FIELDS}
    for row in rows:
        record = {key[:-2]: value_of[key[-1]](row) for key in _JOB_KEYS.split()}
        record["ExitCode"] = "{}:{}".format(*row.exit_code)
        if row.index is not None:
            record |= {"ArrayJobId": row.job.id, "ArrayTaskId": row.index}
        yield record


def _nodes(head: Head, names: str) -> Iterator[Record]:
    for node in head.call(requests.ListNodes(values.parse_hosts(names))):
        yield {
            "NodeName": node.name,
            "Arch": node.arch,
            "CPUAlloc": node.cores_used,
            "CPUTot": node.cores,
            "AvailableFeatures": sinfo.features(node),
            "Gres": sinfo.gres(node),
            "NodeAddr": node.address,
            "RealMemory": node.memory_bytes >> 20,
            "AllocMem": node.memory_used_bytes >> 20,
            "State": sinfo.state_of(node).upper(),
            "Partitions": ",".join(node.groups),
        }


def _partitions(head: Head, name: str) -> Iterator[Record]:
    found = sinfo.partitions(head)
    if name and name not in found:
        raise NotFound(f"Partition {quoted(name)} not found.", "`sinfo` lists them.")
    for partition in [name] if name else found:
        nodes = found[partition]
        yield {
            "PartitionName": partition,
            "Default": "YES" if partition == values.ALL_NODES else "NO",
            "MaxNodes": "UNLIMITED",
            "MaxTime": "UNLIMITED",
            "Nodes": ",".join(node.name for node in nodes),
            "State": "UP",
            "TotalCPUs": sum(node.cores for node in nodes),
            "TotalNodes": len(nodes),
        }
