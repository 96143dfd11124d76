"""What `config show` and `doctor` ask the head."""

from hpcnode.protocol.requests import Request


class ShowConfig(Request[str]):
    """The settings in force, as TOML."""

    def act(self) -> None:
        """It only reads."""


class FindMissingAccounts(Request[dict[str, str]]):
    """Why each connected node that cannot run this user's tasks cannot, by its name.

    Only an administrator may ask about someone else.
    """

    user: str = ""
