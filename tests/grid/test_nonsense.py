"""A linked site that talks nonsense, played by the test with a link that it was really given."""

import random
from collections import Counter

import pytest
import trio
from msgspec import msgpack

from hpcnode.head.apply import apply
from hpcnode.head.core import recovery
from hpcnode.head.core.jobs import submitting
from hpcnode.head.core.nodes import sessions
from hpcnode.head.events.batches import BatchEnded
from hpcnode.head.events.jobs import AdmittedJob
from hpcnode.head.events.sites import GuestAdmitted, SiteAdded, SiteConnected, SiteMessageReceived
from hpcnode.head.federation import dialling
from hpcnode.head.forwarding import sending
from hpcnode.head.state.parts.sites import AdmitGuest, DialledSite
from hpcnode.head.state.records import NodeRecord, Stored
from hpcnode.head.views import job_views
from hpcnode.model.checks.checked import check_new
from hpcnode.model.errors import HpcnodeError, NotPermitted
from hpcnode.model.ranges import RangeSet
from hpcnode.model.resources import NodeFacts
from hpcnode.model.settings.config import HeadConfig
from hpcnode.model.specs import JobSpec, Origin, TaskSpec
from hpcnode.model.states import Cause, NodeState, State
from hpcnode.model.sweep import parse_sweep
from hpcnode.model.units import Span
from hpcnode.protocol import files, framing, requests
from hpcnode.protocol import grid as m
from hpcnode.protocol import sites as wire
from hpcnode.protocol.connections.link import LINK_ERRORS
from hpcnode.protocol.node import Answer, Ask, Pong
from hpcnode.security import certificates
from hpcnode.security.tokens import parse_token
from tests.grid.sites import call, start, until, usage, view, view_of
from tests.support.live import wait_until


class Pretender:
    def __init__(self, site):
        self.key = certificates.new_key()
        trio.run(self._join, parse_token(call(site, wire.MakeSiteToken()), "site"))

    async def _join(self, token):
        self.dialled = DialledSite(token.addresses, await dialling.fetch_authority(token), "")
        join = wire.JoinSite(token.secret, "odd", certificates.public_key_of(self.key))
        async with dialling.connect(self.dialled) as link:
            self.dialled = dialling.with_certificate(self.dialled, await dialling.call(link, join))

    def say(self, *messages, raw=b"", ask=None):
        """Returns the answer to `ask`, or None if the head hung up."""
        return trio.run(self._say, messages, raw, ask or m.WhyGuest(0))

    async def _say(self, messages, raw, ask):
        async with dialling.connect(self.dialled, self.key) as link:
            await dialling.call(link, wire.OpenSiteLink(False))
            hello = await link.receive(m.Hello)
            await link.send(m.Hello(hello.epoch, 0, 0.0))
            try:
                for number, message in enumerate(messages, hello.number + 1):
                    await link.send(m.Envelope(hello.epoch, number, 1.0, msgpack.encode(message)))
                await link.stream.send_all(raw + framing.frame(Ask(1, ask.as_call())))
                while not isinstance(
                    frame := await link.receive(m.LinkMessage | Answer | Pong), Answer
                ):
                    pass
                return frame.reply
            except LINK_ERRORS:
                return None


@pytest.fixture(scope="module")
def home(make_module_site):
    return make_module_site("home", {"ash": 1}, accounts=0)


@pytest.fixture(scope="module")
def odd(home):
    return Pretender(home)


def offer(user="ann", **terms):
    spec = JobSpec(tasks=[TaskSpec(command="true")], **terms)
    return m.Offer(
        random.Random(str((user, terms))).getrandbits(30), 1, user, spec, [Origin()], [0], []
    )


def usage_report(job, user, seconds=1.0):
    return m.UsageReport(job, user, "", "n", 1, 1, seconds, seconds, 0.0, 0)


def backwards_report():
    news = [1, RangeSet([5, 1]), RangeSet(), RangeSet(), RangeSet()]
    return ["Report", 1, True, None, [], 1, [news], []]


@pytest.mark.parametrize(
    "message",
    [
        offer("root@home"),
        usage_report(1, "root", float("nan")),
        usage_report(1, "root", -1.0),
        backwards_report(),
        7,
    ],
    ids=["another site's user", "not a number", "negative time", "malformed set", "no message"],
)
def test_a_message_that_makes_no_sense_ends_the_connection_and_nothing_else(home, odd, message):
    assert odd.say(message) is None
    wait_until(lambda: "could not be read" in view_of(home, "odd").message)
    assert until(home, start(home, "true"), "Finished").nodes == ["ash"]
    assert odd.say() is not None


