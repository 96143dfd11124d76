from datetime import timedelta
from pathlib import Path

from psij import Job, JobExecutor, JobSpec, JobState, ResourceSpecV1
from psij.executors.batch.slurm import SlurmExecutorConfig

PATIENCE = timedelta(seconds=80)


def submit(code, **terms):
    job = Job(JobSpec(executable="/bin/sh", arguments=["-c", code], **terms))
    executor.submit(job)
    return job


if __name__ == "__main__":
    config = SlurmExecutorConfig(
        work_directory=Path("work").absolute(),
        queue_polling_interval=1,
        initial_queue_polling_delay=1,
    )
    executor = JobExecutor.get_instance("slurm", config=config)
    good = submit(
        "echo $SLURMD_NODENAME",
        stdout_path=Path("nodes").absolute(),
        launcher="srun",
        resources=ResourceSpecV1(node_count=2, processes_per_node=1),
    )
    bad, endless = submit("exit 3"), submit("sleep 1000")
    endless.wait(PATIENCE, [JobState.ACTIVE])
    endless.cancel()
    for job in (good, bad):
        status = job.wait(PATIENCE)
        print(status.state, status.exit_code)
    print(endless.wait(PATIENCE).state)
