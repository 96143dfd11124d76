"""Changes to the cluster's settings."""

from dataclasses import dataclass

from hpcnode.head.events import Event
from hpcnode.model.settings.config import HeadConfig


@dataclass(frozen=True, slots=True)
class Configured(Event[None]):
    """Refused if the file's parameters do not go with those that were set."""

    config: HeadConfig
