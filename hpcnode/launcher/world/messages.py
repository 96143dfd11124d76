"""What a world's server and the steps' client say, as frames of `launcher.protocol`."""

from typing import NamedTuple

# From a server. The client answers LEFT and FENCE with their ticket and a list of bytes.
JOINED = 1  # rank, PMI or PMIX
LEFT = 2  # ticket, rank
FENCE = 3  # ticket, the ranks that take part (none means all), the data of this node's
ABORTED = 4  # rank, exit code
LOST = 5  # rank; it closed its connection without having left

PMI, PMIX = "PMI-1", "PMIx"

# A shepherd of 0.1.0 would start ranks that each believe they are alone. With these two, every
# library fails instead. A shepherd that has a server to offer replaces them.
NO_SERVER = dict.fromkeys(("PMI_PORT", "PMIX_SECURITY_MODE"), "upgrade-hpcnode-on-this-node")
PMIX_ADDRESSES = tuple(f"PMIX_SERVER_URI{version}" for version in (2, 21, 3, 4, 41))
VARIABLES = (
    *NO_SERVER,
    *PMIX_ADDRESSES,
    *("PMI_ID", "PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS"),
    *("PMIX_NAMESPACE", "PMIX_RANK", "PMIX_HOSTNAME", "PMIX_GDS_MODULE", "OMPI_MCA_schizo"),
)


class WorldLayout(NamedTuple):
    """Ranks are numbered in the order of `nodes`, in which a node may come several times."""

    name: str  # random, and known only to the job's owner
    nodes: list[tuple[str, int]]  # each with a count of ranks

    @property
    def size(self) -> int:
        return sum(count for _, count in self.nodes)

    def ranks_by_node(self) -> dict[str, list[int]]:
        ranks: dict[str, list[int]] = {}
        first = 0
        for node, count in self.nodes:
            ranks.setdefault(node, []).extend(range(first, first + count))
            first += count
        return ranks
