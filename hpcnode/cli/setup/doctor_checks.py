"""The checks of `hpcnode doctor`. Each yields what is wrong, or else one finding that it is not."""

import os
import shutil
import subprocess
import time
import tomllib
from collections.abc import Iterable, Iterator
from datetime import datetime
from pathlib import Path

import trio
from msgspec import Struct, structs

from hpcnode.cli.setup.config import read_checked, role_of
from hpcnode.cli.setup.config_doubts import account_doubts, file_doubts
from hpcnode.cli.setup.remembered import RememberedOptions
from hpcnode.client.connection import Connection
from hpcnode.compute.connection.membership import Membership
from hpcnode.compute.supervisor.containment import Cgroups
from hpcnode.model.errors import HpcnodeError, Refused, Unreachable
from hpcnode.model.settings import places
from hpcnode.model.settings.config import ComputeConfig, HeadConfig
from hpcnode.model.states import NodeState, PauseCause
from hpcnode.model.text import first_few, plural
from hpcnode.model.units import rough_duration, rough_size
from hpcnode.model.views import ClusterView, NodeView
from hpcnode.protocol import requests
from hpcnode.protocol.admin import checkup
from hpcnode.protocol.connections import rpc
from hpcnode.protocol.node import Renew
from hpcnode.version import VERSION

_MPIS = {"HYDRA": "MPICH", "Open MPI": "Open MPI", "OpenRTE": "Open MPI", "Intel(R)": "Intel MPI"}
_MOST_NODE_FAULTS = 50
_PATIENCE = 5.0
_MOST_SKEW = 5.0
_LITTLE_ROOM, _NO_ROOM = 1 << 30, 16 << 20
_FEW_FILES = 100
_DATABASE, _CERTIFICATE = "head.db", "authority.pem"
_MEMBERSHIP = "membership.json"
_NO_ROLE = "No role's state folder was found. If one runs here, name it with --state-dir."


class Finding(Struct):
    check: str
    result: str  # ok, warning, failed or skipped
    message: str
    remedy: str = ""


Verdict = tuple[str, str] | tuple[str, str, str]  # a finding without the name of its check


def _failed(error: HpcnodeError) -> Verdict:
    return "failed", error.cause, error.remedy


def _some(names: Iterable[str]) -> str:
    return first_few(list(names), 5)


