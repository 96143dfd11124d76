"""Other queuing systems as sites."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from hpcnode.head.service import Head


async def serve(head: "Head") -> None:
    pass
