"""Jobs whose tasks write down their own runs, and the verdict on what they wrote."""

from collections import Counter
from dataclasses import dataclass

from hpcnode.model.states import Cause, State

# One short append is atomic, so all tasks can share a file.
_SCRIPT = """
me=$HPCNODE_JOB_ID.$HPCNODE_TASK_ID.$HPCNODE_INDEX
echo began $me $HPCNODE_SCRATCH >> runs
{body}
echo ended $me >> runs
exit $(( HPCNODE_INDEX % 50 == 7 ? 3 : 0 ))
"""
_BODIES = {
    "quick": ":",
    "short": "sleep 0.0$(( HPCNODE_INDEX % 9 ))",
    "long": "sleep 1.$(( HPCNODE_INDEX % 9 ))",
    "untidy": "setsid sleep 600 & echo left > $HPCNODE_SCRATCH/file; sleep 0.05",
}
_SYSTEM_FAILURES = (Cause.SYSTEM, Cause.NODE_LOST)


@dataclass
class Sweep:
    kind: str
    size: int
    rerunnable: bool
    waits: bool  # for the sweep before it


@dataclass
class Plan:
    name: str
    sweeps: list[Sweep]
    id: int | None = None  # once the head has acknowledged it

    def submit(self, client, folder):
        job = client.create_job(name=self.name, exclusive=False, fail_dependent_tasks=False)
        for number, sweep in enumerate(self.sweeps, 1):
            job.add_task(
                ["/bin/sh", "-c", _SCRIPT.format(body=_BODIES[sweep.kind])],
                name=f"t{number}",
                sweep=range(1, sweep.size + 1),
                rerunnable=sweep.rerunnable,
                depend=[f"t{number - 1}"] if sweep.waits else None,
                workdir=str(folder),
            )
        self.id = job.submit().id


def draw_plan(random, name, size, *, is_brisk):
    if is_brisk:
        return Plan(name, [Sweep("quick", size, rerunnable=True, waits=False)])
    sweeps = []
    while size:
        kind = random.choice(["quick", "quick", "short", "short", "long", "untidy"])
        count = min(size, random.randint(1, {"quick": 150, "short": 60}.get(kind, 3)))
        waits = bool(sweeps) and random.random() < 0.15
        sweeps.append(Sweep(kind, count, random.random() < 0.7, waits))
        size -= count
    return Plan(name, sweeps)


class Record:
    """What the tasks themselves say happened."""

    def __init__(self, text):
        self.began, self.ended, self.first_start, self.first_end = Counter(), Counter(), {}, {}
        self.by_scratch = Counter()  # The instances of a batch share that path.
        for number, line in enumerate(text.splitlines()):
            word, name, *scratch = line.split()
            self.by_scratch.update(scratch)
            (self.began if word == "began" else self.ended)[name] += 1
            (self.first_start if word == "began" else self.first_end).setdefault(name, number)


def judge(client, plans, record, *, exactly_once):
    """The broken promises, and counts of what became of the tasks."""
    broken, counts = [], Counter()
    stored = [(job.id, job.name) for job in client.jobs(limit=None)]
    if difference := set(stored) ^ {(plan.id, plan.name) for plan in plans}:
        return [f"acknowledged and stored jobs differ in {sorted(difference, key=str)}"], counts
    counts["in batches"] = sum(runs for runs in record.by_scratch.values() if runs > 1)
    for plan in plans:
        rows = list(client.job(plan.id).tasks(expand=True))
        wanted = [(n, i + 1) for n, sweep in enumerate(plan.sweeps, 1) for i in range(sweep.size)]
        if [(row.id, row.index) for row in rows] != wanted:
            broken.append(f"job {plan.id} does not have one outcome for each task")
            continue
        last_end = Counter()
        for row in rows:
            name, sweep = f"{plan.id}.{row.id}.{row.index}", plan.sweeps[row.id - 1]
            runs = record.began[name]
            is_lost = row.cause in _SYSTEM_FAILURES
            counts.update({"tasks": 1, "runs": runs, "rerun": runs > 1, "given up": is_lost})
            if not is_lost:
                last_end[row.id] = max(last_end[row.id], record.first_end.get(name, 0))
            is_early = sweep.waits and runs and record.first_start[name] < last_end[row.id - 1]
            if fault := _fault(row, sweep, runs, record.ended[name], exactly_once, is_early):
                broken.append(f"{name} {fault} ({row.state}, {row.cause}, {row.message!r})")
        charged = client.job(plan.id).view().usage.attempts
        if exactly_once and charged != len(rows):
            broken.append(f"job {plan.id} is charged {charged} attempts for {len(rows)} tasks")
    return broken, counts


def _fault(row, sweep, runs, ends, exactly_once, is_early):
    if runs > 1 and (exactly_once or not sweep.rerunnable):
        return f"ran {runs} times"
    if is_early:
        return "began before what it depends on had ended"
    if row.cause in _SYSTEM_FAILURES and not (exactly_once or sweep.rerunnable):
        return "" if row.state is State.FAILED else "was lost, yet has not Failed"
    true_outcome = (State.FAILED, 3) if row.index % 50 == 7 else (State.FINISHED, 0)
    if (row.state, row.exit_code) != true_outcome:
        return f"has exit code {row.exit_code}, which is not its own"
    return "" if ends else "has an outcome, but never ran to its end"
