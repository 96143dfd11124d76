"""Batch scripts, with the lines that submit them. Each starts in a folder of its own.

The folder has `sub/`, and `kept` with one line. `variables` prints Slurm's variables, and
`ranks OPTION...` runs a step that prints each rank's place. In a file's name or text, a job's id
is recognised after `job`, `JOB `, `slurm-` or `ID=`.
"""

from typing import NamedTuple


class Case(NamedTuple):
    options: str = ""
    body: str = "variables"
    line: str = "sbatch script"

    @property
    def script(self):
        return f"#!/bin/bash\n#SBATCH {self.options}\n{self.body}\n"


BOTH = "variables; ranks"
ELEMENT = "env | grep ^SLURM_ARRAY_TASK | sort"
UNTIL_STARTED = "until [ -e started ]; do sleep 0.2; done"
ENDLESS = "touch started; sleep 600 & wait"
# Rank 0 goes on only once rank 1 runs: Slurm's kill misses a rank that is still being launched.
ONE_RANK_STAYS = f"[ $SLURM_PROCID = 1 ] && touch started && exec sleep 600; {UNTIL_STARTED}"


def after(kind, first_body, options=""):
    """The first job is held until the second is queued, so that only a dependency orders them."""
    return Case(
        "-o log --open-mode=append",
        "echo second",
        f"first=$(sbatch --parsable -H -J first -o log --wrap '{first_body}')\n"
        f"sbatch -d {kind}:$first {options} script; scontrol release $first",
    )


def shown(*keys):
    """A line that prints what Slurm records of the job while it is held."""
    return (
        "job=$(sbatch --parsable --hold script)\n"
        f"scontrol show job $job | tr ' ' '\\n' | grep -E '^({'|'.join(keys)})=' | sort\n"
        "scontrol release $job"
    )


# Slurm counts whole minutes, and looks at the limits twice in each. These start first.
LONG = {
    "time-limit": Case("-t 1", "echo begun; exec sleep 600"),
    "warning": Case("-t 2 --signal=B:USR1@110", f"trap 'echo warned; exit 3' USR1; {ENDLESS}"),
    "warning-to-steps": Case(
        "-t 2 --signal=USR2@110",
        "trap 'echo wrong' USR2\n"
        "srun bash -c 'trap \"echo warned; exit 0\" USR2; while :; do sleep 1 & wait; done'",
    ),
}

NOT_RUN = {
    "test-only": Case(line="sbatch --test-only script"),
    "no-interpreter": Case(line="sbatch kept"),
    "bad-option": Case("--no-such-option"),
    "bad-partition": Case("-p absent"),
    "unknown-node": Case("-w absent"),
    "unknown-feature": Case("-C absent"),
    "unknown-licence": Case("-L absent"),
    "unknown-reservation": Case("--reservation=absent"),
    "unknown-model": Case("--gres=gpu:absent:1"),
    "too-many-gpus": Case("--gres=gpu:9"),
    "too-much-memory": Case("--mem=9T"),
    "backward-array": Case("-a 5-1"),
    "bad-time": Case("-t soon"),
    "memory-without-gpus": Case("--mem-per-gpu=1G -o /dev/null"),
}

