import os

from dask_jobqueue import SLURMCluster
from distributed import Client

if __name__ == "__main__":
    options = {"host": "127.0.0.1", "dashboard_address": None}
    with (
        SLURMCluster(
            cores=3, processes=1, memory="1GB", log_directory="logs", scheduler_options=options
        ) as cluster,
        Client(cluster) as client,
    ):
        cluster.scale(2)
        client.wait_for_workers(2, timeout=120)
        print(*sorted(client.run(lambda: os.environ["SLURMD_NODENAME"]).values()))
        print(client.submit(sum, client.map(lambda n: n * n, range(100))).result())
