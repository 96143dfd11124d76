"""Whether a line of the `hpcnode` command is in the CCS spelling."""

from hpcnode.cli.compat.ccs.spelling import TOOLS, split_option

_ONLY_IN_CCS = {
    "job": ("clone",),
    "task": ("finish",),
    "node": ("online", "offline", "listcores"),
    "cluscfg": ("setenvs", "listparams"),
}


def is_ccs_line(argv: list[str]) -> bool:
    """Whether `hpcnode ARGV` has a CCS verb, or a CCS option before its command."""
    tool, *words = argv
    if words and words[0].lower() in _ONLY_IN_CCS.get(tool, ()):
        return True
    if tool not in TOOLS or not any(map(split_option, words)):
        return False
    from hpcnode.cli.compat.ccs.dispatch import has_ccs_option  # slow to import

    return has_ccs_option(tool, words)