def test_random_bytes_end_the_connection(odd):
    for seed in range(10):
        body = random.Random(seed).randbytes(200)
        assert odd.say(raw=len(body).to_bytes(4) + body) is None
    assert odd.say(raw=b"\xff\xff\xff\xff") is None


def test_a_site_has_no_say_over_jobs_bills_or_files_that_are_not_its_own(home, odd):
    job = start(home, "true", hold=True)
    outcome = m.JobOutcome(State.FINISHED, Cause.SUCCESS, "")
    cancel = requests.Cancel(requests.Instances(job))
    report = m.JobReport(job, True, 1.0, [], 1, [], [], outcome)
    assert odd.say(
        report, usage_report(job, "root"), m.JobControl(job, "root", cancel), offer(immediate=True)
    )
    assert view(home, job).state == "Queued"
    assert usage(home, "--site", "odd") == {}
    assert not call(home, requests.ListJobs(owner="ann@odd"))
    for request in (
        cancel,
        wire.MakeSiteToken(),
        files.GetFiles([], "root"),
        files.ListOutputs(job),
    ):
        with pytest.raises(NotPermitted):
            odd.say(ask=request).result(object)
    with pytest.raises(HpcnodeError, match="was not sent there"):
        odd.say(ask=m.SendInputs(job, "root@home")).result(object)


@pytest.mark.slow
def test_no_damaged_message_breaks_the_core():
    """Each is refused as unreadable, or applied; anything else would roll the head back."""
    dice, some = random.Random(1), RangeSet([0, 2])
    sweep, target = parse_sweep("1-4"), requests.Instances(1, 1, parse_sweep("2-3"))
    spec = JobSpec(tasks=[TaskSpec(command="true", sweep=sweep, cores=Span(1, 2))], runtime=9.0)
    attempt = m.AttemptReport(1, 1, 1, "n", 1, 5.0, 9.0, Cause.SIGNAL, 9, 9, 1.0, 1, "")
    news = m.TaskUpdate(1, some, RangeSet([2, 3]), RangeSet(), RangeSet([3, 4]))
    messages = [
        m.Offer(
            1, 1, "ann", spec, [Origin()], [0], [m.PriorProgress(1, 4, some, some, some, [some])]
        ),
        m.JobControl(1, "ann", requests.Cancel(target), requests.SendSignal(target, "USR1")),
        m.JobReport(1, True, 5.0, ["n"], 1, [news], [attempt]),
        m.AttemptOutput(1, 1, 1, 1, msgpack.encode([[b"x"], None])),
        usage_report(1, "bo"),
        m.JobReport(1, True, 5.0, [], 1, [], [], m.JobOutcome(State.FAILED, Cause.SIGNAL, "")),
    ]
    outcomes = Counter()
    for _ in range(600):
        config = HeadConfig(site_name="home", sites={"odd": dice.choice(({}, {"cores": 2}))})
        state = recovery.recover(config, Stored(), 2e9)
        facts = NodeFacts(cores=2, memory=1, virtual_accounts=("v",))
        sessions.enter(
            state, NodeRecord(name="n", key_id="", facts=facts, approval=NodeState.READY)
        )
        apply(state, SiteAdded("odd", DialledSite([], "", "home")))
        apply(state, SiteConnected("odd", 1))
        epoch = state.sites.links["odd"].epoch
        apply(state, SiteMessageReceived("odd", 1, m.Hello(epoch, 0, 0.0)))
        ours = submitting.create(state, spec, Origin(), "bo", admin=False, submit=True, parents={})
        sending.send(state, ours, "odd")
        for message in messages:
            data = bytearray(msgpack.encode(message))
            data[dice.randrange(len(data))] = dice.choice((0, 1, 3, 5, 127, 192, 255))
            number = state.sites.links["odd"].received[0] + 1
            for version in (bytes(data), msgpack.encode(message)):
                try:
                    envelope = m.Envelope(epoch, number, 1.0, version)
                    apply(state, SiteMessageReceived("odd", 1, envelope))
                    outcomes["applied" if version == data else "mended"] += 1
                    break
                except framing.ProtocolError:
                    outcomes["refused"] += 1
            for effect in apply(state, BatchEnded()).effects:
                if isinstance(effect, AdmitGuest):
                    offer = effect.guest.offer
                    owner = f"{offer.user}@{effect.guest.site}"
                    outcomes["admitted"] += bool(
                        apply(
                            state,
                            GuestAdmitted(effect.guest, AdmittedJob(check_new(offer.spec)), owner),
                        )
                    )
            for job in state.jobs.by_id.values():
                assert min(job_views.job_view(state, job.record).counts.values()) >= 0
    assert min(outcomes[name] for name in ("applied", "refused", "admitted")) > 200
