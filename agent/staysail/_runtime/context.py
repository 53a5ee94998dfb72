"""What the agent's tasks share."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from .._amqp.client import Connection
from .._journal.journal import Journal
from .._protocol.messages import Message
from .._schema.classes import Event
from .log import Log
from .options import AgentSettings
from .recorder import Losses
from .registry import Registry


class Caller(NamedTuple):
    """``claimed`` addresses the reply. ``verified`` is empty unless the broker vouches for it."""

    claimed: str
    verified: str
    console: str


class Context(Protocol):
    settings: AgentSettings
    registry: Registry
    journal: Journal
    log: Log
    losses: Losses
    stream: str
    connection: Connection | None

    @property
    def name(self) -> str: ...

    def clock(self) -> float:
        """Seconds since this run began. Any thread may ask."""

    def emit(self, event: Event) -> None: ...

    def reply(self, caller: Caller, message: Message | bytes, **packed: Sequence[bytes]) -> None:
        """Dropped while the link is down: the console asks again."""
