import sys
import time

import submitit


def executor(**parameters):
    made = submitit.AutoExecutor(folder="logs")
    assert made.cluster == "slurm"
    made.update_parameters(**{"timeout_min": 5, **parameters})
    return made


def place():
    env = submitit.JobEnvironment()
    return env.global_rank, env.num_tasks, env.hostnames[env.node]


class Counter:
    """Counts until it is stopped, and says on its second run whether the count was kept."""

    ticks = 0

    def __call__(self):
        print("started with", "a count" if self.ticks else "nothing", flush=True)
        if self.ticks:
            return "resumed"
        while True:
            self.ticks += 1
            time.sleep(0.1)

    def checkpoint(self):
        return submitit.helpers.DelayedSubmission(self)


def call():
    print(executor().submit(pow, 2, 10).result())


def array():
    jobs = executor(slurm_array_parallelism=2).map_array(pow, range(5), [2] * 5)
    print([job.result() for job in jobs], [job.job_id.partition("_")[2] for job in jobs])


def ranks():
    print(executor(nodes=2, tasks_per_node=1).submit(place).results())


def exception():
    try:
        executor().submit(int, "eleven").result()
    except submitit.core.utils.FailedJobError as error:
        print(error)


def checkpoint():
    job = executor(timeout_min=1, slurm_signal_delay_s=8).submit(Counter())
    print(job.result())
    print(job.stdout())


if __name__ == "__main__":
    globals()[sys.argv[1]]()
