"""Every kind of request that writes, sent at any moment by anyone. Many are refused."""

from hpcnode.model.checks.templates import Template
from hpcnode.model.resources import NodeFacts
from hpcnode.model.specs import JobSpec, Origin, TaskSpec
from hpcnode.model.states import Priority
from hpcnode.model.sweep import parse_sweep
from hpcnode.model.units import Span
from hpcnode.protocol import admission, node, portal, sites
from hpcnode.protocol import requests as r
from hpcnode.protocol.admin import authority, reservations, standby, tokens, users
from hpcnode.protocol.experiments import Resubmit
from hpcnode.protocol.instances import ModifyInstances
from hpcnode.protocol.step_records import BeginStep, EndStep
from tests.simulation.cluster import ANONYMOUS
from tests.simulation.head import ADMIN
from tests.simulation.invariants import require
from tests.simulation.users import USERS
from tests.simulation.workload import SECRETS, TEMPLATE

_NO_JOB = 999


class Meddler:
    def __init__(self, workload):
        self.world, self.users, self.workload = workload.world, workload.users, workload
        self.pick, self.maybe = workload.pick, workload.maybe

    def every_request(self, job):
        """One of each kind that is drawn below."""
        draws = (self._cancel, self._requeue, self._modify, self._add)
        draws += (self._submit, self._signal, self._delete, self._resubmit)
        draws += (self._modify_instances, self._begin_step, self._end_step)
        return [*(draw(job) for draw in draws), *self._cluster_requests()]

    # With jobs, mostly by their owners, and whatever their phase.

    def meddle_with_a_job(self):
        job = self.pick(list(self.users.owners) or [_NO_JOB])
        caller = self.users.owners.get(job, ADMIN) if self.world.chance(0.8) else self.pick(USERS)
        draws = (self._cancel, self._requeue, self._modify, self._add) * 3
        draws += (self._modify_instances,) * 3
        draw = self.pick(
            (*draws, self._requeue, self._submit, self._signal, self._delete, self._resubmit, None)
        )
        if draw:
            self.users.send(caller, draw(job), job=job)
        else:
            self._look_at(job)

    def _target(self, job):
        task = self.maybe(0.5, 1, 1, 2, 2, 9)
        return r.Instances(job, task, self.maybe(0.4, parse_sweep("1-5:2")) if task else None)

    def _secrets(self):
        return self.pick((SECRETS, {}))

    def _changes(self):
        other_job = self.pick([*self.users.owners, _NO_JOB])
        choices = (
            ("priority", self.pick(list(Priority))),
            ("runtime", self.pick((1.0, 30.0, 0.0))),
            ("hold", self.pick((True, False))),
            ("cores", self.pick((Span(1, 2), Span(4, 4), Span(99, 99)))),
            ("excluded_nodes", [self.pick(self.workload.node_names)]),
            ("after", [other_job]),
            ("template", TEMPLATE),
        )
        return JobSpec(**dict(self.world.random.sample(choices, self.pick((1, 1, 2)))))

    def _cancel(self, job):
        flags = {flag: self.world.chance(0.12) for flag in ("force", "graceful", "finish")}
        return r.Cancel(self._target(job), **flags)

    def _requeue(self, job):
        return r.Requeue(self._target(job), self.world.chance(0.2), self._secrets())

    def _modify(self, job):
        clear, most = self.maybe(0.15, ["runtime"], ["colour"]) or [], self.maybe(0.15, 0, 1, 3)
        return r.ModifyJob(job, self._changes(), clear, max_parallel=most)

    def _resubmit(self, job):
        """Always refused, since nobody would watch the copy."""
        too_large = TaskSpec(cores=Span(99, 99))
        changes = JobSpec(site="local", after=[_NO_JOB])
        return Resubmit(job, changes, too_large, [], self.world.chance(0.5), self._secrets())

    def _add(self, job):
        state = self.workload.head.state
        entry = state and state.jobs.by_id.get(job)
        earlier = [task.spec for task in entry.tasks] if entry else []
        tasks = [self.workload.task(earlier) for _ in range(self.pick((1, 1, 2)))]
        if self.world.chance(0.2):
            tasks.append(TaskSpec(command=["true", "1"], depend=["nobody"]))
        return r.AddTasks(job, tasks, Origin(env=(f"NEW={self.pick('abc')}",)))

    def _submit(self, job):
        return r.SubmitJob(job, self.maybe(0.5, self._changes()), self._secrets())

    def _signal(self, job):
        return r.SendSignal(self._target(job), self.pick(("USR1", "USR1", "NOSUCH")))

    def _modify_instances(self, job):
        hold = self.pick((True, True, False, None))
        return ModifyInstances(self._target(job), hold, self.maybe(0.3, -1.0, 0.5, 20.0))

    def _begin_step(self, job):
        return BeginStep(job, 1, 0, "step", ["nowhere"], 1, 1)

    def _end_step(self, job):
        return EndStep(job, 0, 0, 0, 0)

    def _delete(self, job):
        return r.DeleteJob(job)

    def _look_at(self, job):
        def check_counts(views):
            for view in views:
                require(min(view.counts.values()) >= 0, 2, f"it is shown as {view}", job)

        def check_job(view):
            times = [t for t in (view.submitted_at, view.started_at, view.ended_at) if t]
            require(times == sorted(times), 2, f"it is shown as {view}", job)
            check_counts([view])

        self.users.send(ADMIN, r.ViewJob(job), check_job, job=job)
        self.users.send(ADMIN, r.ListTasks(job), check_counts, job=job)
        self.users.send(ADMIN, r.WhyJob(job), job=job)

    # With the cluster. Those of several parts may have a good part before a bad one.

    def meddle_with_the_cluster(self):
        caller = ADMIN if self.world.chance(0.75) else self.pick((*USERS, ANONYMOUS))
        self.users.send(caller, self.pick(self._cluster_requests()))

    def _cluster_requests(self):
        pick = self.pick
        name, seconds = pick(self.workload.node_names), pick((60.0, -1.0))
        good_param = pick(({"max_jobs_per_user": "1"}, {"fair_share_half_life": "1h"}))
        defaults = JobSpec(project=pick("pq"), runtime=pick((40.0, -1.0)))
        return (
            r.ChangeNodes([name], pick(("pause", "resume", "approve", "melt"))),
            r.ChangeNodes([name, "nowhere"], pick(("pause", "remove"))),
            r.CreateJobs([JobSpec(after=[_NO_JOB], tasks=[TaskSpec(command="true")])], Origin()),
            r.RebootNodes([name], pick((0, 1))),
            r.MakeNodeToken(seconds=seconds),
            standby.MakeStandbyToken(seconds),
            standby.JoinAsStandby("no token", standby.HeadAddress("id", "second", [])),
            standby.RemoveStandby(),
            r.SetParams(good_param | pick(({}, {"colour": "red"}, {"grace_period": "soon"}))),
            r.SetEnv({"GOOD": pick("ab")} | pick(({}, {"NOT=GOOD": "c"}))),
            node.Join("no token", pick((name, "newcomer")), b"", NodeFacts(cores=1, memory=1)),
            admission.PutTemplate(Template(name=pick((TEMPLATE, "Default")), defaults=defaults)),
            admission.PutTemplate(Template(name=TEMPLATE)),
            admission.DeleteTemplate(pick((TEMPLATE, "Default"))),
            admission.ChangeAccess(TEMPLATE, ["ann", "bo"], pick(("grant", "deny", "remove"))),
            admission.MakeLoginToken(pick(("", "nobody")), seconds),
            portal.MakeApiKey(seconds),
            portal.AnnouncePortal("no address"),
            portal.WithdrawPortal("no pass"),
            portal.MakePortalLink(),
            portal.OpenSession(link="no link"),
            admission.RedeemToken("no token"),
            admission.RevokeLogins(pick(("ann", "bo"))),
            reservations.AddReservation("odd", seconds, nodes=[name, "nowhere"]),
            reservations.RemoveReservation(pick(("r1", "r2"))),
            users.SuspendUser(pick(("ann", "")), "two\nlines"),
            users.ResumeUser("ann"),
            users.SetNotice(pick(("Down on Friday.", "", "two\nlines"))),
            sites.MakeSiteToken(seconds),
            sites.AddSite("no token"),
            sites.JoinSite("no token", "elsewhere", b""),
            sites.MoveSite("nowhere"),
            tokens.RevokeToken("none"),
            authority.RotateAuthority(),
            authority.RetireAuthority(),
            authority.CatchUp(),
            sites.RemoveSite("nowhere"),
        )
