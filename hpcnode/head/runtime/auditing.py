"""Which requests and refusals enter the audit trail. The dispatcher asks for each of them."""

import logging
import re
from collections import Counter
from typing import Any

import trio

from hpcnode.head.events.requests import Audited
from hpcnode.head.runtime import callers
from hpcnode.head.runtime.service import Head
from hpcnode.head.state.callers import Caller, Role
from hpcnode.head.state.commit import AuditKind
from hpcnode.model.errors import NotPermitted
from hpcnode.model.text import printable
from hpcnode.protocol import requests as r
from hpcnode.protocol.acts import Act
from hpcnode.protocol.admin.audit import ReadAudit
from hpcnode.protocol.admission import Login, SignIn
from hpcnode.protocol.experiments import ListCommands
from hpcnode.protocol.portal import NewKey, PresentKey
from hpcnode.protocol.requests import Request
from hpcnode.protocol.results import ListResults
from hpcnode.protocol.sites import SiteView
from hpcnode.security.tokens import without_tokens

log = logging.getLogger(__name__)

# Of each caller. Strangers can change their address, so they count as one caller as well.
REFUSALS_A_MINUTE, STRANGERS_REFUSALS_A_MINUTE = 30, 120
# Views ask these of any job, and do without the answer. So a refusal shows no attempt.
_INCIDENTAL = (r.ExportJob, r.ListFailures, ListCommands)
_COMMANDS: dict[type, str] = {
    r.CreateJob: "job submit",
    r.ReadOutput: "job output",
    ListResults: "job results",
    ReadAudit: "audit",
}


def _plain_act(request: Request[Any]) -> Act:
    """For a request that is recorded only when it is refused."""
    words = " ".join(re.findall("[A-Z][a-z]*", request.wire_name())).lower()
    job = getattr(getattr(request, "target", request), "job", "")
    return Act(_COMMANDS.get(type(request), words), str(job))


def _source_of(caller: Caller) -> str:
    if through := caller.certificate:
        return f"{through.role} {through.name} at {caller.address}"
    return caller.address or "local"


def _screened(act: Act) -> Act:
    """A token may have been pasted in the place of a name or a reason."""
    return act._replace(target=without_tokens(act.target), detail=without_tokens(act.detail))


async def act_of(head: Head, caller: Caller, request: Request[Any]) -> Act | None:
    """What is to be recorded if the request succeeds."""
    act = request.act()
    if act is None or act.job is None:
        return act
    record = (await head.records([act.job])).get(act.job)
    if record is None or (caller.owns(record) and not (act.uses_rights and caller.is_staff)):
        return None
    return act._replace(detail=f"owner={record.owner} {act.detail}".rstrip())


def record(head: Head, caller: Caller, act: Act, reply: object, *, writes: bool) -> None:
    user = reply.user if isinstance(reply, Login | NewKey) else caller.name
    if isinstance(reply, SiteView) and not act.target:  # A token does not name its site.
        act = act._replace(target=reply.name)
    act = _screened(act)
    if head.engine.fault and not writes:
        # Logins and backups go on while the disk fails, which is when they are needed most.
        said = f"{user} ({_source_of(caller)}): {act.action} {act.target} {act.detail}"
        log.warning(f"Not in the audit trail: {printable(said.rstrip()[:500])}")
        return
    kind = AuditKind.STAFF if caller.is_staff else AuditKind.OTHER
    head.engine.apply(Audited(kind, user, _source_of(caller), act))


class RefusalRecorder:
    def __init__(self, head: Head) -> None:
        self._head = head
        self._minute_began = float("-inf")
        self._counts: Counter[tuple[Role, str]] = Counter()
        self._strangers = 0

    async def record(self, caller: Caller, request: Request[Any], error: NotPermitted) -> None:
        act = request.act()
        if isinstance(request, SignIn):  # Every remote command makes one, so it has no act.
            act = Act("login", detail="by a cached login")
        elif isinstance(request, PresentKey):
            act = Act("login", detail="by a key or session")
        if act is None and (caller.role is not Role.USER or isinstance(request, _INCIDENTAL)):
            return
        room = self._take_room(caller)
        if not room:
            return
        act = act or _plain_act(request)
        user = caller.name
        # A name that is nobody's may be a misplaced password.
        if act.claimed_user and await callers.has_account(act.claimed_user[:256]):
            user = act.claimed_user[:256]
        words = ["Refused:", error.cause, act.detail]
        if room == 1:
            words.insert(0, "(No more are recorded this minute.)")
        act = _screened(act._replace(detail=" ".join(words).rstrip()))
        if not self._head.engine.fault:
            self._head.engine.apply(Audited(AuditKind.REFUSAL, user, _source_of(caller), act))

    def _take_room(self, caller: Caller) -> int:
        """How many more of this caller's may be recorded this minute, counting this one."""
        if trio.current_time() >= self._minute_began + 60:
            self._minute_began, self._strangers = trio.current_time(), 0
            self._counts.clear()
        key = (caller.role, caller.name or caller.address)
        room = REFUSALS_A_MINUTE - self._counts[key]
        if caller.role is Role.ANONYMOUS:
            room = min(room, STRANGERS_REFUSALS_A_MINUTE - self._strangers)
            self._strangers += room > 0
        if room:
            self._counts[key] += 1
        return room