class Examination:
    """The checks run in order, and the later ones use what the first two have learned."""

    def __init__(
        self,
        files: list[tuple[str, str | None]],
        state_dir: str | None,
        scheduler: str | None,
        user: str | None,
    ) -> None:
        self._files, self._state_dir = files, state_dir
        self._scheduler, self._user = scheduler, user
        self._configs: list[HeadConfig | ComputeConfig] = []  # of the roles on this machine
        self._connection: Connection | None = None
        self._cluster: ClusterView | None = None
        self._nodes: list[NodeView] = []
        self._skew: float | None = None  # this machine's clock less the head's

    def findings(self) -> list[Finding]:
        checks = (
            *(self._configuration, self._head, self._nodes_state, self._certificates),
            *(self._clock, self._cgroups, self._disk, self._accounts, self._mpi),
        )
        names = "configuration head nodes certificates clock cgroups disk accounts mpi"
        found = []
        for name, check in zip(names.split(), checks, strict=True):
            verdicts: list[Verdict] = []
            try:
                verdicts.extend(check())
            except HpcnodeError as error:
                verdicts.append(_failed(error))
            except OSError as error:
                remedy = "Run this as the user who runs the role."
                verdicts.append(("failed", f"{error.filename}: {error.strerror}.", remedy))
            troubles = [each for each in verdicts if each[0] in ("warning", "failed")]
            found += [Finding(name, *verdict) for verdict in troubles or verdicts]
        return found

    def _folder(self, config: HeadConfig | ComputeConfig) -> Path:
        return Path(config.state_dir or places.default_state_dir(role_of(config)))

    def _configuration(self) -> Iterator[Verdict]:
        for path, role in self._files:
            try:
                self._configs.append(read_checked(path, role))
            except HpcnodeError as error:
                yield _failed(error)
                continue
            yield "ok", f"{path} is valid."
            yield from map(_failed, file_doubts(self._configs[-1]))
        if not self._files:
            yield "ok", "There is no file, so the defaults apply."
        if self._state_dir:
            self._use_folder(self._state_dir)
            return
        for default in (HeadConfig(), ComputeConfig()):
            is_named = any(type(config) is type(default) for config in self._configs)
            if not is_named and self._folder(default).is_dir():
                self._configs.append(default)

    def _use_folder(self, state_dir: str) -> None:
        """What it holds says whose it is. As for the role itself, it overrides the file."""
        held = set(os.listdir(state_dir)) if os.path.isdir(state_dir) else set()
        if held.isdisjoint((_MEMBERSHIP, _DATABASE, _CERTIFICATE)):
            raise Refused(
                f"No role has started in {state_dir}.",
                "Name the folder that `hpcnode head` or `hpcnode compute` was given.",
            )
        default = ComputeConfig() if _MEMBERSHIP in held else HeadConfig()
        config = next((each for each in self._configs if type(each) is type(default)), default)
        self._configs = [each for each in self._configs if each is not config]
        self._configs.append(structs.replace(config, state_dir=state_dir))

    def _ask_for_folder(self, connection: Connection) -> None:
        """A head on this machine may have had its folder as an option, which no file shows."""
        folder = tomllib.loads(connection.call(checkup.ShowConfig()))["state_dir"]
        if os.access(folder, os.R_OK | os.W_OK):
            self._use_folder(folder)

    def _members(self) -> list[ComputeConfig]:
        members = [config for config in self._configs if isinstance(config, ComputeConfig)]
        for head in (config for config in self._configs if isinstance(config, HeadConfig)):
            # The node of `head --compute`.
            if os.path.isdir(own := self._folder(head) / "compute"):
                members.append(ComputeConfig(state_dir=str(own)))
        return members

    def _roles(self) -> list[HeadConfig | ComputeConfig]:
        heads = [config for config in self._configs if isinstance(config, HeadConfig)]
        return [*heads, *self._members()]

    def _head(self) -> Iterator[Verdict]:
        heads = [config for config in self._configs if isinstance(config, HeadConfig)]
        connection = Connection(self._scheduler or (heads[0].socket if heads else None))
        is_default = connection.address == places.SYSTEM_SOCKET and not self._scheduler
        # A machine that is only a node needs no login.
        if heads or not self._members() or not is_default:
            try:
                self._cluster = cluster = connection.call(
                    requests.ViewCluster(), patience=_PATIENCE
                )
                self._skew = (datetime.now(cluster.time.tzinfo) - cluster.time).total_seconds()
                self._nodes = connection.call(requests.ListNodes(), patience=_PATIENCE)
                self._connection = connection
                yield "ok", f"{cluster.name} answers at {connection.address}."
                faults = cluster.faults if cluster.head_faults is None else cluster.head_faults
                for fault in faults:
                    yield "failed", fault, "See the head's log."
                for warning in cluster.warnings:
                    yield (
                        "warning",
                        warning,
                        "See `hpcnode token list`, `authority view` or `standby list`.",
                    )
                is_named = self._state_dir or any(head.state_dir for head in heads)
                if cluster.is_admin and connection.address.startswith("/") and not is_named:
                    self._ask_for_folder(connection)
            except HpcnodeError as error:
                yield _failed(error)
        for config in self._members():
            address = RememberedOptions.of(config).apply(config, {}).head
            membership = Membership(self._folder(config), config.name, None, address)
            self._skew = time.time() - trio.run(_time_at_head, membership)
            yield "ok", f"The head answers the node {membership.name}, and knows its certificate."

    def _nodes_state(self) -> Iterator[Verdict]:
        if not self._cluster:
            yield "skipped", "Only a user of the head can list them."
            return
        named = {state: [n.name for n in self._nodes if n.state is state] for state in NodeState}
        if lost := named[NodeState.UNREACHABLE]:
            yield "failed", f"Unreachable: {_some(lost)}.", "Run `hpcnode doctor` there."
        if pending := named[NodeState.PENDING]:
            yield "warning", f"Pending: {_some(pending)}.", "Run `hpcnode node approve --all`."
        node_faults = [fault for node in self._nodes for fault in node.faults]
        for fault in node_faults[:_MOST_NODE_FAULTS]:
            yield "failed", fault, "Mend that. If the node stays Paused, resume it."
        asleep = sum(node.pause_cause is PauseCause.SLEEP for node in self._nodes)
        if not (named[NodeState.READY] or asleep):
            remedy = "Add one with `hpcnode node token`, or approve or resume one."
            yield "failed", "No node is Ready, so no job can start.", remedy
        releases = {"this command": VERSION, **{node.name: node.release for node in self._nodes}}
        if odd := [name for name, each in releases.items() if each != self._cluster.release]:
            message = f"The head has release {self._cluster.release}, unlike {_some(odd)}."
            yield "warning", message, "Install the same release everywhere."
        ready = f"{plural(len(named[NodeState.READY]), 'node')} Ready"
        yield "ok", f"{ready}, and {asleep} asleep." if asleep else f"{ready}."

    def _certificates(self) -> Iterator[Verdict]:
        """Lifetimes need no check: both roles renew a certificate, even one that has lapsed."""
        keys = []
        for config in self._roles():
            folder = self._folder(config)
            if isinstance(config, ComputeConfig):
                Membership(folder, config.name, None)
                keys.append(folder / _MEMBERSHIP)
            elif (folder / _DATABASE).exists():
                keys += sorted(folder.glob(f"{_DATABASE}*"))  # and its log
            elif (folder / _CERTIFICATE).exists():
                message = f"{folder} has lost {_DATABASE}, which holds the keys."
                yield "failed", message, "Run `hpcnode restore FILE`."
        for key in keys:
            if key.stat().st_mode & 0o077:
                yield "failed", f"Other users may read the key in {key}.", f"chmod 600 {key}"
        if keys:
            yield "ok", "The keys can be read, and by their owner alone."
        else:
            yield "skipped", _NO_ROLE

    def _clock(self) -> Iterator[Verdict]:
        if self._skew is None:
            yield "skipped", "The head's time is not known."
        elif abs(self._skew) > _MOST_SKEW:
            side = "ahead of" if self._skew > 0 else "behind"
            yield (
                "warning",
                f"This clock is {rough_duration(abs(self._skew))} {side} the head's.",
                "Jobs run all the same, but files and logs get wrong times. Turn on NTP.",
            )
        else:
            yield "ok", "This clock agrees with the head's."

    def _cgroups(self) -> Iterator[Verdict]:
        held = {node.name: node.containment for node in self._nodes if node.containment}
        loose = [node.name for node in self._nodes if node.has_cgroups is False]
        if not held and self._members():
            probe = Cgroups(f"hpcnode-doctor-{os.getpid()}")
            probe.close()
            held = {"a node started from this shell": probe.describe()}
            loose = [] if probe.root else list(held)
        if loose:
            yield (
                "warning",
                f"No cgroup v2 can be made by {_some(loose)}, so a process may outlive a crash.",
                "Mount cgroup v2, and run the node as a service: `hpcnode service install`.",
            )
        for how in sorted(set(held.values())):
            yield "ok", f"{_some(name for name in held if held[name] == how)}: {how}."
        if not held:
            yield "skipped", "No node is known."

    def _disk(self) -> Iterator[Verdict]:
        folders = [self._folder(config) for config in self._roles()]
        folders += [Path(config.scratch_dir or "/var/tmp") for config in self._members()]
        for folder in dict.fromkeys(folders):
            existing = next(p for p in (folder, *folder.absolute().parents) if p.exists())
            room = os.statvfs(existing)
            free = room.f_bavail * room.f_frsize
            message = f"{folder} has {rough_size(free)} free."
            remedy = "Make room, or set state_dir or scratch_dir to another disk."
            if not existing.is_dir() or not os.access(existing, os.W_OK):
                yield "failed", f"{folder} cannot be written.", "Check its owner and its mount."
            elif room.f_favail < _FEW_FILES and room.f_files:
                yield "failed", f"{folder} has room for {room.f_favail} more files.", remedy
            elif free < _LITTLE_ROOM:
                yield "failed" if free < _NO_ROOM else "warning", message, remedy
            else:
                yield "ok", message
        if not folders:
            yield "skipped", _NO_ROLE

    def _accounts(self) -> Iterator[Verdict]:
        for config in self._configs:
            yield from map(_failed, account_doubts(config))
        if not self._connection or not self._cluster or not self._nodes:
            yield "skipped", "No node is known."
            return
        user = self._user or self._cluster.user
        if missing := self._connection.call(checkup.FindMissingAccounts(user)):
            yield (
                "failed",
                f"{user} cannot work on {_some(f'{n} ({why})' for n, why in missing.items())}.",
                "Run the node as root, and make the account there or give it virtual_accounts.",
            )
        yield "ok", f"Every connected node has an account for {user}."

    def _mpi(self) -> Iterator[Verdict]:
        program = shutil.which("mpiexec") or shutil.which("mpirun")
        if not program:
            yield "skipped", "There is no mpiexec on the PATH. Only MPI jobs need one."
            return
        remedy = "Install MPICH or Open MPI at the same path on every node."
        try:
            asked = subprocess.run(
                [program, "--version"],
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=4 * _PATIENCE,
                check=True,
            )
        except (OSError, subprocess.SubprocessError):
            yield "failed", f"`{program} --version` fails.", remedy
            return
        said = asked.stdout.decode(errors="replace")
        maker = next((name for sign, name in _MPIS.items() if sign in said), "")
        if not maker:
            yield "warning", f"{program} is not MPICH's, Open MPI's or Intel MPI's.", remedy
        if "SLURM_JOBID" in os.environ and "HPCNODE_JOB_ID" not in os.environ:
            message = "SLURM_JOBID is set, so mpiexec would look for Slurm."
            yield "warning", message, "Unset the SLURM_ variables before you submit."
        if maker:
            yield "ok", f"{program} is {maker}'s."


async def _time_at_head(membership: Membership) -> float:
    """A renewal proves that the head knows this node. Its new certificate is not kept."""
    try:
        link = await membership.dial()
    except Unreachable as error:
        remedy = "Check that it runs and its port is open. If it has moved, set `head` in the file."
        raise Unreachable(error.cause, remedy) from None
    try:
        return (await rpc.call(link, Renew(), 2 * _PATIENCE)).now
    except rpc.NoAnswer:
        raise Refused("The head did not answer this node.", "See the head's log.") from None
    finally:
        await link.close()
