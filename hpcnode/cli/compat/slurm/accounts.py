"""sacctmgr and sshare print nothing: hpcnode keeps no tree of accounts, and takes any project."""

from hpcnode.cli.compat.slurm.options import Options
from hpcnode.model.errors import Refused

OPTIONS = Options("")
_CHANGES = ("add", "create", "delete", "remove", "modify", "update", "load", "archive")


def run(words: list[str]) -> None:
    verb = next((word.lower() for word in words if not word.startswith("-")), "")
    if verb in _CHANGES:
        raise Refused(
            "hpcnode has no accounts to change.", "Job templates set limits; see `jobtemplate`."
        )
