"""What the hub will hold, and how it says no."""

from typing import NamedTuple

from .._amqp.engine import Condition

_MIB = 1024 * 1024

DENIED = "amqp:unauthorized-access"
FULL = "amqp:resource-limit-exceeded"
INVALID = "amqp:invalid-field"
LOCKED = "amqp:resource-locked"
MISMATCH = "amqp:precondition-failed"
NOT_FOUND = "amqp:not-found"


class Limits(NamedTuple):
    # Each of these is counted twice, for the owner and for all anonymous clients together, so
    # that strangers cannot crowd the owner out.
    connections: int = 2048
    queues: int = 8192
    bindings: int = 32768
    exchanges: int = 64
    total_bytes: int = 128 * _MIB

    queue_bytes: int = 64 * _MIB
    message_bytes: int = 4 * _MIB
    #: Messages that one consumer may hold without settling them.
    unsettled: int = 4096
    #: Seconds from accepting a connection to its open frame.
    handshake: float = 10.0
    #: Seconds of silence after which a client is taken for dead.
    idle: float = 60.0


class Refusal(Exception):
    """A client asked for something that it cannot have."""

    def __init__(self, name: str, description: str) -> None:
        super().__init__(description)
        self.condition = Condition(name, description)
