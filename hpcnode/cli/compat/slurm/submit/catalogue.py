"""Every option of sbatch, srun and salloc, and what becomes of it. The manual's table is this one.

A row has the spellings as `Options` reads them, the commands (b for sbatch, r for srun, a for
salloc) and a note. A row without the last two shares those of the row above.
"""

from collections.abc import Iterator
from typing import NamedTuple

from hpcnode.cli.compat.slurm import InformationWanted
from hpcnode.cli.compat.slurm.options import Given, Options, long_name

HONOURED, HINT, REFUSED = "honoured", "hint", "refused"
COMMANDS = {"b": "sbatch", "r": "srun", "a": "salloc"}

_ROWS = {
    HONOURED: """
n,ntasks=               bra  `--cores`, with the next row.
c,cpus-per-task=        bra  `--cores-per-rank`.
N,nodes=                bra  `--nodes`.
ntasks-per-node|tasks-per-node=  bra  `--cores-per-node` or `--max-cores-per-node`.
mincpus=
sockets-per-node|minsockets=  bra  With `-N` and no task count, their product is a node's tasks.
cores-per-socket|mincores=
threads-per-core|minthreads=
B,extra-node-info=
O,overcommit            bra  All the tasks on a node share the CPUs of one.
exclusive?              bra  `--exclusive`. With `=user` or `=mcs`, too, the nodes are the job's.
mem=                    bra  `--memory` or `--memory-per-core`.
mem-per-cpu=
mem-per-gpu=
gres=                   bra  `--gpus` and its kin, `--gpu-model`, and `--gpu-memory` for `VRAM`.
G,gpus=
gpus-per-node=
gpus-per-socket=
gpus-per-task=
cpus-per-gpu=           bra  Counted from the GPUs.
ntasks-per-gpu=
tres-per-task=          bra  For `cpu` and `gres/gpu`.
gpu-bind|gpu_bind=      bra  `none`, `single`, `per_task`, `map_gpu`, `mask_gpu`; others are hints.
tres-bind=
m,distribution=         bra  The order of the nodes. That of a node's CPUs is always `block`.
p,partition=            bra  `--node-groups`, or the template `partition-NAME`.
C,constraint=           bra  Node groups, with and, or, parentheses, brackets and counts.
batch=                  b    A constraint on all the job's nodes.
w,nodelist=             bra  `--asked-nodes`, `--required-nodes` and `--excluded-nodes`.
F,nodefile=
x,exclude=
reservation=            bra  `--reservation`.
L,licenses=             bra  `--license`.
A,account=              bra  `--project`.
q,qos=                  bra  The template `qos-NAME`. Without one, it is recorded for filters.
J,job-name=             bra  Recorded.
comment=
wckey=
extra=
mail-type=              bra  `--notify`, to the job's owner, where the cluster has `[notify]`.
mail-user=
t,time=                 bra  `--runtime`.
deadline=               bra  A job that starts too late to end by then fails at once.
signal=                 bra  `--warn-signal`, `--warn-before` and `--warn-target`.
b,begin=                bra  `--hold-until` and `--hold`.
H,hold
nice?                   bra  `--priority BelowNormal` above 0, and `AboveNormal` below.
priority=               bra  `0` is `--hold`, and an administrator's `TOP` is `--priority Highest`.
d,dependency=           bra  `--after` and its kin, such as `--after-instances`.
kill-on-invalid-dep=    bra  `yes` always holds, and `no` is a hint.
wait-all-nodes=         ba   It always holds.
M,clusters|cluster=     b    `--site`, if it names a linked site. Other names are hints.
a,array=                b    `--sweep` and `--max-parallel`.
requeue?                b    `--rerunnable` and `--no-rerunnable`.
no-requeue
container=              bra  `--container` and `--mount`, for a whole job or for one step.
container-image=
container-mounts=
container-env=
container-name=         bra  Later steps get its image, but not what was changed in it.
container-workdir=      r    As in Pyxis.
container-mount-home    bra  It always holds.
container-readonly
no-container-remap-root
no-container-entrypoint
get-user-env?           ba   The variables of a login shell on the node are added.
D,chdir|workdir=        bra  As in Slurm.
Q,quiet
v,verbose
h,help
usage
V,version
export=                 br   As in Slurm.
i,input=
o,output=
e,error=
open-mode=
test-only               br   The options are checked, and nothing is submitted.
export-file=            b    As in Slurm.
ignore-pbs
parsable
W,wait
wrap=
cpu-bind|cpu_bind=      r    `cores`, `threads` and `none`. Other bindings are hints.
mpi=                    r    `none` turns MPI support off. Otherwise every library is served.
W,wait=                 r    As in Slurm.
K,kill-on-bad-exit?
l,label
u,unbuffered
r,relative=
E,preserve-env|preserve-slurm-vars
exact
overlap
multi-prog
pty?
jobid=
x11?                    ra   `--x11`, for a new job's first node.
external-launcher       r    `--overlap`.
I,immediate?            ra   The command fails if there is no room in time.
""",
    HINT: """
M,clusters|cluster=     ra   The job runs on this cluster.
cluster-constraint=     bra  The job runs on this cluster, or at the site that -M names.
hint=                   bra  Each task gets the CPUs of --cpus-per-task, wherever they are free.
ntasks-per-core=
ntasks-per-socket=
mem-bind|mem_bind=
S,core-spec=
thread-spec=
gres-flags=
accel-bind=             r    Each task gets the CPUs of --cpus-per-task, wherever they are free.
whole
contiguous              bra  The scheduler chooses among the nodes that fit.
switches=
network=
prefer=
spread-job
use-min-nodes
segment=
spread-segments
consolidate-segments
s,oversubscribe|share   bra  Jobs share nodes unless they say --exclusive, and never share a CPU.
mcs-label=
checkpoint=             br   Slurm no longer has it either. See `--checkpointable`.
checkpoint-dir=
cpu-freq=               bra  Nodes run as they are, and are not retuned or rebooted for a job.
gpu-freq=
power=
reboot
delay-boot=
profile=                bra  `hpcnode job view` shows what a job used.
acctg-freq=
time-min=               bra  The job gets the whole of --time.
tmp=                    bra  Free disk space is not checked. $SLURM_TMPDIR is the job's own folder.
propagate?              br   Tasks always inherit your resource limits.
k,no-kill?              bra  A job that loses a node is ended or queued again.
oom-kill-step?          bra  The memory limit is the job's, not a step's.
mem-update=             bra  The job keeps the memory that it asked for.
resv-ports?             bra  MPI libraries find free ports. SLURM_STEP_RESV_PORTS is not set.
stepmgr                 ba   It tunes a part of Slurm that hpcnode does not have.
container-id=           bra  Each job or step has a container of its own.
container-type=
no-container-mount-home bra  A container always shows your home folder.
bcast?                  r    The program must be at the same path on every node.
bcast-exclude=
compress?
send-libs?
X,disable-status        r    An interrupt goes straight to the tasks.
quit-on-interrupt
msg-timeout=            r    It tunes a part of Slurm that hpcnode does not have.
T,threads=
slurmd-debug=
bell                    a    The terminal does not ring.
no-bell
K,kill-command?         a    The command is ended with its job.
""",
    REFUSED: """
uid=                    bra  Submit as that user, or under `newgrp`.
gid=
bb=                     bra  Copy the data in the script, to and from $SLURM_TMPDIR.
bbf=
resources=              bra  Use --licenses for a counted resource.
container-workdir=      ba   Change folder in the script, or give it to srun.
container-entrypoint    bra  Name that program in the command.
container-remap-root    bra  Build the image beforehand: a job cannot change it.
container-writable
container-save=
prolog=                 r    Put those commands in a script, and run that.
epilog=
task-prolog=
task-epilog=
wait-for-children       r    End the command with `wait`.
het-group|pack-group=   r    Use --multi-prog, or a job for each part.
Z,no-allocate           r    Use `hpcnode clusrun`.
no-shell                a    Use `sbatch --wrap 'sleep infinity'`, and then `srun --jobid`.
""",
}