# On whichever node has room, so its name is not compared.
ANYWHERE = {
    "plain": Case(),
    "threads": Case("-J 'my job' -c 2 --mem=1G -o %x.job%j.log", BOTH),
    "tasks": Case("-N1 -n 2 --mem-per-cpu 100", BOTH),
    "per-node": Case("-N1 --ntasks-per-node=3", BOTH),
    "abbreviations": Case("--job=short --nodes 1 --tasks-per-node 2 --cpus-per-t=2 --out=o"),
    "least-cpus": Case("--mincpus=3"),
    "overcommit": Case("-N1 -n3 -O", BOTH),
    "rank-files": Case("-N1 -n2", "srun true\nsrun -o rank-job%j.%s-%2t.out variables"),
    "labels": Case("-N1 -n3", "srun -l printenv SLURM_PROCID | sort"),
    "step-environment": Case(
        "", "unset GONE; export NEW=1; cd sub\nsrun sh -c 'echo $GONE $NEW; pwd'"
    ),
    "step-export": Case("", "srun --export=A=1 -D sub /bin/sh -c 'echo $A/$KEPT; pwd'"),
    "step-streams": Case(
        "", "srun -i kept -o kept-too -e err sh -c 'cat; echo e >&2'\necho piped | srun -u cat"
    ),
    "step-append": Case("", "srun -o kept --open-mode=append echo second"),
    "terminal": Case(
        "",
        "script -qec 'sh typed' /dev/null >/dev/null; echo $?",
        "echo srun --pty test -t 1 > typed; sbatch script",
    ),
    "streams": Case("-i kept -o o.%u.%a -e e.job%6j", "cat; echo err >&2"),
    "joined": Case("", "echo 1; echo 2 >&2; echo 3; exit 7"),
    "append": Case("-o kept --open-mode=append"),
    "truncate": Case("-o kept", "echo new"),
    "percent": Case("-o a%%b.%x", "echo written"),
    "writers": Case("-o mix", "echo a; echo b >> mix; echo c >> /dev/stderr; echo d"),
    "arguments": Case(
        "-J lost", 'printf "[%s]" $SLURM_JOB_NAME "$@"', "sbatch -J won script 'a b' -n"
    ),
    "precedence": Case(
        "-J script -o script.out -A script",
        "echo $SLURM_JOB_NAME $SLURM_JOB_ACCOUNT",
        "SBATCH_JOB_NAME=variable SBATCH_OUTPUT=variable.out sbatch -o line.out script",
    ),
    "late-directive": Case("-J early", "echo $SLURM_JOB_NAME\n#SBATCH -J late"),
    "pbs": Case("-c 2", "#PBS -N named -o pbs.out\necho $SLURM_JOB_NAME"),
    "ignore-pbs": Case("", "#PBS -N named\necho $SLURM_JOB_NAME", "sbatch --ignore-pbs script"),
    "folder": Case("-D sub", "pwd; echo $SLURM_SUBMIT_DIR"),
    "export": Case("", "echo $GONE/$KEPT/$A", "sbatch --export=KEPT,A=1 script"),
    "export-none": Case("--export=NONE", "echo $GONE/$KEPT"),
    "export-file": Case(
        "", "echo $A/$B/$KEPT", "printf 'A=1\\0B=x,y\\0' > v; sbatch --export-file=v script; rm v"
    ),
    "quotes": Case("", 'echo "$A|$B|$C"', """sbatch --export="ALL,A='a,b','B=c,d',C=z" script"""),
    "input": Case("", "echo read", "sbatch < script"),
    "wrap": Case(line="sbatch --wrap 'echo $SLURM_JOB_NAME; exit 2'"),
    "quiet": Case("", "echo ran", "sbatch -Q script\nsbatch -v -J again -o again script"),
    "wait": Case("", "exit 9", "sbatch -W script"),
    "directive-forms": Case(
        "-J first # a remark",
        "##SBATCH -J off\n\n #SBATCH -J indented\n#SBATCH --mem 1gb -c2\nvariables",
    ),
    "no-limit": Case("--time=0 --mem=1024K"),
    "days": Case("-t 2-3", "true", shown("TimeLimit")),
    "minutes-seconds": Case("-t 90:00", "true", shown("TimeLimit")),
    "hints": Case(
        "-N1 -n2 --hint=nomultithread --ntasks-per-core=1 --switches=1 -k",
        BOTH,
    ),
    "login-shell": Case("--get-user-env", "echo $KEPT"),
    "nested": Case(
        "-N1 -n2",
        "sbatch -Q -J inner -o inner --wrap 'printenv SLURM_JOB_NAME SLURM_TASKS_PER_NODE'",
    ),
    "step-cpus": Case("-N1 -n2 -c2", "ranks -n1 -c4\nsrun -n1 -c1 printenv SLURM_CPUS_PER_TASK"),
    "step-name": Case("", "srun -J inner printenv SLURM_JOB_NAME"),
    "step-loop": Case("", "printf 'a\\nb\\n' | while read x; do\nsrun echo $x </dev/null\ndone"),
    "step-memory": Case("--mem=200", "srun --mem=100 printenv SLURM_MEM_PER_NODE"),
    "own-record": Case(
        "-t 5 -c2 --mem=300", "squeue -hj $SLURM_JOB_ID -o '%j %T %l %C %D %m %N %r'"
    ),
    "renamed": Case("", "scontrol update JobId=$SLURM_JOB_ID JobName=new"),
    "self-cancel": Case("", "scancel $SLURM_JOB_ID; exec sleep 600"),
    "high-exit": Case("", "exit 255"),
    "missing-input": Case("-i absent -o /dev/null", "touch ran"),
    "cpus-without-gpus": Case("--cpus-per-gpu=2", "echo $SLURM_CPUS_ON_NODE"),
    "missing-folder": Case("-D absent -o /dev/null", "true"),
    "python": Case(line="printf '#!/usr/bin/env python3\\nprint(1)\\n' > py; sbatch py"),
    "umask": Case("", "umask; ulimit -n", "umask 027; ulimit -Sn 500; sbatch script"),
    "after-start": Case(
        "-J second",
        "echo ran",
        "first=$(sbatch --parsable --wrap true); sbatch -d after:$first script",
    ),
    "either-parent": Case(
        "-J second",
        "echo ran",
        "a=$(sbatch --parsable --wrap false); b=$(sbatch --parsable --wrap true)\n"
        "sbatch -d afterok:$a?afterok:$b script",
    ),
    "after-element": Case(
        "-J second",
        "echo ran",
        "a=$(sbatch --parsable -H -a 1-2 --wrap 'exit $((SLURM_ARRAY_TASK_ID - 1))')\n"
        "sbatch -d afterok:${a}_1 script; scontrol release $a",
    ),
    "array-waited": Case("-a 1-3", "exit $SLURM_ARRAY_TASK_ID", "sbatch -W script"),
    "array-rows": Case(
        "-a 1-4%2",
        "true",
        "job=$(sbatch --parsable -H script); squeue -hj $job -o 'job%i %T'\n"
        "squeue -hrj $job -o 'job%i %K'; scontrol release $job",
    ),
    "element-held": Case(
        "-a 1-3 -b now+1hour",
        "echo ran",
        "job=$(sbatch --parsable script); scontrol uhold ${job}_2\n"
        "squeue -hrj $job -t PD -o '%K %r' | grep Held\n"
        "scontrol update JobId=$job StartTime=now; scancel ${job}_2",
    ),
    "throttle-changed": Case(
        "-a 1-3%1",
        "true",
        "job=$(sbatch --parsable -H script); scontrol update JobId=$job ArrayTaskThrottle=2\n"
        "scontrol show job $job | grep -om1 ArrayTaskThrottle=.; scontrol release $job",
    ),
    "limit-changed": Case(
        "-t 10",
        "scontrol update JobId=$SLURM_JOB_ID TimeLimit=20; squeue -hj $SLURM_JOB_ID -o %l\n"
        "scontrol update JobId=$SLURM_JOB_ID TimeLimit=+5; squeue -hj $SLURM_JOB_ID -o %l",
    ),
    "dependency-dropped": Case(
        "",
        "echo ran",
        "first=$(sbatch --parsable -H -J first script); job=$(sbatch --parsable -d $first script)\n"
        "scontrol update JobId=$job Dependency=; scancel $first",
    ),
    "queue-fields": Case(
        "-N1 -n2 -c2 --mem=200 -t 90 -A physics -p big -C fast --gres=gpu:1 --comment=why",
        line="job=$(sbatch --parsable -H script)\n"
        "squeue -j $job -o '%.9P|%8j|%u|%.2t|%M|%l|%C|%m|%a|%f|%k|%R|%N|%S|%b|%E|%L'\n"
        "squeue -j $job -O Partition,Name:8,StateCompact:3,NumCPUs,TimeLimit,Reason; scancel $job",
    ),
    "signal-to-steps": Case(
        "-J steps",
        "srun bash -c 'trap \"exit 4\" USR1; touch started; while :; do sleep 1 & wait; done'",
        f"sbatch script; {UNTIL_STARTED}; scancel -s USR1 -n steps",
    ),
    "signal-to-children": Case(
        "-J wrapped",
        "echo 'trap \"echo told\" USR1; touch started; sleep 20 & wait; true' > inner\n"
        "srun bash -c 'trap : USR1; bash inner; true'",
        f"sbatch script; {UNTIL_STARTED}; scancel -s USR1 -n wrapped",
    ),
    "steps-listed": Case(
        "",
        "srun -J inner squeue -s -j $SLURM_JOB_ID -o 'job%i %j %u %N'",
    ),
    "killed": Case("", "kill -9 $$"),
    "killed-step": Case("", "srun sh -c 'kill -9 $$'"),
    "missing-program": Case("", "srun ./absent 2>/dev/null || echo failed"),
    "records": Case(
        "-A physics --comment=why -t 1-2:03 --no-requeue -L cad:1 --nice=5 --wait-all-nodes=1",
        line=shown("Account", "Comment", "TimeLimit", "Requeue", "Licenses", "Reason", "JobState"),
    ),
    "begin": Case(
        "-b now+3",
        "[ $(date +%s) -ge $((SENT + 3)) ] && echo waited",
        "SENT=$(date +%s) sbatch script",
    ),
    "deadline": Case("--deadline=now+1hour -t 5", "echo ran"),
    "cancel-held": Case(line="sbatch -H -J unwanted script && scancel -n unwanted"),
    "cancel-running": Case(
        "-J endless",
        "touch started; exec sleep 600",
        f"sbatch script; {UNTIL_STARTED}; scancel -n endless",
    ),
    "signal-to-script": Case(
        "-J listener",
        f"trap 'echo told; kill $!; exit 4' USR1; {ENDLESS}",
        f"sbatch script; {UNTIL_STARTED}; scancel -b -s USR1 -n listener",
    ),
    "requeue": Case(
        "--requeue -o log",
        '[ "$SLURM_RESTART_COUNT" ] && exec echo run $SLURM_RESTART_COUNT\n'
        "echo first; touch started; exec sleep 600",
        f"job=$(sbatch --parsable script); {UNTIL_STARTED}; scontrol requeue $job\n"
        # Slurm would wait two minutes before the next run, and refuses one in the same second.
        'until [ -z "$(squeue -hj $job -t CG)" ]; do sleep 1; done; sleep 2\n'
        "scontrol update JobId=$job StartTime=now 2>/dev/null; true",
    ),
    "after-ok": after("afterok", "echo first"),
    "after-not-ok": after("afternotok", "echo first; exit 1"),
    "after-any": after("afterany", "echo first; exit 1"),
    "never-met": after("afterok", "exit 1", "--kill-on-invalid-dep=yes"),
    "singleton": Case(
        "-J only -d singleton -o log --open-mode=append",
        "echo $1",
        "job=$(sbatch --parsable -H script 1); sbatch script 2; scontrol release $job",
    ),
    "array": Case("-a 1-5:2%2", f"{ELEMENT}\n[ $SLURM_ARRAY_TASK_ID != 3 ]"),
    "array-list": Case("--array=0,7 -o job%A-%3a.out", ELEMENT),
    "element-cancelled": Case(
        "-a 1-3",
        "echo ran",
        "job=$(sbatch --parsable -H script); scancel ${job}_2; scontrol release $job",
    ),
    "corresponding": Case(
        "-a 1-2 -o log%a --open-mode=append",
        "echo $1",
        "job=$(sbatch --parsable -H -J first script first)\n"
        "sbatch -d aftercorr:$job script second; scontrol release $job",
    ),
}

