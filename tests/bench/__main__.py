"""`make bench`: measure, and write the figures and the chart into docs/performance.md."""

import argparse
import os
import subprocess
import sys

from tests.bench import (
    forwarding,
    grid,
    growth,
    limits,
    many_nodes,
    portal,
    python_calls,
    ranks,
    report,
    scale,
    short_tasks,
    standby,
)
from tests.bench.rig import Rig

BENCHMARKS = {
    each.__name__: each
    for each in (
        short_tasks.sweep,
        short_tasks.distinct_tasks,
        short_tasks.chain,
        short_tasks.small_jobs,
        short_tasks.jobs_together,
        short_tasks.one_task,
        short_tasks.under_lab,
        python_calls.small_calls,
        python_calls.waiting_calls,
        grid.grid_job,
        scale.full_slots,
        scale.accept_a_million,
        scale.long_queue,
        limits.under_limits,
        growth.growth,
        many_nodes.thousand_nodes,
        ranks.start_ranks,
        forwarding.forwarded_stream,
        standby.with_standby,
        portal.portal_pages,
        portal.open_pages,
        scale.idle,
        scale.run_a_million,
    )
}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("names", nargs="*", help=f"some of: {', '.join(BENCHMARKS)}")
parser.add_argument("--rounds", type=int, default=5)
parser.add_argument("--no-write", action="store_true", help="only print the figures")
parser.add_argument("--preset", choices=["classic", "lab"], help="run under it, and only print")
options = parser.parse_args()
Rig.preset = options.preset or Rig.preset
if unknown := set(options.names) - BENCHMARKS.keys():
    parser.error(f"no such benchmark: {', '.join(unknown)}")
if os.geteuid() != 0:
    parser.error("needs root, for a network namespace and an ordinary user")

# The peers listen on every address, so everything runs in a network namespace of its own.
if os.readlink("/proc/self/ns/net") == os.environ.setdefault(
    "OUTER_NETWORK", os.readlink("/proc/self/ns/net")
):
    os.execvp("unshare", ["unshare", "--net", sys.executable, "-m", "tests.bench", *sys.argv[1:]])
subprocess.run(["ip", "link", "set", "lo", "up"], check=True)

for name in options.names or BENCHMARKS:
    # Run to its end first, since a benchmark may have given up root meanwhile.
    for finding in list(BENCHMARKS[name](options.rounds)):
        print(report.row(finding), flush=True)
        if not (options.no_write or options.preset):
            report.write_rows([finding])
            report.write_chart()
