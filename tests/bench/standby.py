"""What a standby costs, with both heads on this machine's disk and cores."""

import statistics
import subprocess
import time

from hpcnode.model.specs import JobSpec, Origin, TaskSpec
from hpcnode.protocol.requests import CreateJob, WaitJob
from tests.bench.rig import Finding, Sample, interleaved, rig, seconds_of
from tests.support.live import HPCNODE
from tests.support.two_heads import TwoHeads

_SWEEP = 10_000
_JOB = CreateJob(JobSpec(tasks=[TaskSpec(command="true")]), Origin(cwd="/"))
_HELD = CreateJob(JobSpec(hold=True, tasks=[TaskSpec(command="true")]), Origin(cwd="/"))


def _submission_ms(bench):
    with bench.cluster.connect() as cluster:
        return 1000 * statistics.median(
            seconds_of(cluster.connection.call, _HELD) for _ in range(200)
        )


def _pause(heads):
    """The longest that a job takes from its submission to its end, across a switch-over."""
    longest = 0.0
    with heads.cluster.connect() as cluster:
        heads.swap()
        argv = [HPCNODE, "standby", "promote"]
        with subprocess.Popen(argv, env=heads.cluster.env, stdout=subprocess.DEVNULL) as promote:
            is_last = False
            while not is_last:
                is_last, began = promote.poll() is not None, time.perf_counter()
                cluster.connection.call(WaitJob(cluster.connection.call(_JOB).job.id, seconds=60))
                longest = max(longest, time.perf_counter() - began)
    assert promote.returncode == 0
    heads.wait_until_in_step()
    return longest


def _compared(work, samples, unit, digits, target, is_met):
    ratio = samples["pair"].median / samples["one"].median
    pair, one = (samples[name].show(unit, digits) for name in ("pair", "one"))
    return Finding(work, f"{pair}; without, {one}: **{ratio:.2f} times**", target, is_met(ratio))


def with_standby(rounds):
    with rig() as one, rig() as pair, TwoHeads(pair.cluster) as heads:
        heads.make_standby()
        with one.driver("hpcnode") as alone, pair.driver("hpcnode") as paired:
            rates = interleaved(
                rounds,
                one=lambda: _SWEEP / alone("sweep", _SWEEP),
                pair=lambda: _SWEEP / paired("sweep", _SWEEP),
            )
        yield _compared("sweep with a standby", rates, "/s", 0, "0.8", lambda ratio: ratio >= 0.8)
        times = interleaved(
            rounds, one=lambda: _submission_ms(one), pair=lambda: _submission_ms(pair)
        )
        yield _compared("submission with a standby", times, " ms", 2, "2", lambda ratio: ratio <= 2)
        assert "out of step" not in heads.active.text().partition("is in step")[2]
        pauses = Sample([_pause(heads) for _ in range(rounds)])
        yield Finding("switch-over", pauses.show(" s", 2), "under 2 s", max(pauses.values) < 2)
