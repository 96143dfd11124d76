"""Comparing the two heads' configurations. Each reads its own file, and neither is copied."""

import hashlib
import json
import tomllib

from hpcnode.formats.config import write_config
from hpcnode.model.settings.config import HeadConfig

_OF_ONE_MACHINE = ("state_dir", "socket", "listen", "advertise", "metrics")
# Each machine may have its own address or path for these, but both need one, or neither.
_SET_OR_NOT = (
    "portal",
    "portal_certificate",
    "portal_key",
    "portal_proxy_secret_file",
    "backup_dir",
)


def digests(config: HeadConfig) -> dict[str, str]:
    values = tomllib.loads(write_config(config))
    values |= {f"params.{name}": value for name, value in values.pop("params").items()}
    values |= {"failover": sorted(config.failover.etcd), "preset": config.preset}
    values |= {key: bool(getattr(config, key)) for key in _SET_OR_NOT}
    return {
        key: hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()
        for key, value in values.items()
        if key not in _OF_ONE_MACHINE
    }


def difference(own: dict[str, str], others: dict[str, str], standby: str) -> str:
    """A warning, or nothing."""
    keys = sorted(key for key in own.keys() | others.keys() if own.get(key) != others.get(key))
    if not keys:
        return ""
    return (
        f"The configuration of the standby {standby} differs in {', '.join(keys)}, which would "
        "change at a take-over. Make the two files agree, and reload."
    )
