"""Default paths, and addresses as people write them."""

import os
import re

from hpcnode.model.errors import BadInput
from hpcnode.model.settings.config import DEFAULT_PORT
from hpcnode.model.text import quoted

SYSTEM_SOCKET = "/run/hpcnode/head.sock"


def user_state_dir() -> str:
    base = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")
    return os.path.join(base, "hpcnode")


def user_config_dir() -> str:
    base = os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")
    return os.path.join(base, "hpcnode")


def default_state_dir(role: str) -> str:
    return os.path.join("/var/lib/hpcnode" if os.geteuid() == 0 else user_state_dir(), role)


def default_config_file(role: str) -> str:
    return os.path.join("/etc/hpcnode" if os.geteuid() == 0 else user_config_dir(), f"{role}.toml")


def default_socket() -> str:
    """Where a head that this user starts listens."""
    return SYSTEM_SOCKET if os.geteuid() == 0 else os.path.join(user_state_dir(), "head.sock")


def parse_address(text: str, default_port: int = DEFAULT_PORT) -> tuple[str, int]:
    """Read `HOST`, `HOST:PORT`, `:PORT` or `[IPV6]:PORT`."""
    match = re.fullmatch(
        r"(?:\[([0-9a-fA-F:.]+)\]|([\w.-]{0,253}))(?::([0-9]{1,5}))?", text.strip()
    )
    if not match or int(match[3] or 0) > 65535:
        raise BadInput(f"{quoted(text)} is not an address.", "Write HOST or HOST:PORT.")
    return match[1] or match[2], int(match[3]) if match[3] else default_port


def format_address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def check_machine_name(name: str) -> None:
    """Names of nodes and sites go into certificates, host files and lists, so they are plain."""
    if not re.fullmatch(r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,62}", name):
        raise BadInput(
            f"{quoted(name)} cannot be the name of a node or site.",
            "Use up to 63 letters, digits, dots, dashes and underscores.",
        )