# The options decide the nodes.
PLACED = {
    "two-nodes": Case("-N2", BOTH),
    "node-range": Case("-N1-2", BOTH),
    "two-by-two": Case("-N2 --ntasks-per-node=2 -c2", BOTH),
    "counted-nodes": Case("-n4 --ntasks-per-node=2", BOTH),
    "even": Case("-N2 -n4", BOTH),
    "at-once": Case("-n1", "srun -I30 echo ran"),
    "uneven": Case("-N2 -n5", BOTH),
    "uneven-per-node": Case("-n3 --ntasks-per-node=2", BOTH),
    "fewer-tasks": Case("-N2 -n1 -w n1", BOTH),
    "cyclic": Case("-N2 --ntasks-per-node=2 -m cyclic", f"{BOTH} -m block"),
    "cyclic-step": Case("-N2 --ntasks-per-node=2", "ranks -m cyclic"),
    "plane": Case("-N2 --ntasks-per-node=4", "ranks -m plane=2"),
    "sockets": Case("-N2 --sockets-per-node=1 --cores-per-socket=2 --threads-per-core=1", BOTH),
    "node-info": Case("-N2 -B 1:2:1", BOTH),
    "named": Case("-w n2 -o %N.out", BOTH),
    "named-both": Case("-w n[1-2]", "variables; scontrol show hostnames"),
    "node-file": Case("-F hosts", BOTH, "echo n2 > hosts; sbatch script"),
    "excluded": Case("-x n1"),
    "partition": Case("-p big"),
    "partitions": Case("-p small,big -w n2", "echo $SLURM_JOB_PARTITION"),
    "feature": Case("-C big"),
    "both-features": Case("-C 'fast&big'"),
    "either-feature": Case("-N2 -C 'small|big'"),
    "matching-feature": Case("-C '[small|big]' -x n1", "echo $SLURM_JOB_NODELIST"),
    "counted-features": Case("-N2 -C '[small*1&big*1]'", "echo $SLURM_JOB_NODELIST"),
    "batch-feature": Case("-C big --batch=big", "echo $SLURMD_NODENAME"),
    "smaller-steps": Case(
        "-N2 --ntasks-per-node=2", "ranks -n2\nranks -N1 -n2 -w n2\nranks -n2 --tasks-per-node=1"
    ),
    "relative": Case("-N2", "ranks -r1 -N1 -n1\nranks -x n1 -N1 -n1"),
    "preserved": Case("-N2 --ntasks-per-node=2", "srun -E -N1 -n1 -w n1 variables"),
    "step-variables": Case("-N2 --ntasks-per-node=2", "srun -o %N.%n.%t variables"),
    "side-by-side": Case(
        "-w n1 -n2",
        "meet='touch $0; until [ -e a -a -e b ]; do sleep 0.1; done'\n"
        'srun --exact -n1 sh -c "$meet" a &\nsrun --exact -n1 sh -c "$meet" b; wait',
    ),
    "overlap": Case(
        "-w n1",
        "srun sh -c 'touch started; until [ -e joined ]; do sleep 0.1; done' &\n"
        f"{UNTIL_STARTED}\nsrun --overlap touch joined; wait",
    ),
    "too-many-ranks": Case("-N2", "srun -n3 true; echo $?\nsrun -N3 true; echo $?"),
    "bad-rank": Case("-N2", "srun sh -c 'exit $((SLURM_PROCID * 5))'"),
    "kill-on-bad-exit": Case("-N2", f"srun -K sh -c '{ONE_RANK_STAYS}; exit 3' 2>err; rm err"),
    "wait-for-ranks": Case("-N2", f"srun -W1 sh -c '{ONE_RANK_STAYS}' 2>/dev/null || echo ended"),
    "input-to-all": Case("-N2", "echo word | srun -l cat | sort"),
    "programs": Case(
        "-N2 --ntasks-per-node=2",
        "printf '0 echo first\\n1-2 echo %%t %%o\\n* echo rest\\n' > conf\n"
        "srun -l --multi-prog conf | sort",
    ),
    "no-mpi": Case("-N2", "srun --mpi=none --cpu-bind=none sh -c 'echo ${PMI_RANK-none}'"),
    "pmi": Case("-N2", "srun --mpi=pmi2 sh -c 'echo $PMI_RANK/$PMI_SIZE' | sort"),
    "step-from-outside": Case(
        "-N2",
        "touch started; until [ -e joined ]; do sleep 0.2; done",
        f"job=$(sbatch --parsable script); {UNTIL_STARTED}\n"
        "ranks --jobid=$job -N2 -n2; touch joined",
    ),
    "mixed-memory": Case("-N2 --ntasks-per-node=1 --mem-per-cpu=100 -c3", BOTH),
    "step-per-node": Case(
        "-N2 -c2", "ranks --ntasks-per-node=1\nranks -n1 -N1 -w n2\nranks -n1 -w n2"
    ),
    "step-overcommit": Case("-N2", "ranks -O -n4"),
    "step-errors": Case("-N2", "srun -e err%t sh -c 'echo out; echo err$SLURM_PROCID >&2'"),
    "step-input-file": Case("-N2", "srun -l -i kept cat | sort"),
    "step-input-one": Case("-N2", "echo word | srun -l -i 0 cat"),
    "worst-exit": Case("-N2 --ntasks-per-node=2", "srun sh -c 'exit $((SLURM_PROCID % 3))'"),
    "step-with-two": Case("-N2 --ntasks-per-node=2", "ranks -n3\nranks -N2"),
    "srun-variables": Case(line="srun -w n2 -c2 variables"),
    "srun-alone": Case(line="ranks -J alone -N2 --ntasks-per-node=2"),
    "srun-fails": Case(line="srun -w n2 sh -c 'echo $SLURMD_NODENAME; exit 6'"),
    "salloc": Case(line="salloc -J shell -N2 --ntasks-per-node=2 sh -c 'ranks; exit 5'"),
}

