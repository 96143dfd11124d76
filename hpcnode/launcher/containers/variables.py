"""The environment of a program in a container, and that of the runtime."""

from collections.abc import Collection

Environment = dict[bytes, bytes]

# Inherited, these would name the files of the machine outside.
_OF_THE_HOST = frozenset(b"PATH LD_LIBRARY_PATH LD_PRELOAD".split())
# The runtimes set these whatever the image says.
_MADE_UP = frozenset(
    b"HOME USER LOGNAME PWD OLDPWD SHLVL _ TERM LANG TZ HOSTNAME PS1 PROMPT_COMMAND "
    b"APPTAINER_NO_EVAL SINGULARITY_NO_EVAL".split()
)
_FOR_FETCHING = (
    *b"HTTP_PROXY HTTPS_PROXY NO_PROXY SSL_CERT_ REGISTRY_AUTH_FILE DOCKER_CONFIG".split(),
    *b"APPTAINER_DOCKER_ APPTAINER_AUTH APPTAINER_NO_HTTPS APPTAINER_NOHTTPS".split(),
    b"CONTAINERS_REGISTRIES_CONF",
)


def for_fetching(task: Environment) -> Environment:
    """The task's proxies and registry logins."""
    return {name: value for name, value in task.items() if name.upper().startswith(_FOR_FETCHING)}


def of_image(entries: bytes) -> Environment:
    """From NAME=VALUE entries that each end in a NUL."""
    pairs = (entry.partition(b"=") for entry in entries.split(b"\0"))
    return {name: value for name, equals, value in pairs if equals and name not in _MADE_UP}


def inside(
    wanted: Environment, task: Environment, image: Environment, explicit: Collection[bytes]
) -> Environment:
    """The image outranks what the `task` only inherited, but not what a step has changed since."""
    env = dict(wanted)
    for name in _OF_THE_HOST.union(image).difference(explicit):
        if wanted.get(name) == task.get(name):
            env.pop(name, None)
            if name in image:
                env[name] = image[name]
    return env
