"""The ssh gate: PAM lines that let a user into a node only while they have a job there."""

import grp
import os
import pwd
from pathlib import Path

from hpcnode.cli.framework import output
from hpcnode.cli.framework.command import FILE, FOLDER, Args, Command, Option
from hpcnode.compute.hardware.machine import boot_id
from hpcnode.compute.upkeep.ledger import ADMIN_GROUP, StayLedger, StayStage
from hpcnode.formats.config import read_compute_config
from hpcnode.installation import own_command
from hpcnode.model import kinds
from hpcnode.model.errors import BadInput, NotPermitted, Refused
from hpcnode.model.settings.places import default_state_dir
from hpcnode.model.text import quoted


def print_lines(args: Args) -> None:
    config = read_compute_config(args["config"])
    if not config.ssh_gate:
        raise Refused(
            "This node's file lacks `ssh_gate = true`, so the gate would not hear of jobs.",
            "Add that, and reload the node. Name another file with --config.",
        )
    state_dir = os.path.abspath(args["state-dir"] or config.state_dir or _default_state_dir())
    known = StayLedger(Path(state_dir)).read(ADMIN_GROUP)
    groups = list(dict.fromkeys(filter(None, [known, *(args["allow"] or ())])))
    # PAM itself lets these in, so they need nothing of ours to work.
    tests = ["uid eq 0", *(f"user ingroup {_word(group)}" for group in groups)]
    lines = [
        f"account [success={len(tests) - place} default=ignore] pam_succeed_if.so quiet {test}"
        for place, test in enumerate(tests)
    ]
    check = [*own_command(), "gate", "check", "--state-dir", state_dir]
    lines.append(f"account required pam_exec.so quiet stdout {' '.join(map(_word, check))}")
    # A jump that lands past the last line would fail.
    lines.append("account optional pam_permit.so")
    if args.json:
        output.print_json(lines)
    else:
        print("\n".join(lines))


def _default_state_dir() -> str:
    return str(default_state_dir("compute"))


def _word(text: str) -> str:
    """One argument in a PAM file."""
    if not text.isprintable() or any(char in text for char in "#[]\\"):
        raise BadInput(f"{quoted(text)} cannot stand in a PAM file.", "Choose a plainer name.")
    return f"[{text}]" if " " in text else text


def check(args: Args) -> None:
    """It reads only the node's own files, so it needs neither the head nor the daemon."""
    user = args.operands[0] if args.operands else os.environ.get("PAM_USER")
    if not user:
        raise BadInput("No user is named.", "Name one. Under pam_exec, PAM_USER does that.")
    ledger = StayLedger(Path(args["state-dir"] or _default_state_dir()))
    wanted = (user, StayStage.PRESENT, boot_id())
    jobs = [
        stay.occupant.job
        for stay in ledger.stays()
        if (stay.occupant.account, stay.stage, stay.boot_id) == wanted
    ]
    if not jobs and not _is_administrator(user, ledger.read(ADMIN_GROUP)):
        raise NotPermitted(
            f"{quoted(user)} has no job on this node, and so may not log in.",
            "Start one first, or use `hpcnode shell`.",
        )
    if args.json:
        output.print_json({"user": user, "jobs": sorted(jobs)})


def _is_administrator(user: str, group: str) -> bool:
    try:
        account = pwd.getpwnam(user)
        if account.pw_uid == 0:
            return True
        return grp.getgrnam(group).gr_gid in os.getgrouplist(user, account.pw_gid)
    except (KeyError, ValueError):
        return False


_STATE_DIR = Option("state-dir", "The node's state folder.", FOLDER)

COMMANDS = [
    Command(
        "gate lines",
        "Print the PAM lines that let users into this node only while they have a job here.",
        print_lines,
        options=[
            Option("allow", "Further Unix groups that are always let in.", kinds.NAMES),
            Option("config", "The node's configuration file.", FILE),
            _STATE_DIR,
        ],
        example="hpcnode gate lines --allow wheel",
        scheduler=False,
    ),
    Command(
        "gate check",
        "Succeed if the gate would let a user in. PAM runs this.",
        check,
        operands="[USER]",
        options=[_STATE_DIR],
        example="hpcnode gate check ann",
        scheduler=False,
    ),
]
