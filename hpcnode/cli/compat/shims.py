"""`hpcnode shims`: the command names of CCS or Slurm, as small scripts that call hpcnode."""

import os
import shlex
import shutil

from hpcnode.cli.compat.ccs.spelling import TOOLS
from hpcnode.cli.framework import output
from hpcnode.cli.framework.command import Args, Command
from hpcnode.installation import PACKAGE, own_command
from hpcnode.model import kinds
from hpcnode.model.errors import Refused
from hpcnode.model.text import quoted

_NAMES = {
    "ccs": [*TOOLS, *(f"{tool}.exe" for tool in TOOLS)],
    "slurm": [
        *("sbatch", "squeue", "scancel", "sacct", "sinfo"),
        *("scontrol", "srun", "salloc", "sacctmgr", "sshare", "seff", "sprio", "sstat", "sbcast"),
    ],
}
_MARK = b"# Written by `hpcnode shims`.\n"


def _saving_code() -> bytes:
    """The part of our command's script that keeps the caller's environment from the shell."""
    with open(os.path.join(PACKAGE, "start.sh"), "rb") as file:
        text = file.read()
    return text[text.index(b"# Save the environment") : text.index(b"# End of saving")]


def _is_replaceable(path: str) -> bool:
    if not os.path.lexists(path):
        return True
    if os.path.islink(path) or not os.path.isfile(path):
        return False
    with open(path, "rb") as file:
        return file.read(128).partition(b"\n")[2].startswith(_MARK)


def write_shims(args: Args) -> None:
    family = kinds.choice(_NAMES).read(args.operands[0])
    folder = os.path.abspath(args.operands[1])
    paths = {name: os.path.join(folder, name) for name in _NAMES[family]}
    for path in paths.values():
        if not _is_replaceable(path):
            raise Refused(
                f"{quoted(path, 200)} exists and is another program. Nothing was written.",
                "Choose a folder of its own, and put that on your PATH.",
            )
    os.makedirs(folder, exist_ok=True)
    start = b"#!/bin/sh\n" + _MARK + _saving_code()
    for name, path in paths.items():
        words = shlex.join([*own_command(), family, name.removesuffix(".exe")])
        draft = f"{path}.{os.getpid()}.new"
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o777), "wb") as file:
            file.write(start + os.fsencode(f'exec {words} "$@"\n'))
        os.replace(draft, path)
    if args.json:
        output.print_json(list(paths.values()))
        return
    names = [name for name in paths if not name.endswith(".exe")]
    output.say(f"Wrote {', '.join(names)} into {folder}.")
    if shutil.which(names[0]) != paths[names[0]]:
        output.say(f'To use them: export PATH={shlex.quote(folder)}:"$PATH"')


COMMANDS = [
    Command(
        "shims",
        "Write the command names of CCS or Slurm into a folder.",
        write_shims,
        operands="ccs|slurm DIR",
        scheduler=False,
        details="""The scripts call this installation by its full path, so write them again if it
        moves. No other program's file is replaced. The CCS name `node` hides Node.js on a PATH
        that has this folder first.""",
        example="hpcnode shims ccs ~/ccs-bin\nhpcnode shims slurm ~/slurm-bin",
    )
]
