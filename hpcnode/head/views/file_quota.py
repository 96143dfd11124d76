"""Whether a user's staged files have room to grow."""

from hpcnode.head.state.head_state import HeadState
from hpcnode.model.errors import Refused
from hpcnode.model.units import format_size, rough_size


class OverFileQuota(Refused):
    """Dropping files that are no longer needed may help."""


def check_file_quota(state: HeadState, owner: str, growth: int) -> None:
    used, quota = state.usage.file_bytes.get(owner, 0), state.params.file_quota
    if growth > 0 and used + growth > quota:
        raise OverFileQuota(
            f"{rough_size(growth)} of files would pass the file_quota of {owner}, "
            f"{format_size(quota)}; {rough_size(used)} is in use.",
            "Fetch the outputs of ended jobs with `hpcnode job fetch`, or stage less.",
        )
