"""`hpcnode service install`: a systemd unit and a commented configuration for a role."""

import os
import re
import shlex
import subprocess
from pathlib import Path

from hpcnode.cli.framework import output
from hpcnode.cli.framework.command import FOLDER, Args, Command, Option, term_options, word
from hpcnode.cli.setup.config import ROLES, read_checked
from hpcnode.cli.setup.oldest import check_system, check_version
from hpcnode.installation import own_command
from hpcnode.model import kinds
from hpcnode.model.errors import BadInput, Refused, Unreachable
from hpcnode.model.settings import places
from hpcnode.model.settings.config import ComputeConfig, HeadConfig
from hpcnode.model.settings.params import Params
from hpcnode.model.text import quoted

_MARK = "# Written by `hpcnode service install`"
_JOIN_SECONDS = 15.0
_FIRST_WITH_SUBGROUPS = 254  # systemd's version

_UNIT = """\
{mark}, which replaces it. Make changes with `systemctl edit`.
[Unit]
Description=hpcnode {role}
{order}
[Service]
Type=notify
ExecStart={start}
ExecReload=/bin/sh -c 'kill -HUP $MAINPID'
Restart=on-failure
RestartSec=2
# Checking or migrating a large database can take longer than the usual 90 seconds.
TimeoutStartSec=30min
# Status 2 is a bad configuration, which another start would not mend.
RestartPreventExitStatus=2
{settings}
[Install]
WantedBy={target}
"""
_AFTER_NETWORK = """\
Wants=network-online.target
After=network-online.target remote-fs.target nss-user-lookup.target
"""
_FOR_TASKS = """\
# Only the daemon is stopped. Tasks go on, and the next daemon adopts them.
KillMode=process
OOMPolicy=continue
TasksMax=infinity
Delegate=yes
"""
# A cgroup that hands controllers down may hold no process, so systemd could not start a new daemon
# in it beside old tasks. The daemon turns the memory controller on only from inside this subgroup.
_SUBGROUP = "DelegateSubgroup=daemon\n"


def unit_text(role: str, words: list[str], *, runs_tasks: bool, systemd_version: int) -> str:
    is_system = os.geteuid() == 0
    # A single file unpacks itself under HOME, which a system service is not given.
    settings = "Environment=HOME=%h\n" * is_system
    if runs_tasks:
        settings += "# For MPI over InfiniBand.\nLimitMEMLOCK=infinity\n" * is_system
        settings += _FOR_TASKS + _SUBGROUP * (systemd_version >= _FIRST_WITH_SUBGROUPS)
    else:
        settings += "KillMode=mixed\n"
    return _UNIT.format(
        mark=_MARK,
        role=role,
        order=_AFTER_NETWORK * is_system,
        start=" ".join(map(_unit_word, words)),
        settings=settings,
        target="multi-user.target" if is_system else "default.target",
    )


def _unit_word(text: str) -> str:
    if not text.isprintable() or re.search(r"""["'\\$]""", text):
        raise Refused(
            f"systemd cannot run a command with the path {quoted(text, 200)}.",
            "Use one without quotes, backslashes, dollar signs or control characters.",
        )
    text = text.replace("%", "%%")
    return text if re.fullmatch(r"[\w./%-]+", text) else f'"{text}"'


def _systemd_version() -> int:
    try:
        said = subprocess.run(["systemctl", "--version"], capture_output=True, check=False).stdout
    except OSError:
        return 0
    found = re.match(rb"systemd (\d+)", said)
    return int(found[1]) if found else 0


def install(args: Args) -> None:
    from hpcnode.cli.setup.config_sample import sample

    role = kinds.choice(ROLES).read(args.operands[0])
    for option in ("join", "name") if role == "head" else ("compute", "preset", "standby"):
        if args[option]:
            raise BadInput(f"--{option} is not for the {role} role.", "Leave it out.")
    check_system(role)
    if systemd_version := _systemd_version():
        check_version("systemd", str(systemd_version))
    is_system = os.geteuid() == 0
    user_units = Path(places.user_config_dir()).with_name("systemd") / "user"
    name = f"hpcnode-{role}"
    unit = _under(args, f"{'/etc/systemd/system' if is_system else user_units}/{name}.service")
    config_path = os.path.abspath(places.default_config_file(role))
    config_file = _under(args, config_path)
    given = args.terms(ComputeConfig) | args.terms(Params)
    if "state_dir" in given:
        given["state_dir"] = os.path.abspath(given["state_dir"])
    if "name" in given:
        places.check_machine_name(given["name"])
    is_new = not os.path.lexists(config_file)
    settings = given if is_new else _kept_settings(config_file, role, given)
    if os.path.lexists(unit) and not unit.read_bytes().startswith(_MARK.encode()):
        raise Refused(f"{unit} exists and is not hpcnode's.", "Move it away, or unmask it.")
    program = own_command()
    words = [*program, role, "--config", config_path]
    if args["compute"]:
        words.append("--compute")
    runs_tasks = role == "compute" or bool(args["compute"])
    text = unit_text(role, words, runs_tasks=runs_tasks, systemd_version=systemd_version)
    node = _join(args, ComputeConfig(**settings)) if role == "compute" else None
    if args["standby"] is not None:
        _join_as_standby(args, settings)
    if is_new:
        _write(config_file, sample(role, given))
    _write(unit, text)

    systemctl = "systemctl" if is_system else "systemctl --user"
    steps = [f"{systemctl} daemon-reload", f"{systemctl} enable --now {name}"]
    steps += [] if is_system else ["loginctl enable-linger"]
    if is_system and (folder := _open_to_others(program[0])):
        output.warn(
            [f"Root will run {shlex.quote(program[0])}, and other users can change {folder}."]
        )
    if args.json:
        output.print_json(
            {"unit": str(unit), "config": str(config_file), "node": node, "next": steps}
        )
        return
    if node:
        output.say(f"This machine has joined the cluster as {node}.")
    output.say(f"Wrote {unit}.")
    output.say(f"Wrote {config_file}." if is_new else f"Kept {config_file}.")
    output.say("To start it now and at every boot:")
    for step in steps:
        output.say(f"  {step}")


