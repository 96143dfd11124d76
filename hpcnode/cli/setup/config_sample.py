"""A role's commented configuration, made from the declarations of its keys.

`python -m hpcnode.cli.setup.config_sample head > conf/head.toml` renews the copy in the repository.
"""

import sys
import textwrap
from collections.abc import Mapping

import tomli_w
from msgspec import Struct

from hpcnode.model.settings.config import ComputeConfig, HeadConfig
from hpcnode.model.settings.params import Params
from hpcnode.model.terms import terms_of

# For keys whose default is no value that could be written.
_EXAMPLES: dict[str, object] = {
    "site_name": "poznan",
    "socket": "/run/hpcnode/head.sock",
    "listen": "0.0.0.0:5800",
    "advertise": "head.example.org",
    "admin_group": "hpcadmin",
    "operator_group": "hpcops",
    "metrics": "127.0.0.1:9580",
    "portal": "0.0.0.0:5880",
    "portal_certificate": "/etc/hpcnode/portal.pem",
    "portal_key": "/etc/hpcnode/portal.key",
    "portal_url": "https://cluster.example.org",
    "portal_proxy_header": "X-Remote-User",
    "portal_proxy_secret_file": "/etc/hpcnode/proxy-secret",
    "backup_dir": "/backups/hpcnode",
    "submission_filter": "/etc/hpcnode/filters/project",
    "activation_filter": "/etc/hpcnode/filters/licence",
    "name": "node01",
    "head": "head.example.org:5800",
    "address": "10.1.0.11",
    "cores": 30,
    "memory": "120G",
    "gpus": ["0", "3"],
    "groups": ["bigmem"],
    "scratch_dir": "/scratch/hpcnode",
    "checkpoint_dir": "/shared/checkpoints",
    "prolog": "/etc/hpcnode/prolog",
    "epilog": "/etc/hpcnode/epilog",
    "health_check": "/etc/hpcnode/health",
    "reboot_command": ["systemctl", "reboot"],
    "power_stop": "/etc/hpcnode/power-stop",
    "power_start": "/etc/hpcnode/power-start",
    "power_nodes": ["gpu*"],
    "virtual_accounts": ["hpcv01", "hpcv02"],
}
_PARAMS = """\
# Each parameter is shown with its default. `hpcnode cluscfg setparams` overrides this table.
# Durations carry a unit: 90s, 10m, 1h30m, 2d.
[params]
"""
_TABLES = """\
# Counted pools, which a job draws on with `--license abaqus:2`.
[licenses]
#abaqus = 4

# Names or patterns. A node may also name its own groups.
[node_groups]
#bigmem = ["fat01", "fat02"]
#gpu = ["gpu*"]

# Where `--notify` sends: see docs/notifications.md.
[notify]
#smtp = "mail.example.org:25"
#domain = "example.org"
#webhook = "https://chat.example.org/hook"

# With etcd a standby head takes over by itself: see docs/standby.md.
[failover]
#etcd = ["http://10.0.0.1:2379", "http://10.0.0.2:2379", "http://10.0.0.3:2379"]

# Sharing is set by the tables [[limit]], [[owner]] and [projects.NAME]: see docs/sharing.md.
# An application is a table [apps.NAME]: see docs/files.md.
# What another site may do here is a table [sites.NAME]: see docs/grid.md.
"""
_NODE_TABLES = """\
# Tables [[gpu]] declare cards in place of those detected: see docs/gpus.md.
# The table [containers] chooses the runtime: see docs/containers.md.
"""


def sample(role: str, given: Mapping[str, object] | None = None) -> str:
    """Every key is switched off, but for those that are `given`."""
    opening = _comment(
        f"hpcnode's {role} role reads this as /etc/hpcnode/{role}.toml, or as "
        f"~/.config/hpcnode/{role}.toml when root does not run it. Every key is optional. Remove "
        "the # before one to switch it on, check the file with `hpcnode config check`, and reload."
    )
    examples = {**_EXAMPLES, "state_dir": f"/var/lib/hpcnode/{role}"}
    if role == "compute":
        return "\n".join([opening, *_keys(ComputeConfig(), examples, given or {}), _NODE_TABLES])
    settings, params = (_keys(each, examples, given or {}) for each in (HeadConfig(), Params()))
    return "\n".join([opening, *settings, _PARAMS, *params, _TABLES])


def _keys(
    defaults: Struct, examples: Mapping[str, object], given: Mapping[str, object]
) -> list[str]:
    entries = []
    for name, term in terms_of(type(defaults)).items():
        value = given.get(name, examples.get(name))
        if value is None:
            value = term.kind.write(getattr(defaults, name))
        default = term.default or ("none" if name in examples else "")
        line = tomli_w.dumps({name: value}, indent=0).replace(",\n]", "]").replace(",\n", ", ")
        meaning = f"{term.help} Default: {default}." if default else term.help
        mark = "" if name in given else "#"
        entries.append(_comment(meaning) + mark + line.replace("[\n", "["))
    return entries


def _comment(text: str) -> str:
    return "".join(f"# {line}\n" for line in textwrap.wrap(text, 98, break_on_hyphens=False))


if __name__ == "__main__":
    sys.stdout.write(sample(sys.argv[1]))
