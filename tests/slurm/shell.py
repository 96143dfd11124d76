"""A user's shell with the Slurm command names first on its PATH."""

import subprocess
import tempfile
from pathlib import Path

from tests.support.live import PATIENCE, wait_until


class Shell:
    def __init__(self, env, parent, prefix=()):
        self.env, self.prefix = env, prefix
        self.folder = Path(tempfile.mkdtemp(dir=parent))

    @classmethod
    def on(cls, cluster):
        shims = cluster.folder / "slurm-bin"
        if not shims.exists():
            cluster.out("shims", "slurm", shims)
        return cls({**cluster.env, "PATH": f"{shims}:{cluster.env['PATH']}"}, cluster.work)

    def start(self, line, **options):
        return subprocess.Popen(
            [*self.prefix, "bash", "-c", line],
            env=self.env,
            cwd=self.folder,
            text=True,
            stdin=subprocess.DEVNULL,
            **{"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **options},
        )

    def run(self, line):
        with self.start(line) as process:
            try:
                out, err = process.communicate(timeout=PATIENCE)
            finally:
                process.kill()
        assert "Traceback" not in err, err
        return subprocess.CompletedProcess(line, process.returncode, out, err)

    def out(self, line):
        done = self.run(line)
        assert done.returncode == 0, f"{line}: {done.stdout}{done.stderr}"
        return done.stdout

    def batch(self, options, body):
        """Run a script to its good end, and return what it printed."""
        (self.folder / "job.sh").write_text(f"#!/bin/bash\nset -e\n{body}\n")
        done = self.run(f"sbatch -W -o job.out {options} job.sh")
        assert done.returncode == 0, done.stderr + self.read("job.out")
        return self.read("job.out")

    def submit(self, line):
        return int(self.out(f"sbatch --parsable {line}"))

    def read(self, name):
        path = self.folder / name
        return path.read_text() if path.exists() else ""

    def wait_for(self, line, expected):
        wait_until(lambda: self.out(line).split() == expected.split(), f"{line}: {expected}")
