"""Every request against every kind of caller, over real connections."""

import json
from contextlib import contextmanager

import pytest
from msgspec import structs

from hpcnode.head.api import load_handlers
from hpcnode.head.runtime import registry
from hpcnode.model.checks.templates import DEFAULT
from hpcnode.model.specs import JobSpec, Origin, TaskSpec
from hpcnode.protocol import (
    admission,
    files,
    gpus,
    grid,
    overview,
    portal,
    sites,
    step_records,
    steps,
)
from hpcnode.protocol import node as wire
from hpcnode.protocol import requests as r
from hpcnode.protocol.admin import (
    accounts,
    audit,
    authority,
    backup,
    checkup,
    reservations,
    standby,
    tokens,
)
from hpcnode.protocol.admin import users as people
from hpcnode.protocol.admin.limit_views import ListLimits, ListProjects
from hpcnode.protocol.experiments import ListCommands, Resubmit
from hpcnode.protocol.heads import FindHeads
from hpcnode.protocol.instances import ModifyInstances
from hpcnode.protocol.results import ListResults
from hpcnode.security import certificates
from hpcnode.security.tokens import parse_token
from tests.faults.helpers import QUICK
from tests.faults.peers import FACTS, Network, ask, local
from tests.support.live import gate, wait_until
from tests.support.users import User

# A task is the owner, speaking through the node that runs the owner's job: "its node".
OWNER = {"owner", "task"}
ADMIN = {"administrator"}
STAFF = ADMIN | {"operator"}
USERS = OWNER | STAFF | {"other user"}
NODES = {"its node", "node", "pending node"}
SITE = {"site"}
ANYONE = USERS | NODES | SITE | {"no certificate"}
PASSWORD = "correct horse"
PORTAL = "http://127.0.0.1:5880"
NOWHERE = standby.HeadAddress("id", "second", [])
TASK = TaskSpec(command="true")


