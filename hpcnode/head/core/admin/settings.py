"""Parameters and cluster variables. A parameter that was set overrides the configuration's."""

from collections.abc import Mapping

from msgspec import structs

from hpcnode.head.core import demands
from hpcnode.head.core.handlers import on, on_request
from hpcnode.head.core.nodes import sessions
from hpcnode.head.core.scheduling import reserving
from hpcnode.head.core.sharing import counting
from hpcnode.head.events.cluster import (
    BackupsForgotten,
    BackupTaken,
    Configured,
    KeysMade,
    Listening,
    ParamsSet,
)
from hpcnode.head.state.callers import Access, Caller
from hpcnode.head.state.head_state import HeadState
from hpcnode.head.views.federation import followed_apps
from hpcnode.model import limits
from hpcnode.model.checks import exec_limits
from hpcnode.model.errors import BadInput
from hpcnode.model.settings import presets
from hpcnode.model.settings.config import HeadConfig
from hpcnode.model.settings.params import Params, read_param
from hpcnode.model.terms import find_term, terms_of
from hpcnode.model.text import quoted
from hpcnode.protocol.requests import SetEnv

# The node sets all other CCP_ variables for each task.
_SETTABLE = ("CCP_HOME", "CCP_DATA", "CCP_MPI_NETMASK", "CCP_MPI_HOSTFILE_FORMAT")


def _in_force(config: HeadConfig, overrides: Mapping[str, str]) -> Params:
    terms = terms_of(Params)
    values = {name: terms[name].read(text) for name, text in overrides.items()}
    if config.preset:
        values.setdefault("preset", config.preset)
    params = Params(**{**structs.asdict(config.params), **values})
    return presets.with_preset(params, config.pinned_params | presets.pinned_in(values))


@on(Configured)
def _on_configured(state: HeadState, event: Configured) -> None:
    configure(state, event.config)


def configure(state: HeadState, config: HeadConfig) -> None:
    before = state.params
    state.params = _in_force(config, state.cluster.param_overrides)
    if config.projects.keys() != state.config.projects.keys():
        _recount_projects(state, config.projects.keys() ^ state.config.projects.keys())
    state.written_config = config
    state.config = followed_apps.config_in_force(state)
    counting.follow_config(state)
    state.nodes.order_stale = True
    for node in state.nodes.by_name.values():
        demands.show_node(state, node)
        if state.params.heartbeat_interval < before.heartbeat_interval:
            node.last_seen = state.now if node.connected else node.last_seen
    sessions.send_settings(state)
    reserving.rebuild_timeline(state)
    state.queue.replan = True


def _recount_projects(state: HeadState, changed: set[str]) -> None:
    """Their jobs now count toward another fair share."""
    for job in state.jobs.by_id.values():
        if job.record.spec.project in changed:
            job.stale_demand = True
            state.touch(job)


@on(KeysMade)
def _on_keys_made(state: HeadState, event: KeysMade) -> None:
    for name, key in event.keys.items():
        state.access.keys.put(name, key)


@on(BackupTaken)
def _on_backup_taken(state: HeadState, event: BackupTaken) -> None:
    state.cluster.last_backup.put("", state.now)
    if event.scheduled:
        state.cluster.scheduled_backups.put(*event.scheduled)


@on(BackupsForgotten)
def _on_backups_forgotten(state: HeadState, event: BackupsForgotten) -> None:
    for path in event.paths:
        state.cluster.scheduled_backups.remove(path)


@on(Listening)
def _on_listening(state: HeadState, event: Listening) -> None:
    for key, value in (("port", str(event.port)), ("name", event.name)):
        if state.cluster.identity.get(key) != value:
            state.cluster.identity.put(key, value)


@on(ParamsSet)
def _on_params_set(state: HeadState, event: ParamsSet) -> None:
    changes: dict[str, str | None] = {}
    for key, text in event.values.items():
        term = find_term(Params, key)
        changes[term.name] = str(term.kind.write(read_param(key, text)[1])) if text else None
    merged = {**state.cluster.param_overrides, **changes}
    _in_force(state.config, {name: text for name, text in merged.items() if text is not None})
    for name, change in changes.items():
        if change is None:
            state.cluster.param_overrides.remove(name)
        else:
            state.cluster.param_overrides.put(name, change)
    configure(state, state.written_config)


@on_request(SetEnv, Access.ADMIN)
def _set_env(state: HeadState, caller: Caller, request: SetEnv) -> dict[str, str]:
    values = request.values
    for name, value in values.items():
        if not name or "=" in name or "\0" in name + value:
            raise BadInput(f"{quoted(name)} cannot be set as a variable.", "Write NAME=VALUE.")
        if value and name.startswith("CCP_") and name not in _SETTABLE:
            raise BadInput(
                f"{quoted(name)} is a built-in name, and cannot be set.",
                f"Of the CCP_ names you can set {', '.join(_SETTABLE)}.",
            )
    merged = {**state.cluster.env, **values}
    if sum(len(name) + len(value) for name, value in merged.items()) > limits.ENVIRONMENT_BYTES:
        raise BadInput("The cluster's variables would pass 1 MiB.", "Remove some with NAME=.")
    exec_limits.check_variables(exec_limits.entries_of(dict(values)))
    for name, value in values.items():
        if value:
            state.cluster.env.put(name, value)
        else:
            state.cluster.env.remove(name)
    return dict(state.cluster.env)
