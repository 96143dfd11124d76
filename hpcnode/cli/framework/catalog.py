"""Which module holds each command, so that a command line imports only its own."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from hpcnode.cli.framework.command import Command

# Under each heading of the help: a first word, its module in `hpcnode.cli`, and its summary.
SECTIONS = {
    "Work": {
        "job": ("jobs.job", "Submit, watch and steer jobs."),
        "task": ("jobs.task", "View, cancel and requeue single tasks."),
        "run": ("inside.interactive", "Run a command on the cluster, attached to this terminal."),
        "shell": ("inside.interactive", "Open a shell on a node."),
        "notebook": ("inside.notebook", "Start JupyterLab in a job."),
        "forward": ("inside.forward", "Carry a TCP port of a running job to this machine."),
        "ssh-config": ("inside.ssh", "Make `ssh job-7` enter job 7."),
        "status": ("jobs.screens", "Watch the cluster live."),
        "manager": ("jobs.screens", "Browse and steer jobs and nodes on a full screen."),
        "portal": ("setup.portal", "Serve the cluster to browsers, or get a link that signs in."),
        "usage": ("jobs.usage", "Report the time that jobs have used."),
        "limits": ("jobs.limits", "Show each limit with its use."),
        "apikey": ("admin.apikey", "Make keys for the HTTP API."),
        "login": ("admin.login", "Use a cluster from another machine."),
    },
    "Administration": {
        "head": ("setup.roles", "Run the head, which keeps the queue."),
        "compute": ("setup.roles", "Run a compute node."),
        "node": ("admin.node", "List, approve, pause, reboot and remove nodes."),
        "gate": ("setup.gate", "Let users into a node by ssh only while they have a job there."),
        "gpu": ("admin.gpu", "List the GPUs, with their use and their jobs."),
        "reservation": ("admin.reservation", "Set nodes aside for a class or for maintenance."),
        "cluscfg": ("admin.cluscfg", "View the cluster; set its parameters and variables."),
        "jobtemplate": ("admin.jobtemplate", "Manage the defaults and limits of jobs."),
        "clusrun": ("admin.clusrun", "Run a command on every node at once."),
        "site": ("admin.site", "Link this cluster with others."),
        "account": ("admin.account", "Manage the accounts of users from other sites."),
        "user": ("admin.user", "Suspend and resume users."),
        "notice": ("admin.user", "Show a line to all users."),
        "audit": ("admin.audit", "List who did what, when and from where."),
        "token": ("admin.keys", "List and revoke tokens and logins."),
        "authority": ("admin.keys", "Replace the cluster's certificate authority."),
        "app": ("admin.app", "List the applications that jobs can name."),
        "config": ("setup.config", "Check and show configuration; write out samples."),
        "service": ("setup.service", "Install a role as a systemd service."),
        "standby": ("admin.standby", "Keep a second head ready, and switch to it."),
        "backup": ("setup.backup", "Copy the head's state to a file."),
        "restore": ("setup.backup", "Bring the head's state back from a file."),
    },
    "Tools": {
        "demo": ("setup.demo", "Start a small cluster here and run real work on it."),
        "doctor": ("setup.doctor", "Check what usually goes wrong."),
        "simulate": ("setup.simulate", "Replay a workload trace through the scheduling policy."),
        "shims": ("compat.shims", "Write the CCS or Slurm command names into a folder."),
        "completion": ("framework.completion", "Print the completion script for a shell."),
    },
}
FIRST_WORDS = {name: entry for section in SECTIONS.values() for name, entry in section.items()}

# Verbs that are not in the module of their first word.
VERB_MODULES = {
    **dict.fromkeys(("job submit", "job new", "job add", "job check"), "jobs.submit"),
    **dict.fromkeys(("job list", "job view", "job listtasks", "job why"), "jobs.job_views"),
    "job resubmit": "jobs.resubmit",
    "job results": "jobs.results",
    "job fetch": "jobs.fetch",
    "job stats": "admin.gpu",
    "config samples": "setup.samples",
    **dict.fromkeys(
        ("cluscfg setcreds", "cluscfg delcreds", "cluscfg revoke", "cluscfg token"), "admin.login"
    ),
}


def _declared_in(module: str) -> list["Command"]:
    return list(import_module(f"hpcnode.cli.{module}").COMMANDS)


def find(first: str, verb: str) -> "Command | None":
    """The command `first verb`, or else the command `first`, which has no verbs."""
    name = f"{first} {verb}"
    declared = _declared_in(VERB_MODULES.get(name, FIRST_WORDS[first][0]))
    by_name = {command.name: command for command in declared}
    return by_name.get(name) or by_name.get(first)


def commands_of(first: str) -> list["Command"]:
    """Every command that starts with the word `first`."""
    elsewhere = [module for name, module in VERB_MODULES.items() if name.split()[0] == first]
    return [
        command
        for module in dict.fromkeys([*elsewhere, FIRST_WORDS[first][0]])
        for command in _declared_in(module)
        if command.name.split()[0] == first
    ]
