"""The shell that runs our code ahead of a user's program, and must leave no trace in it."""

import os
from collections.abc import Iterable

# A shell sets, changes or drops these as it starts.
_SHELLS_OWN = (
    *("_", "SHLVL", "OLDPWD", "PS1", "PS2", "PS4", "IFS", "OPTIND", "OPTERR", "PPID", "LINENO"),
    *("RANDOM", "SECONDS", "SHELLOPTS", "BASHOPTS", "BASH", "BASH_VERSION"),
)
# The kernel still holds them as they were given. sed writes each as one quoted word.
_ANY = "|".join(_SHELLS_OWN)
_AS_GIVEN = rf"""$(LC_ALL=C /bin/sed -Ezn "/^({_ANY})=/!d
s/'/'\\\\''/g; s/.*/'&' /p" /proc/$$/environ | /usr/bin/tr -d '\0')"""


def words(names: Iterable[str] = ()) -> list[str]:
    """The shell for our environment with `names` added. dash drops variables with odd names, such
    as the exported function `module`. With -p, bash obeys nothing that it inherits."""
    every = {*os.environ, *names}
    is_plain = all(name.isascii() and name.isidentifier() for name in every)
    return ["/bin/sh"] if is_plain and "SHELLOPTS" not in every else ["/bin/bash", "-p"]


def give_way() -> str:
    """Code that runs "$@" in the shell's place, with the shell's own variables as they came."""
    unset = " ".join(f"-u {name}" for name in _SHELLS_OWN)
    return (
        '[ -z "$HPCNODE_CONTAINER" ] || exec "$@"\n'  # An image may lack the tools below.
        'case $1 in *=*) set -- /usr/bin/nice -n 0 "$@" ;; esac\n'  # to env, it is a variable
        f"_s_given={_AS_GIVEN}\n"
        'eval "set -- $_s_given" \'"$@"\'\n'
        f'exec /usr/bin/env {unset} -- "$@"\n'
    )
