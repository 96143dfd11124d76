"""The TOML file that describes a queuing system, and the running of its commands."""

import os
import pwd
import re
import subprocess
from collections.abc import Mapping
from typing import Annotated as A

import trio
from msgspec import Struct

from hpcnode.formats.files import label_of, read_text
from hpcnode.formats.toml_source import TomlSource
from hpcnode.model import kinds as k
from hpcnode.model import limits
from hpcnode.model.errors import BadInput, Refused, Unreachable, suggest
from hpcnode.model.systems import SYSTEM
from hpcnode.model.terms import Term
from hpcnode.model.text import printable, quoted

_COMMAND_SECONDS = 60.0
_MOST_OUTPUT = 64 * limits.MIB
_PLACEHOLDER = re.compile(r"\{(\w+)\}")
_WORDS = k.list_of("WORD", k.TEXT.read, r"\s+")

# For each command: the placeholders that it may use, and the groups that its pattern must have.
_COMMANDS = {
    "submit": (("tag", "folder", "cores", "memory_mib", "minutes", "exclusive"), ("id",)),
    "jobs": ((), ("id", "state", "tag")),
    "nodes": ((), ("name", "cores", "free")),
    "details": (("id",), ("state",)),
    "cancel": (("id",), ()),
}

# fmt: off


class Profile(Struct, frozen=True, kw_only=True):
    name: A[str, Term(k.NAME, "The queuing system's name, as `site list` shows it.")] = "queue"
    poll: A[float, Term(k.DURATION, "Time between two looks at its queue.")] = 5.0
    arch: A[str, Term(k.NAME, "Its nodes' architecture.", default="the head's")] = ""
    os: A[str, Term(SYSTEM, "Its nodes' operating system.", default="unknown")] = ""
    env: A[dict[str, str], Term(k.TABLE, "Variables for its commands.")] = {}
    submit: A[list[str], Term(_WORDS, "Queues {folder}/job.sh under the name {tag}.")] = []
    submit_pattern: A[str, Term(k.TEXT, "Finds the job's id in what that prints.")] = ""
    jobs: A[list[str], Term(_WORDS, "Lists every job that has not ended.")] = []
    jobs_pattern: A[str, Term(k.TEXT, "Reads one line of that.")] = ""
    waiting: A[list[str], Term(k.NAMES, "The states of a job that has not started.")] = []
    nodes: A[list[str], Term(_WORDS, "Lists the nodes.")] = []
    nodes_pattern: A[str, Term(k.TEXT, "Matches the line of a node that takes work.")] = ""
    details: A[list[str], Term(_WORDS, "Says how the job {id} ended.", default="none")] = []
    details_pattern: A[str, Term(k.TEXT, "Finds its state in that.")] = ""
    out_of_time: A[list[str], Term(k.NAMES, "The states that mean a time limit.")] = []
    out_of_memory: A[list[str], Term(k.NAMES, "The states that mean too little memory.")] = []
    cancel: A[list[str], Term(_WORDS, "Ends the job {id}.")] = []


# fmt: on


def read_profile(path: str) -> Profile:
    source = TomlSource(read_text(path, limits.MIB, "profile"), label_of(path))
    source.take_version()
    profile = Profile(**source.terms(Profile, source.values))
    for command, (known, groups) in _COMMANDS.items():
        words = getattr(profile, command)
        if not words and command != "details":
            raise source.error(
                (),
                f"It has no {command} command.",
                "See sites/slurm.toml from `hpcnode config samples`.",
            )
        for name in _PLACEHOLDER.findall(" ".join(words)):
            if name not in known:
                cause = f"{command} has no placeholder {quoted(name)}."
                raise source.error((command,), cause, suggest(name, known))
        if words and groups:
            key = f"{command}_pattern"
            with source.at(key):
                _check_pattern(key, getattr(profile, key), groups)
    if profile.poll < 0.05:
        raise source.error(("poll",), "poll is too short.", "Use at least 0.05s.")
    return profile


def _check_pattern(key: str, pattern: str, groups: tuple[str, ...]) -> None:
    try:
        named = re.compile(pattern).groupindex
    except (re.error, RecursionError, OverflowError) as error:
        raise BadInput(f"{key} is not a regular expression: {error}.") from None
    for group in groups:
        if group not in named:
            raise BadInput(f"{key} does not find {group}.", f"Give it a group (?P<{group}>...).")


def _fill(words: list[str], values: Mapping[str, object]) -> list[str]:
    return [
        _PLACEHOLDER.sub(lambda found: str(values[found[1]]), word)
        for word in words
        if all(values.get(name) is not None for name in _PLACEHOLDER.findall(word))
    ]


async def run(
    profile: Profile, command: str, account: pwd.struct_passwd | None, **values: object
) -> list[dict[str, str]]:
    """What the command's pattern finds in each line. It runs as `account`, or as the head."""
    argv = _fill(getattr(profile, command), values)
    env = {"PATH": os.environ.get("PATH", os.defpath), "LC_ALL": "C", **profile.env}
    pattern = re.compile(getattr(profile, f"{command}_pattern", "") or "(?!)")

    def work() -> list[dict[str, str]]:
        other = account if account and account.pw_uid != os.geteuid() else None
        try:
            done = subprocess.run(
                argv,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                env=env | ({"HOME": account.pw_dir, "USER": account.pw_name} if account else {}),
                cwd="/",
                timeout=_COMMAND_SECONDS,
                start_new_session=True,
                user=other and other.pw_uid,
                group=other and other.pw_gid,
                extra_groups=os.getgrouplist(other.pw_name, other.pw_gid) if other else None,
            )
        except OSError as error:
            raise Unreachable(f"{quoted(argv[0])} cannot be run: {error.strerror}.") from None
        except subprocess.TimeoutExpired:
            raise Unreachable(f"{quoted(argv[0])} gave no answer in a minute.") from None
        if done.returncode:
            said = " ".join(done.stderr[-600:].decode(errors="replace").split()).rstrip(".")
            raise Refused(f"{argv[0]} failed: {printable(said) or f'status {done.returncode}'}.")
        lines = done.stdout[:_MOST_OUTPUT].decode(errors="replace").splitlines()
        return [found.groupdict("") for line in lines if (found := pattern.search(line[:4096]))]

    return await trio.to_thread.run_sync(work, abandon_on_cancel=True)