def table(s):
    """Who is let in, and how to make the request. `s` is the `Scene`."""
    job, draft, owner = s.running, s.draft, s.owner
    return {
        # Whoever holds the secret, or the key that the answer is of use to.
        wire.Join: (ANYONE, lambda: (s.secret(r.MakeNodeToken()), "new", s.public_key, FACTS)),
        standby.JoinAsStandby: (ANYONE, lambda: (s.secret(standby.MakeStandbyToken()), NOWHERE)),
        standby.ListHeads: (USERS, ()),
        FindHeads: (ANYONE, ()),
        wire.RenewLapsed: (ANYONE, lambda: ("ash", s.its_key)),
        sites.NameSite: (ANYONE, lambda: (s.secret(sites.MakeSiteToken()),)),
        sites.JoinSite: (ANYONE, lambda: (s.secret(sites.MakeSiteToken()), "new", s.public_key)),
        admission.CheckPassword: (ANYONE, lambda: (owner, PASSWORD)),
        admission.RedeemToken: (ANYONE, lambda: (s.secret(admission.MakeLoginToken(owner)),)),
        admission.SignIn: (ANYONE, lambda: (s.credential(),)),
        portal.Visit: (ANYONE, ()),
        portal.OpenSession: (ANYONE, (owner, PASSWORD)),
        portal.PresentKey: (ANYONE, lambda: (s.call(portal.MakeApiKey()).key,)),
        portal.WithdrawPortal: (ANYONE, lambda: (s.call(portal.AnnouncePortal(PORTAL)),)),
        # These would outlast the job for which a node speaks.
        portal.MakeApiKey: (USERS - {"task"}, ()),
        portal.MakePortalLink: (USERS - {"task"}, ()),
        portal.AnnouncePortal: (USERS - {"task"}, (PORTAL,)),
        # The queue is open to all users, without commands, environments or output.
        r.CreateJob: (USERS, (JobSpec(tasks=[TASK]), Origin(), False)),
        r.CreateJobs: (USERS, ([JobSpec(hold=True, tasks=[TASK])], Origin())),
        r.ListJobs: (USERS, ()),
        r.ViewJob: (USERS, (job,)),
        portal.ForecastJob: (USERS, (JobSpec(tasks=[TASK]),)),
        r.ListTerms: (USERS, ([job],)),  # It gives nothing for another's job.
        r.WhyJob: (USERS, (job,)),
        r.WaitJob: (USERS, (job, 0.0)),
        r.ListTasks: (USERS, (job,)),
        r.ViewTask: (USERS, (job, 1)),
        r.ReadEvents: (USERS, ()),
        r.ListNodes: (USERS, ()),
        gpus.ListGpus: (USERS, ()),
        gpus.ReadJobStats: (USERS, (job,)),
        r.ViewCluster: (USERS, ()),
        r.ListParams: (USERS, ()),
        r.ListEnv: (USERS, ()),
        reservations.ListReservations: (USERS, ()),
        admission.ListTemplates: (USERS, ()),
        files.ListApps: (USERS, ()),
        sites.ListSites: (USERS, ()),
        sites.ListVirtualJobs: (USERS, ()),
        sites.ReadUsage: (USERS, ()),
        ListLimits: (USERS, ()),
        ListProjects: (USERS, ()),
        overview.WatchOverview: (USERS, ("", 0.0)),
        tokens.ListTokens: (USERS, ()),
        tokens.RevokeToken: (USERS, ("none",)),
        # One user's work.
        r.ExportJob: (OWNER | ADMIN, (job,)),
        r.ReadOutput: (OWNER | ADMIN, (job,)),
        r.PeekOutput: (OWNER | ADMIN, (job,)),
        ListResults: (OWNER | ADMIN, (r.Instances(job),)),
        ListCommands: (OWNER | ADMIN, (r.Instances(job),)),
        Resubmit: (OWNER, (job, JobSpec(hold=True), TaskSpec())),
        r.ListFailures: (OWNER | ADMIN, (job,)),
        r.SendSignal: (OWNER | ADMIN, (r.Instances(job), "CONT")),
        r.AddTasks: (OWNER | ADMIN, (draft, [TASK], Origin())),
        r.ModifyJob: (OWNER | ADMIN, (draft, JobSpec(name="changed"))),
        r.SubmitJob: (OWNER | ADMIN, (draft,)),
        r.Cancel: (OWNER | STAFF, (r.Instances(draft),)),
        ModifyInstances: (OWNER | STAFF, (r.Instances(job), False)),
        step_records.BeginStep: (OWNER | ADMIN, (job, s.lease, 0, "a", ["ash"], 1, 1)),
        step_records.EndStep: (OWNER | ADMIN, (job, s.lease, 0, 0, 0)),
        step_records.ListSteps: (USERS, ([job],)),
        r.Requeue: (OWNER | ADMIN, (r.Instances(draft),)),
        r.DeleteJob: (OWNER | ADMIN, (draft,)),
        steps.Tether: (OWNER | ADMIN, (draft,)),
        steps.WatchTasks: (OWNER | ADMIN, (job,)),
        steps.FindAttempt: (OWNER | ADMIN, (job,)),
        steps.OpenStep: (OWNER, (job, s.lease, 0, "ash", steps.StepSpec(argv=["true"]))),
        checkup.FindMissingAccounts: (OWNER | ADMIN, (owner,)),
        admission.RevokeLogins: (OWNER | ADMIN, (owner,)),
        files.PutFiles: (OWNER | ADMIN | {"its node"}, ([], "batch", owner)),
        files.GetFiles: (OWNER | ADMIN | {"its node"}, ([], owner)),
        files.ListOutputs: (OWNER | ADMIN | {"its node"}, (job,)),
        files.MarkDelivered: (OWNER | ADMIN | {"its node"}, (job, None)),
        # The cluster.
        r.ChangeNodes: (STAFF, (["idle"], "pause")),
        r.RebootNodes: (ADMIN, (["nowhere"],)),
        r.MakeNodeToken: (ADMIN, ()),
        standby.MakeStandbyToken: (ADMIN, ()),
        standby.PromoteStandby: (ADMIN, ()),
        standby.RemoveStandby: (ADMIN, ()),
        r.SetParams: (ADMIN, ({"task_retry_count": "9"},)),
        reservations.AddReservation: (ADMIN, ("new", 60.0)),
        reservations.RemoveReservation: (ADMIN, ("none",)),
        r.SetEnv: (ADMIN, ({"A": "b"},)),
        admission.PutTemplate: (ADMIN, (structs.replace(DEFAULT, name="new"),)),
        admission.ChangeAccess: (ADMIN, ("Default", ["nobody"], "deny")),
        admission.DeleteTemplate: (ADMIN, ("Default",)),
        admission.MakeLoginToken: (ADMIN, (owner,)),
        accounts.ListTenancies: (ADMIN, ()),
        sites.MakeSiteToken: (ADMIN, ()),
        sites.AddSite: (ADMIN, ("not a token",)),
        sites.MoveSite: (ADMIN, ("nowhere",)),
        authority.ViewAuthority: (ADMIN, ()),
        authority.RetireAuthority: (ADMIN, ()),
        authority.RotateAuthority: (ADMIN, ()),
        sites.RemoveSite: (ADMIN, ("nowhere",)),
        audit.ReadAudit: (ADMIN, ()),
        people.SuspendUser: (ADMIN, ("no such user",)),
        people.ResumeUser: (ADMIN, (owner,)),
        people.ListSuspensions: (STAFF, ()),
        people.SetNotice: (ADMIN, ("Down on Friday.",)),
        checkup.ShowConfig: (ADMIN, ()),
        backup.MakeBackup: (ADMIN, ()),
        # Members. These facts are refused, so that the real node's connection is left standing.
        wire.NodeHello: (NODES, (structs.replace(FACTS, cores=0), "boot", "spool", [])),
        wire.Attach: (NODES, ("no such channel",)),
        wire.SpeakFor: ({"its node"}, (owner,)),
        files.KeepOutputs: (NODES, (0, 0, [])),
        steps.ConsultMembers: (NODES, (s.lease,)),
        wire.Renew: (NODES | SITE, ()),
        authority.CatchUp: (SITE, ()),
        sites.OpenSiteLink: (SITE, (True,)),
        grid.SendInputs: (SITE, (job, owner)),
        grid.WhyGuest: (SITE, (job,)),
        grid.PeekGuest: (SITE, (r.PeekOutput(job),)),
    }


