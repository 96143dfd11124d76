"""Power saving: idle nodes are stopped, and started again when a job could run on them."""

from dataclasses import replace
from fnmatch import fnmatchcase

from hpcnode.head.core import demands
from hpcnode.head.core.handlers import on
from hpcnode.head.events.nodes import PowerProgramEnded
from hpcnode.head.state.effects import RunPowerProgram
from hpcnode.head.state.entities import Node
from hpcnode.head.state.head_state import HeadState
from hpcnode.head.state.records import PowerRecord, PowerStage
from hpcnode.head.views import planning
from hpcnode.model.states import NodeState
from hpcnode.model.units import format_duration
from hpcnode.scheduler.planner import plan


def watch(state: HeadState) -> None:
    config, nodes = state.config, state.nodes.by_name.values()
    for node in nodes:
        if node.record.power:
            _advance(state, node, node.record.power)
    if not config.power_start:
        return
    wanted = _wanted_nodes(state) if any(node.record.power for node in nodes) else set()
    for node in nodes:
        power = node.record.power
        if power is None:
            if node.name in wanted or not _may_sleep(state, node):
                node.used_at = state.now
            elif state.now - node.used_at >= config.power_idle:
                _enter(state, node, PowerStage.STOPPING)
            continue
        is_wanted = node.name in wanted or power.is_wanted or not _is_chosen(state, node)
        if is_wanted and power.stage is PowerStage.ASLEEP and not node.connected:
            _enter(state, node, PowerStage.STARTING)


def on_connected(state: HeadState, node: Node) -> None:
    """The same daemon may still be on its way down, unless it is being woken from a suspension."""
    power = node.record.power
    if power and (power.stage is PowerStage.STARTING or node.daemon_id != power.daemon_id):
        state.log(f"Node {node.name} is awake.")
        node.record.power, node.power_fault = None, ""
    node.used_at = state.now


def want(node: Node) -> None:
    """For `node resume`."""
    node.power_fault = ""
    if node.record.power:
        node.record.power.is_wanted = True


@on(PowerProgramEnded)
def _on_program_ended(state: HeadState, event: PowerProgramEnded) -> None:
    node = state.nodes.by_name.get(event.node)
    power = node.record.power if node else None
    if node is None or power is None or event.starts != (power.stage is PowerStage.STARTING):
        return
    if event.failure:
        key = "power_start" if event.starts else "power_stop"
        _give_up(state, node, f"{key} failed: {event.failure}")
    elif power.stage is PowerStage.STOPPING:
        power.stage, node.power_fault = PowerStage.ASLEEP, ""
        demands.node_changed(state, node)


def _is_chosen(state: HeadState, node: Node) -> bool:
    patterns = state.config.power_nodes or ["*"]
    return any(fnmatchcase(node.name, pattern) for pattern in patterns)


def _may_sleep(state: HeadState, node: Node) -> bool:
    """Not one that needs an administrator, nor one of 0.1.0, whose return could not be told."""
    is_well = node.info.available and node.state is NodeState.READY and not node.record.reboot
    return is_well and node.is_idle and bool(node.daemon_id) and _is_chosen(state, node)


def _wanted_nodes(state: HeadState) -> set[str]:
    """Those that the next pass would use if every node were awake, with the sleeping ones last."""
    if not (len(state.queue.waiting) or state.queue.wants_more):
        return set()
    real, by_name = planning.cluster(state), state.nodes.by_name
    nodes = {}
    for name in sorted(real.nodes, key=lambda name: _drowsiness(by_name[name])):
        info = real.nodes[name]
        nodes[name] = replace(info, available=True, reconnecting=False) if info.is_asleep else info
    parking = state.queue.waiting.parking
    parking.end_pass()
    waiting = planning.waiting(state, skip_parked=True)
    decided = plan(replace(real, nodes=nodes), waiting, state.now)
    parking.end_pass()
    return {name for each in (*decided.assignments, *decided.loans) for name in each.placement}


def _drowsiness(node: Node) -> int:
    power = node.record.power
    if power is None:
        return 0
    return {PowerStage.STARTING: 1, PowerStage.ASLEEP: 2, PowerStage.STOPPING: 3}[power.stage]


def _enter(state: HeadState, node: Node, stage: PowerStage) -> None:
    starts = stage is PowerStage.STARTING
    node.record.power = PowerRecord(stage, state.now, node.daemon_id)
    state.log(f"Node {node.name} is {'started for work' if starts else 'stopped to save power'}.")
    _run_program(state, node, starts=starts)
    demands.node_changed(state, node)


def _run_program(state: HeadState, node: Node, *, starts: bool) -> None:
    node.has_run_power_program = True
    state.effects.append(RunPowerProgram(node.name, starts))


def _advance(state: HeadState, node: Node, power: PowerRecord) -> None:
    limit = state.config.power_timeout
    is_late = state.now > max(power.since, state.nodes.watched_since) + limit
    if not state.config.power_start:
        _give_up(state, node, "Power saving was switched off while it slept, so start it by hand")
    elif power.stage is PowerStage.ASLEEP:
        if is_late and node.connected and node.last_seen > power.since + limit:
            _give_up(state, node, f"It still ran {format_duration(limit)} after power_stop")
    elif not node.has_run_power_program:  # The head has restarted since.
        _run_program(state, node, starts=power.stage is PowerStage.STARTING)
    elif is_late and power.stage is PowerStage.STARTING:
        _give_up(state, node, f"It was not back {format_duration(limit)} after power_start")


def _give_up(state: HeadState, node: Node, why: str) -> None:
    """From here on it is like any node: Ready if it is there, and Unreachable if it is not."""
    node.record.power, node.power_fault, node.used_at = None, f"{why.rstrip('.')}.", state.now
    state.log(f"Node {node.name}: {node.power_fault}")
    demands.node_changed(state, node)