class OptionRow(NamedTuple):
    spelling: str
    commands: str
    treatment: str
    note: str


def entries() -> Iterator[OptionRow]:
    commands = note = ""
    for treatment, rows in _ROWS.items():
        for row in rows.strip().split("\n"):
            spelling, *rest = row.split(None, 2)
            commands, note = rest or (commands, note)
            yield OptionRow(spelling, commands, treatment, note)


class JobOptions(Options):
    """Those of one command."""

    def __init__(self, command: str) -> None:
        letter = next(letter for letter, name in COMMANDS.items() if name == command)
        own = [entry for entry in entries() if letter in entry.commands]
        super().__init__(" ".join(entry.spelling for entry in own))
        self.command = command
        self.entries = {long_name(entry.spelling): entry for entry in own}

    def parse_command_line(self, words: list[str]) -> tuple[Given, list[str]]:
        given, operands = self.parse(words)
        if name := given.last_of("help", "usage", "version"):
            raise InformationWanted(name)
        return given, operands

    def help(self) -> str:
        headings = {
            HONOURED: "These options of Slurm's are supported:",
            HINT: "These are accepted, and change nothing:",
            REFUSED: "These are refused:",
        }
        lines = []
        for treatment, heading in headings.items():
            names = [name for name, entry in self.entries.items() if entry.treatment == treatment]
            lines += [heading, *self.help_lines(names), ""]
        return "\n".join(lines)
