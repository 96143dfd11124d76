"""Telling a command line that needs a shell from plain words."""

import re

_SYNTAX = re.compile(r"""[|&;<>()$`\\"'*?\[\]#~{}!\n]|^\s*\w+=""")
_BUILT_IN = re.compile(
    r"\s*(\.|:|alias|break|case|cd|command|continue|eval|exec|exit|export|for|getopts|hash|if|read"
    r"|readonly|return|set|shift|source|times|trap|type|ulimit|umask|unset|until|wait|while)(\s|$)"
)


def needs_shell(command: str) -> bool:
    return bool(_SYNTAX.search(command) or _BUILT_IN.match(command))
