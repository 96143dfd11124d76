"""Starting an interactive job, and letting its owner's browser into a notebook."""

import re
import shlex
from functools import partial
from typing import Annotated

import msgspec
from msgspec import Meta, Struct
from starlette.responses import Response

from hpcnode.client.inside import jupyter
from hpcnode.model.errors import BadInput, Refused
from hpcnode.model.specs import USES_TUNNELS, TaskSpec
from hpcnode.portal.api import inputs, job_keys, submitting
from hpcnode.portal.head_access import UserConnection as Head
from hpcnode.portal.head_access import in_thread
from hpcnode.portal.inside import scripts
from hpcnode.portal.job_channels import await_server, running_attempt
from hpcnode.portal.notebook_ports import COOKIE
from hpcnode.portal.route import Id, Shown
from hpcnode.portal.state import Portal
from hpcnode.protocol import requests as r
from hpcnode.protocol.steps import FindAttempt

_NO_COMMAND = ":"
_KIND = Meta(description="The task's command is a desktop's program, or else what runs first.")


def start_interactive_job(
    head: Head, body: job_keys.NewJob, kind: Annotated[scripts.Kind, _KIND]
) -> submitting.AcceptedJob:
    for keys in tasks if isinstance(tasks := body.get("task"), list) else ():
        if isinstance(keys, dict) and not keys.get("command"):
            keys["command"] = _NO_COMMAND  # A job file's task must have one.
    job, uploads, secrets = submitting.new_job(body)
    task, *others = job.tasks or [TaskSpec()]
    if others or job.app or task.script or task.instances or job.site not in (None, "local"):
        raise BadInput(
            "An interactive job is one task on this cluster, with no script, sweep or application.",
            "Leave those out.",
        )
    command = "" if task.command in (None, _NO_COMMAND) else task.command or ""
    command = command if isinstance(command, str) else shlex.join(command)
    if kind == "desktop" and not command.strip():
        raise BadInput("A desktop needs a program to show.", "Give its command, such as xterm.")
    task.script, task.command = scripts.script_of(kind, command), None
    task.style, task.rerunnable = "literal", False
    if kind != "terminal":
        task.extended = {**(task.extended or {}), USES_TUNNELS: kind}
    job.name, job.site = job.name or kind, "local"
    job.extended = {**(job.extended or {}), scripts.KIND_TERM: kind}
    job.tasks, origin = inputs.staged(head, job, [task], uploads)
    return submitting.accepted(head.call(r.CreateJob(job, origin, True, secrets)))


class OpenedNotebook(Struct):
    """It is at this port of the portal's host, for whoever has the cookie that comes with this."""

    port: int
    path: str


async def open_notebook(
    head: Head, portal: Portal, job: Id
) -> Annotated[Response, Shown(OpenedNotebook)]:
    terms = await in_thread(partial(head.call, r.ExportJob(job, with_tasks=False)))
    if (terms.extended or {}).get(scripts.KIND_TERM) != "notebook":
        raise Refused(f"Job {job} is no notebook of the portal's.", "Start one under Interactive.")
    attempt = await in_thread(partial(running_attempt, head, FindAttempt(job, 1)))
    read = partial(await_server, head, attempt, jupyter.END, scripts.NOTEBOOK_SECRETS)
    if not (found := re.fullmatch(rb"([0-9a-f]{32}) ([0-9a-f]{32})\n", await in_thread(read))):
        raise Refused(f"Job {job} has lost its notebook's secrets.", "Start another.")
    path, token = f"/{found[1].decode()}/", found[2].decode()
    port = portal.notebook_ports.port_of(head.holder.user)
    cookie = port.admit(head, attempt, path, token)
    body = msgspec.json.encode(OpenedNotebook(port.number, f"{path}lab"))
    response = Response(body, media_type="application/json")
    is_secure = portal.url.startswith("https:")
    response.set_cookie(
        COOKIE, cookie, path=path, secure=is_secure, httponly=True, samesite="strict"
    )
    return response
