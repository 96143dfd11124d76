"""The command line of Compute Cluster Server and HPC Server: `job submit /numcores:8 app`."""


def main(argv: list[str], shim: bool = True) -> int:
    """Run a line that starts with a tool's name.

    With `shim`, the line came through one of the bare CCS names, and commands keep their CCS
    meaning. Without it, only the options are spelt the CCS way.
    """
    from hpcnode.cli.compat.ccs.dispatch import run

    return run(argv, shim)
