"""Tokens and logins are listed, revoked one by one, and warned of before they expire."""

import pytest

from hpcnode.head.core.nodes import sessions
from hpcnode.head.state.callers import Caller, Role
from hpcnode.head.state.head_state import HeadState
from hpcnode.head.state.parts.access import AUTHORITY_KEY, LoginRecord, TokenGrant
from hpcnode.head.state.records import NodeRecord, PowerRecord, PowerStage
from hpcnode.head.views.keys import expiry
from hpcnode.model.settings.config import HeadConfig
from hpcnode.security import certificates
from tests.faults.peers import FACTS
from tests.keys.machines import log_in
from tests.support.live import wait_until
from tests.support.needs import needs_root

DAY = 86400.0


@pytest.mark.slow
def test_a_revoked_token_or_login_stops_counting_and_the_others_do_not(make_cluster):
    cluster = make_cluster()
    token = cluster.out("node", "token", "--ttl", "1h").strip()
    lost, kept = log_in(cluster, "lost"), log_in(cluster, "kept")
    listed = cluster.json("token", "list")
    assert [each["kind"] for each in listed] == ["node", "session", "session"]
    for each in listed[:2]:
        assert cluster.json("token", "revoke", each["id"]) == each
    assert "token list" in cluster.run("token", "revoke", token).stderr
    assert token not in cluster.out("audit")

    cluster.head.kill()
    cluster.start_head()
    assert cluster.json("token", "list", env=kept) == listed[2:]
    assert "was revoked" in cluster.run("job", "list", env=lost).stderr
    join = cluster.run("compute", "--state-dir", cluster.folder / "new", "--join", token)
    assert "was revoked" in join.stderr

    cluster.out("cluscfg", "setparams", "login_lifetime=20d")
    assert "Warning: The login of" in cluster.out("cluscfg", "view")
    assert "The login of" in cluster.run("doctor").stdout
    cluster.head.stop()
    cluster.start_head()
    wait_until(lambda: "The login of" in cluster.head.text())


@needs_root
@pytest.mark.slow
def test_users_see_and_revoke_only_their_own(users, make_cluster):
    cluster, (ann, bo) = make_cluster(), users
    cluster.out("node", "token")
    log_in(cluster, "laptop", ann.name)
    [own] = cluster.json("token", "list", user=ann)
    assert cluster.json("token", "list", user=bo) == []
    for each in cluster.json("token", "list"):
        assert cluster.run("token", "revoke", each["id"], user=bo).returncode == 1
    assert cluster.json("token", "revoke", own["id"], user=ann) == own


def test_each_warning_begins_a_month_before_the_end():
    authority = certificates.new_authority()
    identity = certificates.identity_of(authority)
    began = identity.issued_at
    state = HeadState(HeadConfig(), began)
    access = state.access
    access.keys.put(AUTHORITY_KEY, authority)
    access.tokens.put("brief", TokenGrant("node", began + DAY, issued_at=began))
    access.tokens.put("long", TokenGrant("node", began + 200 * DAY, issued_at=began))
    access.logins.put("a", LoginRecord("ann", began, "laptop"))
    access.certified_until.put("ash", began + 365 * DAY)
    assert expiry.all_warnings(state) == []
    for end, words in (
        (began + 90 * DAY, "login of ann from laptop expires"),
        (began + 200 * DAY, "node token long expires"),
        (began + 365 * DAY, "node ash expires"),
        (identity.expires_at, "authority expires"),
    ):
        for days, is_warned in ((32, False), (30, True)):
            state.now = end - days * DAY
            assert (words in " ".join(expiry.all_warnings(state))) == is_warned

    state.now = began + 80 * DAY
    assert len(expiry.warnings_for(state, Caller(Role.USER, "ann"))) == 1
    assert expiry.warnings_for(state, Caller(Role.USER, "bo")) == []


def test_a_sleeping_nodes_certificate_gives_no_warning():
    state = HeadState(HeadConfig(), 0.0)
    node = sessions.enter(state, NodeRecord(name="ash", key_id="", facts=FACTS))
    state.access.certified_until.put("ash", DAY)
    assert expiry.cluster_warnings(state)
    node.record.power = PowerRecord(PowerStage.ASLEEP, 0.0, "daemon")
    assert expiry.cluster_warnings(state) == []
