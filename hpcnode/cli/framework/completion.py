"""Shell completion. The scripts ask `hpcnode __complete`, so they never go out of date."""

from contextlib import suppress

from hpcnode.cli.framework import catalog
from hpcnode.cli.framework.command import Args, Command, Option
from hpcnode.cli.framework.parsing import spellings
from hpcnode.model import kinds
from hpcnode.model.errors import HpcnodeError

# With no candidate, each falls back on file names.
_SCRIPTS = {
    "bash": """\
_hpcnode() {
    mapfile -t COMPREPLY < <("$1" __complete "${COMP_WORDS[@]:1:COMP_CWORD}" 2>/dev/null)
}
complete -o default -F _hpcnode hpcnode""",
    "zsh": """\
#compdef hpcnode
_hpcnode() {
    local -a found
    found=(${(f)"$(${words[1]} __complete "${(@)words[2,CURRENT]}" 2>/dev/null)"})
    if (( $#found )); then compadd -a found; else _files; fi
}
if [[ $funcstack[1] == _hpcnode ]]; then _hpcnode "$@"; else compdef _hpcnode hpcnode; fi""",
}


def candidates(words: list[str]) -> list[str]:
    """What the last of `words`, which may be empty, could become."""
    *before, start = words or [""]
    # bash splits --option=value at the equals sign.
    before, start = [word for word in before if word != "="], start.removeprefix("=")
    return [word for word in _all_candidates(before, start) if word.startswith(start)]


def _all_candidates(before: list[str], start: str) -> list[str]:
    scheduler = None
    if "--scheduler" in before[:-1]:
        at = before.index("--scheduler")
        scheduler, before = before[at + 1], before[:at] + before[at + 2 :]
    before = [word for word in before if word != "--json"]
    if not before:
        return [*catalog.FIRST_WORDS, "--help", "--version"]
    if before[0] not in catalog.FIRST_WORDS:
        return []
    command = catalog.find(before[0], "".join(before[1:2]))
    if command is None:
        return [] if before[1:] else [c.name.split()[-1] for c in catalog.commands_of(before[0])]
    known = spellings(command)
    slots = command.operands.split() or [""]
    awaited, operands = None, 0
    for word in before[len(command.name.split()) :]:
        if awaited:
            awaited = None
        elif word in known:
            awaited = None if known[word].kind is kinds.FLAG else known[word]
        elif word == "--" or "COMMAND" in slots[min(operands, len(slots) - 1)]:
            return []
        elif not word.startswith("-"):
            operands += 1
    if awaited:
        return _choices(awaited)
    if start.startswith("-"):
        return [name for name, option in known.items() if name[1] == "-" and option.group]
    slot = slots[min(operands, len(slots) - 1)].strip("[]")
    if "|" in slot:
        return slot.split("|")
    return _from_head(command, slot, scheduler)


def _choices(option: Option) -> list[str]:
    metavar = option.kind.metavar
    return metavar.split("|") if "|" in metavar and not metavar.isupper() else []


def _from_head(command: Command, slot: str, scheduler: str | None) -> list[str]:
    """Ids and names from a head on this machine, where asking is quick and needs no password."""
    from hpcnode.client.connection import Connection
    from hpcnode.client.locating import is_local
    from hpcnode.protocol import requests

    with suppress(HpcnodeError), Connection(scheduler) as head:
        if is_local(head.address) and slot.startswith("JOB"):
            return [str(job.id) for job in head.call(requests.ListJobs(limit=50), patience=0)]
        if is_local(head.address) and command.name.startswith("node ") and slot:
            return [node.name for node in head.call(requests.ListNodes(), patience=0)]
    return []


def print_script(args: Args) -> None:
    print(_SCRIPTS[kinds.choice(_SCRIPTS).read(args.operands[0])])


COMMANDS = [
    Command(
        "completion",
        "Print the completion script for a shell.",
        print_script,
        operands="bash|zsh",
        details="Load it from ~/.bashrc or ~/.zshrc with: source <(hpcnode completion bash)",
        json=False,
        scheduler=False,
        example="hpcnode completion bash",
    )
]
