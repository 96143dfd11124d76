"""What a release has made public stays. `public_names.txt` lists it, a line for each holder.

After adding a name, renew the list with `python -m tests.cli.test_public_names`, which never
drops one.
"""

import inspect
from collections import defaultdict
from itertools import chain
from pathlib import Path

import hpcnode
from hpcnode.cli.framework import catalog
from hpcnode.cli.framework.parsing import spellings
from hpcnode.cli.json_objects import OBJECTS
from hpcnode.client.executors.job_per_call import JobPerCallExecutor
from hpcnode.client.executors.worker_pool import WorkerPoolExecutor
from hpcnode.formats import config as config_files
from hpcnode.head.federation.queues.profile import Profile
from hpcnode.model.settings.apps import App
from hpcnode.model.settings.config import ComputeConfig, ContainerConfig, DeclaredGpu, HeadConfig
from hpcnode.model.settings.failover import FailoverConfig
from hpcnode.model.settings.notify import NotifyConfig
from hpcnode.model.settings.params import Params
from hpcnode.model.settings.sharing import NodeOwner, Project, SharingLimit
from hpcnode.model.settings.sites import SiteTerms
from hpcnode.model.specs import JobSpec, TaskSpec
from hpcnode.model.states import Cause, NodeState, Priority, State
from hpcnode.model.terms import terms_of
from hpcnode.portal import openapi
from hpcnode.portal.route import PREFIX
from hpcnode.portal.routes import SOCKETS

LIST = Path(__file__).with_name("public_names.txt")
# docs/http.md says that these may change.
OVERVIEW = {
    *("ClusterOverview", "Amounts", "JobSummary", "NodeGlance"),
    *("ReservationSummary", "UserSummary"),
}


def public(thing):
    return {name for name in dir(thing) if not name.startswith("_")}


def python_names():
    yield "python hpcnode", hpcnode.__all__
    yield "python connect", inspect.signature(hpcnode.connect).parameters
    cluster = hpcnode.connect("/nowhere/head.sock")
    job = cluster.create_job()
    for example in (cluster, job, job.task(1)):
        kind = type(example)
        names = public(example)
        yield f"python {kind.__name__}", names
        for name in names:
            if inspect.isfunction(method := getattr(kind, name, None)):
                yield f"python {kind.__name__}.{name}", [*inspect.signature(method).parameters][1:]
    yield "python Executor", public(JobPerCallExecutor)
    yield "python Executor with workers", public(WorkerPoolExecutor)
    yield "python HpcnodeError", public(hpcnode.HpcnodeError("")) - public(Exception())
    yield "python JobEvent", hpcnode.JobEvent.__struct_fields__
    yield "python State", [*State.__members__, *(n for n in vars(State) if n[0] != "_")]


def command_names():
    for first in catalog.FIRST_WORDS:
        for command in catalog.commands_of(first):
            options = spellings(command)
            internal = {name for name, each in options.items() if not (each.group or each.term)}
            yield f"command {command.name}", options.keys() - internal
            if command.name == "ssh-config":
                yield "internal, but stored in users' SSH settings", internal


def configuration_names():
    yield "configuration head", [*terms_of(HeadConfig), *config_files._HEAD_TABLES]
    files = {"compute": ComputeConfig, "apps": App, "sites": SiteTerms, "profile": Profile}
    for name, holder in files.items():
        yield f"configuration {name}", holder.__struct_fields__
    tables = {
        "containers": ContainerConfig,
        "failover": FailoverConfig,
        "gpu": DeclaredGpu,
        "limit": SharingLimit,
        "notify": NotifyConfig,
        "owner": NodeOwner,
        "projects": Project,
    }
    for name, holder in tables.items():
        yield f"configuration {name}", terms_of(holder)


def http_names():
    """Generated clients take the names of their functions and classes from the document too."""
    document = openapi.document("cookie")
    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            parameters = [parameter["name"] for parameter in operation["parameters"]]
            yield f"http {method.upper()} {path}", [f"{operation['operationId']}()", *parameters]
    for name, schema in document["components"]["schemas"].items():
        if name not in OVERVIEW:
            yield f"http object {name}", schema.get("properties") or schema.get("enum", ())
    yield "http sockets", [PREFIX + path for path in SOCKETS]


def names_now():
    found = dict(chain(python_names(), command_names(), configuration_names(), http_names()))
    found |= {"job terms": terms_of(JobSpec), "task terms": terms_of(TaskSpec)}
    found["parameters"] = [n for t in terms_of(Params).values() for n in (t.name, *t.ccs)]
    found |= {f"json {name}": keys for name, (_, keys) in OBJECTS.items()}
    found |= {f"values {kind.__name__}": [*kind] for kind in (State, NodeState, Priority, Cause)}
    return {(holder, str(name)) for holder, names in found.items() for name in names}


def names_listed():
    lines = (line.partition(": ") for line in LIST.read_text().splitlines())
    return {(holder, name) for holder, _, names in lines for name in names.split()}


def test_no_public_name_has_gone():
    assert sorted(names_listed() - names_now()) == []


def test_no_name_has_become_public_unnoticed():
    assert sorted(names_now() - names_listed()) == [], "run: python -m tests.cli.test_public_names"


def test_objects_that_commands_put_together_have_the_keys_in_the_reference(cli, folder):
    (folder / "job.toml").write_text('[[task]]\ncommand = "true"')
    (folder / "head.toml").touch()
    (folder / "trace").write_text("1 0 0 5 1 -1 -1 1 10 -1 1 1 1 1 1 1 -1 -1\n")
    job = cli.submit("--stage-out", "made", "touch made; echo hello")
    cli("job", "wait", job)
    draft = cli.json("job", "new")
    printed = {
        "viewed job": cli.json("job", "view", job).keys() - draft.keys(),
        "added tasks": cli.json("job", "add", draft["id"], "true").keys() - draft.keys(),
        "output": cli.json("job", "output", job)[0],
        "checked job": cli.json("job", "check", "job.toml"),
        "delivery": cli.json("job", "fetch", job),
        "token": cli.json("node", "token"),
        "checked file": cli.json("config", "check", "head.toml")[0],
        "notice": cli.json("notice", "clear"),
        "backup": cli.json("backup", "state.tar.gz"),
        "replay": cli.json("simulate", "trace", "--cores", "1"),
    }
    cli("job", "cancel", draft["id"])
    assert {name: set(keys) for name, keys in printed.items()} == {
        name: set(OBJECTS[name][1]) for name in printed
    }


if __name__ == "__main__":
    by_holder = defaultdict(list)
    for holder, name in sorted(names_listed() | names_now()):
        by_holder[holder].append(name)
    LIST.write_text("".join(f"{h}: {' '.join(names)}\n" for h, names in by_holder.items()))
