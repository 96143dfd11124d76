"""What a valid configuration names and this machine lacks."""

import grp
import shutil
from collections.abc import Iterator
from pathlib import Path

from hpcnode.model.errors import HpcnodeError, Refused
from hpcnode.model.settings.config import ComputeConfig, HeadConfig
from hpcnode.model.settings.params import filter_programs
from hpcnode.model.settings.places import default_state_dir
from hpcnode.model.text import quoted


def _programs(config: HeadConfig | ComputeConfig) -> Iterator[tuple[str, str]]:
    """Each with its key. One that is not set is empty."""
    if isinstance(config, ComputeConfig):
        yield from ((key, getattr(config, key)) for key in ("prolog", "epilog", "health_check"))
        yield from (("reboot_command", word) for word in config.reboot_command[:1])
        if config.containers.runtime != "none":
            yield "[containers] runtime", config.containers.runtime
        return
    yield from ((key, getattr(config, key)) for key in ("power_stop", "power_start"))
    for key in ("submission_filter", "activation_filter"):
        yield from ((key, path) for path in filter_programs(key, getattr(config.params, key)))


def file_doubts(config: HeadConfig | ComputeConfig) -> Iterator[HpcnodeError]:
    for key, path in _programs(config):
        if path and not shutil.which(path):
            yield Refused(
                f"{key}: {quoted(path, 200)} is not a program that can be run.",
                "Correct the path, or make the file executable.",
            )
    if isinstance(config, ComputeConfig):
        return
    from hpcnode.head.federation.queues.profile import read_profile
    from hpcnode.model.settings.sites import read_sites

    for name, terms in read_sites(config).items():
        try:
            if terms.profile:
                read_profile(terms.profile)
        except HpcnodeError as error:
            yield Refused(f"[sites.{name}] profile: {error.cause}", error.remedy)


def account_doubts(config: HeadConfig | ComputeConfig) -> Iterator[HpcnodeError]:
    from hpcnode.compute.accounts.guests import AccountLedger
    from hpcnode.security.passwords import choose_service

    try:
        if isinstance(config, ComputeConfig):
            AccountLedger(
                Path(config.state_dir or default_state_dir("compute")), config.virtual_accounts
            )
        else:
            choose_service(config.pam_service)
    except HpcnodeError as error:
        yield error
    for key in ("admin_group", "operator_group"):
        try:
            if group := getattr(config, key, ""):
                grp.getgrnam(group)
        except (KeyError, ValueError):
            yield Refused(
                f"{key} names no group of this machine.", "Make it with groupadd, or correct it."
            )
