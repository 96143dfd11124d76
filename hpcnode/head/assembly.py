"""Putting the head's parts together, and handing each effect to the part that carries it out."""

import logging
from functools import partial
from pathlib import Path

import trio
from msgspec import structs

from hpcnode.head.admission import activation
from hpcnode.head.api import load_handlers
from hpcnode.head.auth import sealed
from hpcnode.head.events.nodes import AccountsChecked
from hpcnode.head.federation import catching_up, pending_steps, queue_driver
from hpcnode.head.federation.service import SiteLinks
from hpcnode.head.files.store import FileStore
from hpcnode.head.notifying.delivery import Notifier
from hpcnode.head.runtime import known_heads
from hpcnode.head.runtime.engine import Engine
from hpcnode.head.runtime.power import PowerPrograms
from hpcnode.head.runtime.service import Head
from hpcnode.head.state.effects import (
    AskActivation,
    CheckAccounts,
    DeliverNotifications,
    Disconnect,
    Effect,
    Log,
    RunPowerProgram,
    Send,
)
from hpcnode.head.state.parts.sites import AdmitGuest, FetchOutputs, HangUpOnSite, SendToSite
from hpcnode.model.errors import BadInput, HpcnodeError
from hpcnode.model.faults import WorkingOn
from hpcnode.model.specs import TaskSpec
from hpcnode.protocol import framing
from hpcnode.protocol import node as wire

log = logging.getLogger(__name__)

_TOO_LARGE = "This task is too large to send to a node. Put its data in a file."


def assemble(folder: Path, engine: Engine, nursery: trio.Nursery) -> Head:
    load_handlers()
    head = Head(folder, engine, nursery)
    head.add_part(FileStore(engine, nursery))
    head.add_part(known_heads.HeadChanges(head))
    head.add_part(SiteLinks(head))
    head.add_part(PowerPrograms(head))
    head.add_part(Notifier(head))
    engine.perform = partial(_perform, head)
    return head


def start_federation(head: Head) -> None:
    head.part(SiteLinks).dial_all()
    catching_up.start(head)
    head.spawn(pending_steps.release_unclaimed, head)
    head.spawn(queue_driver.serve, head)


def _perform(head: Head, effect: Effect) -> None:
    match effect:
        case Send(name, number, message):
            if session := head.nodes.current(name, number):
                session.send_frame(_framed(head, message))
        case Disconnect(name, number):
            if session := head.nodes.current(name, number):
                session.close_when_sent()
        case AskActivation():
            head.spawn(activation.ask, head, effect)
        case CheckAccounts():
            head.spawn(_check_accounts, head, effect)
        case DeliverNotifications():
            head.part(Notifier).wake()
        case RunPowerProgram():
            head.spawn(head.part(PowerPrograms).run, effect)
        case SendToSite() | HangUpOnSite():
            head.part(SiteLinks).perform(effect)
        case AdmitGuest(guest):
            head.spawn(pending_steps.admit, head, guest)
        case FetchOutputs(sent):
            head.spawn(pending_steps.fetch_outputs, head, sent)
        case Log(text):
            log.info(text)


def _framed(head: Head, message: wire.ToNode) -> bytes:
    if isinstance(message, wire.Settings):
        message = known_heads.settings(head, message)
    if not isinstance(message, wire.Work):
        return framing.frame(message)
    with WorkingOn(message.job.id):
        work = structs.replace(message, job=sealed.for_dispatch(head, message.job))
    try:
        return framing.frame(work)
    except BadInput:  # The lease is stored, so it would fail again after every roll-back.
        return framing.frame(_failing_instead(work))


async def _check_accounts(head: Head, question: CheckAccounts) -> None:
    owners = list(question.owners)
    try:
        unknown = await head.nodes.ask(question.node, wire.FindUnknownUsers(owners))
    except HpcnodeError:
        unknown = []
    head.engine.apply(AccountsChecked(question.node, owners, unknown))


def _failing_instead(work: wire.Work) -> wire.Work:
    """For a lease that alone fills a frame: its instances fail, and say why."""
    spec = TaskSpec(command=["/bin/sh", "-c", f"echo '{_TOO_LARGE}' >&2; exit 126"])
    leases = [structs.replace(message, spec=spec, items=[]) for message in work.leases]
    return structs.replace(work, job=structs.replace(work.job, env={}), origins={}, leases=leases)
