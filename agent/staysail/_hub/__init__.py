"""The hub: a broker for one host, with bounded queues and no storage."""

from .limits import Limits
from .server import Hub, Stats, open_hub

__all__ = ["Hub", "Limits", "Stats", "open_hub"]
