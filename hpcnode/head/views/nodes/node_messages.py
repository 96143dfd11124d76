"""In words: why a node takes no work, or what is being done to it."""

from hpcnode.head.state.entities import Node
from hpcnode.head.state.records import PowerStage, RebootStage

_REBOOT = {
    RebootStage.WAITING: "It waits for its turn to reboot.",
    RebootStage.DRAINING: "It reboots when its jobs have ended.",
    RebootStage.ORDERED: "It is rebooting.",
    RebootStage.RETURNED: "It has rebooted.",
}
_POWER = {
    PowerStage.STOPPING: "Going to sleep to save power.",
    PowerStage.ASLEEP: "Asleep to save power. It is started when work waits.",
    PowerStage.STARTING: "Starting after its sleep.",
}


def message_of(node: Node) -> str:
    record = node.record
    parts = [node.fault, record.reason, node.power_fault]
    if record.reboot:
        parts.append(record.reboot.failure or _REBOOT[record.reboot.stage])
    if record.power:
        parts.append(_POWER[record.power.stage])
    return " ".join(filter(None, parts))
