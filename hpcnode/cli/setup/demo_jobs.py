"""Jobs of `hpcnode demo --portal`, which give each page something to show."""

from pathlib import Path

from hpcnode.client.cluster import InternalCluster

SAMPLE_CORES = 4  # of each node

_FIT = """sleep 1; off=$(({depth} - 6))
echo '{"error":' $((off * off + 200 / {trees})) } > "$HPCNODE_RESULT"
"""
_SIMULATE = 'for step in $(seq 1700); do echo "step $step of 1700"; sleep 2; done'


def submit_sample_jobs(cluster: InternalCluster, folder: Path) -> None:
    search = cluster.create_job(name="parameter-search", runtime="10m", cores=2)
    search.add_task(_FIT, grid={"depth": [2, 4, 6, 8], "trees": [10, 50, 200]}, workdir=folder)

    broken = cluster.create_job(name="missing-input", runtime="1m")
    broken.add_task("sort no-such-file", workdir=folder)

    pipeline = cluster.create_job(name="pipeline", runtime="1h", cores=3)
    pipeline.add_task("echo fetched", name="fetch", workdir=folder)
    align = "sleep 20; echo aligned sample {index}"
    pipeline.add_task(align, name="align", sweep=range(1, 301), depend="fetch", workdir=folder)
    pipeline.add_task("echo merged", name="merge", depend="align", workdir=folder)

    simulation = cluster.create_job(name="simulation", runtime="1h")
    simulation.add_task(_SIMULATE, cores=2, workdir=folder)

    # It waits for the others, and jobs with a shorter time limit may start before it.
    whole = cluster.create_job(name="whole-cluster", runtime="30m", priority="Lowest")
    whole.add_task("sleep 600", cores=2 * SAMPLE_CORES, workdir=folder)

    cluster.submit_all([search, broken, pipeline, simulation, whole])