def further_rows(s):
    """Requests for which it depends on the arguments who is let in."""
    draft = s.draft
    clusrun = JobSpec(immediate=True, tasks=[TaskSpec(command="true", required_nodes=["ash"])])
    return [
        (r.ModifyJob, (OWNER | STAFF, (draft, JobSpec(hold=False)))),
        (r.ModifyJob, (OWNER | STAFF, (draft, JobSpec(), ["priority"]))),
        (r.ModifyJob, (OWNER | ADMIN, (draft, JobSpec(hold=True, runtime=60.0)))),
        (ModifyInstances, (OWNER | ADMIN, (r.Instances(s.running), None, 60.0))),
        (r.Cancel, (OWNER | ADMIN, (r.Instances(draft), "", False, False, True))),
        (r.CreateJob, (ADMIN, (clusrun, Origin(cwd="/")))),
        (r.CreateJobs, (ADMIN, ([clusrun], Origin(cwd="/")))),
        (r.ChangeNodes, (STAFF, (["idle"], "resume"))),
        (r.ChangeNodes, (ADMIN, (["idle"], "approve"))),
        (r.ChangeNodes, (ADMIN, (["nowhere"], "remove"))),
    ]


class Scene:
    def __init__(self, cluster, owner, other, admin, operator):
        self.cluster, self.owner, self.network = cluster, owner.name, Network(cluster)
        self.call = cluster.connect().connection.call
        self.users = {
            "owner": owner,
            "other user": other,
            "administrator": admin,
            "operator": operator,
        }
        self.public_key = certificates.public_key_of(certificates.new_key())
        stored = json.loads((cluster.folder / "node-ash/membership.json").read_text())
        self.its_key = certificates.public_key_of(stored["key"].encode())
        self.identities = {
            "its node": (stored["key"] + stored["certificate"]).encode(),
            "node": self.network.join("idle", approve=True),
            "pending node": self.network.join("pending", approve=False),
            "site": self._link_a_site(),
            "no certificate": None,
        }
        with local(cluster, owner) as channel:
            spec = JobSpec(exclusive=False, tasks=[TaskSpec(command=gate("never"))])
            self.running = ask(channel, r.CreateJob(spec, Origin(cwd="/"))).job.id
            self.draft = ask(channel, r.CreateJob(spec, Origin(cwd="/"), False)).job.id
        self.lease = wait_until(lambda: self.call(steps.FindAttempt(self.running))).lease

    def _link_a_site(self):
        key, secret = certificates.new_key(), self.secret(sites.MakeSiteToken())
        with self.network.secure() as channel:
            joined = ask(channel, sites.JoinSite(secret, "far", certificates.public_key_of(key)))
        return key + joined.certificate

    def secret(self, request):
        purpose = type(request).__name__.removeprefix("Make").removesuffix("Token").lower()
        return parse_token(self.call(request), purpose).secret

    def credential(self):
        secret = self.secret(admission.MakeLoginToken(self.owner))
        return self.call(admission.RedeemToken(secret)).credential

    @contextmanager
    def connect(self, kind):
        if kind in self.users:
            opening = local(self.cluster, self.users[kind])
        else:
            opening = self.network.secure(self.identities["its node" if kind == "task" else kind])
        with opening as channel:
            if kind == "task":
                ask(channel, wire.SpeakFor(self.owner))
            yield channel

    def is_let_in(self, kind, request_type, arguments):
        request = request_type(*(arguments() if callable(arguments) else arguments))
        with self.connect(kind) as channel:
            code, cause, _ = channel.exchange(request, "", 60).error or ("", "", "")
        assert code != "error" and "could not be read" not in cause, (kind, request, cause)
        return code not in ("not_permitted", "login_needed")

    def everything(self):
        jobs = [
            (job.id, job.state, self.call(r.ExportJob(job.id))) for job in self.call(r.ListJobs())
        ]
        nodes = [(node.name, node.state) for node in self.call(r.ListNodes())]
        settings = (r.ListParams(), r.ListEnv(), admission.ListTemplates())
        return jobs, nodes, [self.call(request) for request in settings]