# One after another, so that each finds all the cards free.
WITH_GPUS = {
    "gres": Case("-w n1 --gres=gpu:2", BOTH),
    "gpu-model": Case("-w n2 --gres=gpu:v100:1", BOTH),
    "gpus-per-node": Case("-N2 --gpus-per-node=1 --cpus-per-gpu=2 --mem-per-gpu=100", BOTH),
    "gpus-per-task": Case("-N2 --ntasks-per-node=2 --gpus-per-task=1", BOTH),
    "gpus-span": Case("-G 8", BOTH),
    "tasks-per-gpu": Case("-w n1 -G 2 --ntasks-per-gpu=2", BOTH),
    "gpus-per-socket": Case("-w n1 --sockets-per-node=1 --gpus-per-socket=2", BOTH),
    "gpus-imply-nodes": Case("--gpus=2 --gpus-per-node=1", "echo $SLURM_JOB_NUM_NODES"),
    "gpus-imply-tasks": Case("--gpus=2 --gpus-per-task=1", "srun echo ran"),
    "gpus-follow-tasks": Case("-N2 -n3 --gpus-per-task=1", "echo $SLURM_TASKS_PER_NODE"),
    "gpus-uneven": Case("-N2 -n2 -G 5", BOTH),
    "gpu-steps": Case("-w n1 -n2 --gpus-per-task=2", "ranks\nranks -n1\nranks --gpu-bind=none"),
    "gpu-binding": Case(
        "-w n1 -n2 --gres=gpu:4",
        "ranks --gpu-bind=map_gpu:3,1\nranks --gpu-bind=mask_gpu:0x3,0xc\nranks -n1 --gres=gpu:1",
    ),
}

# One after another, on an idle cluster.
ALONE = {
    "whole-nodes": Case("-N2 --exclusive", BOTH),
    "whole-with-tasks": Case("-w n1 -n2 --exclusive", BOTH),
    "node-fields": Case(
        "-w n1 -c3",
        "sinfo -N -p fast -o '%N %c %m %T %C %P'; sinfo -p small -o '%P %a %l %D %t %N'\n"
        "scontrol show node n1 | grep -oE '(CPUAlloc|CPUTot|State)=\\w+'",
    ),
    "all-memory": Case("-w n1 --mem=0"),
    "reservation": Case(
        "--reservation=mine",
        line="scontrol create ReservationName=mine StartTime=now Duration=60 Nodes=n2 Users=root\n"
        "sbatch script",
    ),
}

CASES = LONG | NOT_RUN | ANYWHERE | PLACED | WITH_GPUS | ALONE
