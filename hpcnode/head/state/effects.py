"""What the core asks of the shell. It is carried out only after the commit behind it."""

from dataclasses import dataclass

from hpcnode.head.state.parts.sites import SiteEffect
from hpcnode.protocol.node import ToNode


@dataclass(slots=True)
class Send:
    node: str
    session: int  # a message is for the connection that stood when it was decided
    message: ToNode


@dataclass(slots=True)
class Disconnect:
    node: str
    session: int


@dataclass(slots=True)
class AskActivation:
    """Run the activation filter, and answer with `ActivationAnswered`."""

    job: int
    question: int
    backfilled: bool
    cores: int


@dataclass(slots=True)
class DeliverNotifications:
    """Send those that are stored, and answer with `NotificationsSettled`."""


@dataclass(slots=True)
class CheckAccounts:
    """Ask a node which of these owners have no account; answer with `AccountsChecked`."""

    node: str
    owners: list[str]


@dataclass(slots=True)
class RunPowerProgram:
    """Run `power_start` or `power_stop`, and answer with `PowerProgramEnded`."""

    node: str
    starts: bool


@dataclass(slots=True)
class Log:
    text: str


Effect = (
    Send
    | Disconnect
    | AskActivation
    | CheckAccounts
    | DeliverNotifications
    | RunPowerProgram
    | Log
    | SiteEffect
)
