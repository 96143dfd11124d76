import parsl
from parsl.executors import HighThroughputExecutor
from parsl.launchers import SrunLauncher
from parsl.providers import SlurmProvider


@parsl.python_app
def meet():
    """Returns once another call runs on another node."""
    import os
    import time
    from pathlib import Path

    node = os.environ["SLURMD_NODENAME"]
    Path(f"on-{node}").touch()
    while len(list(Path().glob("on-*"))) < 2:
        time.sleep(0.1)
    return node


if __name__ == "__main__":
    provider = SlurmProvider(
        nodes_per_block=2, cores_per_node=2, exclusive=False, launcher=SrunLauncher()
    )
    executor = HighThroughputExecutor(
        address="127.0.0.1", max_workers_per_node=1, provider=provider
    )
    with parsl.load(parsl.Config(executors=[executor])):
        print(*sorted(call.result() for call in [meet(), meet()]))
        print(*(status.state.name for status in provider.status(list(provider.resources))))
