"""Slurm as a contender, on its best settings for short work."""

import subprocess
import time
from contextlib import contextmanager

from tests.bench.rig import SLOTS
from tests.support.slurm import PrivateSlurm

# Slurm fills a freed slot at once only when an epilog reports. Without one it starts about one
# task a slot each second, whatever `SchedulerParameters` says.
_SETTINGS = {"Epilog": "/bin/true", "EpilogMsgTime": 0, "SchedulerType": "sched/builtin"}


@contextmanager
def slurm_driver(bench):
    with PrivateSlurm(bench.folder / "slurm", cores=SLOTS, settings=_SETTINGS) as slurm:
        user = [f"--setuid={bench.user.uid}", f"--setgid={bench.user.gid}"]

        def shell(script):
            options = bench.as_user
            argv = [*slurm.prefix, *user, "sh", "-ec", script]
            subprocess.run(argv, env=options["env"] | slurm.env, cwd=options["cwd"], check=True)

        def run(work, size):
            submit = "sbatch --quiet --output=/dev/null --wrap=/bin/true"
            began = time.perf_counter()
            if work == "sweep":
                shell(f"{submit} --array=1-{size}")
            else:
                shell(f"for n in $(seq {size}); do {submit}; done")
            shell('while [ -n "$(squeue --noheader)" ]; do sleep 0.1; done')
            seconds = time.perf_counter() - began
            states = slurm.run("squeue", "--noheader", "--states=all", "--format=%T").stdout
            assert set(states.split()) == {"COMPLETED"}, states
            return seconds

        yield run