class Blank:
    running = draft = lease = 0
    owner = ""


def test_every_request_has_a_row():
    load_handlers()
    assert {request.wire_name() for request in table(Blank)} == set(registry.HANDLERS)


@pytest.fixture
def admin(users, folder):
    """An administrator by group, who is not root."""
    user = User(folder)
    yield user
    user.remove()


@pytest.fixture
def operator(users, folder):
    user = User(folder)
    yield user
    user.remove()


@pytest.mark.slow
def test_each_caller_may_make_just_the_requests_that_the_table_gives_it(
    admin, operator, users, make_cluster
):
    users[0].set_password(PASSWORD)
    config = {"admin_group": admin.name, "operator_group": operator.name, "params": QUICK}
    scene = Scene(make_cluster(config, nodes={"ash": 2}), *users, admin, operator)
    rows, before = [*further_rows(scene), *table(scene).items()], scene.everything()
    assert not [
        f"{kind} got in with {request.__name__}"
        for request, (allowed, arguments) in rows
        for kind in sorted(ANYONE - allowed)
        if scene.is_let_in(kind, request, arguments)
    ]
    assert scene.everything() == before
    assert not [
        f"{kind} was refused {request.__name__}"
        for request, (allowed, arguments) in rows
        for kind in sorted(allowed)
        if not scene.is_let_in(kind, request, arguments)
    ]
