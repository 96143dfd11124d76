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
_FROM_LOGIN = r"""_s_login=$HPCNODE_SCRATCH/slurm_login
/usr/bin/env -i HOME="$HOME" USER="$USER" LOGNAME="$USER" SHELL="$SHELL" \
    PATH=/usr/local/bin:/usr/bin:/bin /usr/bin/timeout -s KILL 120 "${SHELL:-/bin/sh}" \
    -l -c 'exec /usr/bin/env -0 > "$0"' "$_s_login" < /dev/null > /dev/null 2>&1
eval "$(LC_ALL=C /bin/sed -Ezn "/^(KEPT)=/d; /^[A-Za-z_]\w*=/!d
s/'/'\\\\''/g; s/.*/export '&';/p" "$_s_login" 2> /dev/null | /usr/bin/tr -d '\0')"
"""


def words(names: Iterable[str] = ()) -> list[str]:
    """The shell for our environment with `names` added. dash drops variables with odd names, such
    as the exported function `module`. With -p, bash obeys nothing that it inherits."""
    every = {*os.environ, *names}
    is_plain = all(name.isascii() and name.isidentifier() for name in every)
    return ["/bin/sh"] if is_plain and "SHELLOPTS" not in every else ["/bin/bash", "-p"]


def take_login_variables(besides: Iterable[str]) -> str:
    """Code that exports what a login shell on the node has, as `su -` would show it."""
    plain = (name for name in besides if name.isascii() and name.isidentifier())
    ours = ("PWD", r"(HPCNODE|SLURM)_\w*", r"\w*_VISIBLE_DEVICES")
    return _FROM_LOGIN.replace("KEPT", "|".join([*_SHELLS_OWN, *ours, *plain]))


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
