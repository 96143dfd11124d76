"""Using up a login token, and what follows when logins or a job's secrets count no more."""

from hpcnode.head.core import lifecycle
from hpcnode.head.core.handlers import on
from hpcnode.head.core.jobs import stopping
from hpcnode.head.events.access import (
    LoginSeen,
    LoginsRevoked,
    LoginTokenRedeemed,
    SecretsUnreadable,
)
from hpcnode.head.state.head_state import HeadState
from hpcnode.head.state.parts.access import API_KEY, BROWSER, LINK, LoginRecord
from hpcnode.head.state.records import Ending
from hpcnode.head.views.keys import tokens
from hpcnode.model.states import Cause, State
from hpcnode.protocol.admission import Revocation
from hpcnode.protocol.requests import Cancel, Instances

_MOST_LISTED = 100  # of one user. One that is dropped still counts, and returns when it is used.


@on(LoginSeen)
def _on_seen(state: HeadState, event: LoginSeen) -> None:
    access, credential = state.access, event.credential
    if credential.id not in access.logins:
        _make_room(state, credential.user)
        record = LoginRecord(credential.user, credential.issued_at, event.address)
        access.logins.put(credential.id, record)
    if event.is_behind:
        access.behind.put(f"session {credential.id}", True)
    else:
        access.behind.remove(f"session {credential.id}")


def _make_room(state: HeadState, user: str) -> None:
    """A revoked one stays for good, since `login_lifetime` may be raised."""
    live = tokens.live_logins(state)
    own = [key for key, login in live.items() if login.user == user]
    own.sort(key=lambda key: live[key].issued_at, reverse=True)
    logins = state.access.logins
    expired = [key for key, login in logins.items() if key not in live and not login.is_revoked]
    for key in (*expired, *own[_MOST_LISTED - 1 :]):
        logins.remove(key)
        state.access.behind.remove(f"session {key}")


@on(LoginTokenRedeemed)
def _on_redeemed(state: HeadState, event: LoginTokenRedeemed) -> None:
    tokens.check(state, "login", event.secret)  # Someone may have used it meanwhile.
    state.access.tokens.remove(tokens.key_of(event.secret))


@on(LoginsRevoked)
def _on_revoked(state: HeadState, event: LoginsRevoked) -> Revocation:
    access = state.access
    access.revocations.put(event.user, access.revocations.get(event.user, 0) + 1)
    for key, grant in list(access.tokens.items()):
        if grant.subject == event.user and grant.purpose in ("login", API_KEY, BROWSER, LINK):
            access.tokens.remove(key)
    for key in [key for key, login in access.logins.items() if login.user == event.user]:
        access.logins.remove(key)
    done = Revocation(event.user, [], [])
    for job_id in event.jobs:
        job = state.jobs.by_id[job_id]
        if job.record.state is State.RUNNING:
            done.running.append(job_id)
        else:
            cancel = Cancel(Instances(job_id), "the login that it came through was revoked.")
            stopping.cancel(state, job, cancel, event.by)
            done.cancelled.append(job_id)
    state.log(f"{event.by} revoked the logins of {event.user}.")
    return done


@on(SecretsUnreadable)
def _on_secrets_unreadable(state: HeadState, event: SecretsUnreadable) -> None:
    job = state.jobs.by_id.get(event.job)
    if job and not job.record.state.has_ended:
        message = "Its login or secrets cannot be opened: the head's key has changed. Requeue it."
        lifecycle.halt(state, job, Ending(State.FAILED, Cause.REJECTED, message, True))
