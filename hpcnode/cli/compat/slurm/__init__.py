"""Slurm's commands, translated onto the client. Nothing outside this package knows of Slurm."""

import gc
import io
import os
import sys
from importlib import import_module
from types import ModuleType

from hpcnode.model.errors import BadInput, HpcnodeError, suggest
from hpcnode.model.text import printable, quoted
from hpcnode.version import VERSION

_SUBMITTING = ("sbatch", "srun", "salloc")
_MODULES = {
    **{n: f"submit.{n}" for n in (*_SUBMITTING, "sbcast")},
    **{n: n for n in ("squeue", "sacct", "sinfo", "scancel", "scontrol")},
    **{n: f"reports.{n}" for n in ("sacctmgr", "seff", "sprio", "sshare", "sstat")},
}
# Programs read the second word to choose their options.
RELEASE = "22.05.8"
_VERSION_LINE = f"slurm {RELEASE} (hpcnode {VERSION})"


class InformationWanted(Exception):
    """The option in `args` asks for the help or the version, in place of any work."""


def main(argv: list[str]) -> int:
    """Run a line that starts with a command's name. As in Slurm, every error exits with 1."""
    name, words = argv[0] if argv else "", argv[1:]
    if name not in _MODULES:
        raise BadInput(f"{quoted(name)} is not one of the Slurm commands.", suggest(name, _MODULES))
    if words[:1] in (["--version"], ["-V"]):
        print(_VERSION_LINE)
        return 0
    # Imports make many objects and no garbage, so looking for it would only slow the start.
    gc.disable()
    try:
        module = import_module(f"{__name__}.{_MODULES[name]}")
    finally:
        gc.freeze()
        gc.enable()
    if words[:1] in (["--help"], ["--usage"]):
        print(_help(module))
        return 0
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    if name in ("squeue", "sacct", "sinfo", "scontrol"):
        _check_time_format(name)
    try:
        return int(module.run(words) or 0)
    except InformationWanted as wanted:
        print(_VERSION_LINE if "version" in wanted.args else _help(module))
        return 0
    except HpcnodeError as error:
        complain(name, error)
        return _error_status(name)


def _help(module: ModuleType) -> str:
    return f"{module.__doc__}\n\n{module.OPTIONS.help()}".strip()


def _check_time_format(command: str) -> None:
    style = os.environ.get("SLURM_TIME_FORMAT", "")
    if style not in ("", "standard", "relative") and "%" not in style:
        said = f"SLURM_TIME_FORMAT={quoted(style)} is not standard, relative or a strftime format."
        complain(command, said, "warning")


def _error_status(command: str) -> int:
    wanted = os.environ.get("SLURM_EXIT_ERROR")
    if wanted is None or command not in _SUBMITTING:
        return 1
    if wanted not in map(str, range(1, 256)):
        complain(command, "SLURM_EXIT_ERROR is not a number from 1 to 255.", "warning")
        return 1
    return int(wanted)


def complain(command: str, error: object, level: str = "error") -> None:
    print(f"{command}: {level}: {printable(str(error))}", file=sys.stderr)