def _under(args: Args, path: str) -> Path:
    return Path(args["root"] or "/", os.path.abspath(path).lstrip("/")).absolute()


def _kept_settings(file: Path, role: str, given: dict[str, str]) -> dict[str, str]:
    config = read_checked(str(file), role)
    for key, value in given.items():
        holder = config.params if key == "preset" and isinstance(config, HeadConfig) else config
        if getattr(holder, key) != value:
            raise Refused(
                f"{file} exists, and is never changed.",
                f"Set {key} there, and leave --{key.replace('_', '-')} out.",
            )
    return {key: getattr(config, key) for key in config.__struct_fields__}


def _join(args: Args, config: ComputeConfig) -> str:
    """Join now, so that no file or command line has to hold the token."""
    import logging

    import trio

    from hpcnode.cli.setup.remembered import RememberedOptions
    from hpcnode.compute.connection.membership import Membership
    from hpcnode.compute.hardware.machine import Hardware
    from hpcnode.security.files import claim_folder
    from hpcnode.security.tokens import parse_token

    folder = _under(args, config.state_dir or places.default_state_dir("compute"))
    if not args["join"]:
        return Membership(folder, config.name, None).name
    token, machine = parse_token(args["join"], "node"), Hardware(config, folder)
    logging.basicConfig(format="hpcnode: %(message)s")

    async def join(membership: Membership) -> None:
        with trio.move_on_after(_JOIN_SECONDS):
            return await membership.join(
                lambda: machine.facts(config, membership.local_address, "")
            )
        raise Unreachable(
            "The head cannot be reached, so no service was installed.",
            "Check that it runs and that its port is open, and try again.",
        )

    lock = claim_folder(folder)
    try:
        membership = Membership(folder, config.name, token, config.head)
        if membership.has_fresh_token or not membership.has_joined:
            trio.run(join, membership)
        options = RememberedOptions(folder)
        options.take_token(args["join"])
        options.save()
    finally:
        os.close(lock)
    return membership.name


def _join_as_standby(args: Args, settings: dict[str, str]) -> None:
    import trio

    from hpcnode.head.standby.joining import join_before_start
    from hpcnode.security.tokens import parse_token

    folder = _under(args, settings.get("state_dir") or places.default_state_dir("head"))
    token = parse_token(args["standby"], "standby")
    listen, advertise = settings.get("listen", ""), settings.get("advertise", "")
    trio.run(join_before_start, token, folder, listen, advertise)


def _write(path: Path, text: str) -> None:
    from hpcnode.security.files import write_private

    path.parent.mkdir(parents=True, exist_ok=True)
    write_private(path, text.encode())
    path.chmod(0o644)


def _open_to_others(program: str) -> Path | None:
    path = Path(program).resolve()
    for part in (path, *path.parents):
        status = part.stat()
        if status.st_uid != 0 or status.st_mode & 0o1002 == 0o002:
            return part
    return None


COMMANDS = [
    Command(
        "service install",
        "Write a systemd unit and a commented configuration for a role.",
        install,
        operands="head|compute",
        options=[
            Option("join", "A token from the head. The node joins at once.", word("TOKEN")),
            Option("standby", "A standby token. The head joins at once.", word("TOKEN")),
            Option("compute", "Let the head also run a compute node on its machine."),
            *term_options(Params, "Options", only=("preset",)),
            *term_options(ComputeConfig, "Options", only=("name",)),
            Option(
                "state-dir", "The role's own folder.", FOLDER, term=(ComputeConfig, "state_dir")
            ),
            Option(
                "root", "Write every file below this folder instead of /.", FOLDER, never_empty=True
            ),
        ],
        scheduler=False,
        details="""Root gets a system service, and anyone else a user service. The unit runs this
        installation by its full path. A configuration that exists is checked and kept. The token
        is stored nowhere. It prints the systemctl commands that start the service.""",
        example="hpcnode service install head --compute --preset lab\n"
        "hpcnode service install compute --join hpc1...",
    )
]
