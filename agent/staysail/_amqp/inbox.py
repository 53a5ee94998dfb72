"""A queue on the broker that a client receives from, and how it is declared."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

from .engine import Link


class _Wakeable(Protocol):
    def wake(self) -> None: ...


class Incoming(NamedTuple):
    user: str
    body: bytes
    #: Lets the broker forget a message of a durable queue.
    acknowledge: Callable[[], None]


class Inbox:
    """A queue that we receive from. While it is paused, messages wait on the broker."""

    def __init__(self, connection: _Wakeable, name: str, credit: int) -> None:
        self._connection, self._credit = connection, credit
        self.paused = False
        self.name = name
        self.link: Link | None = None
        self.waiting = 0  # what the queue held when we attached

    def pause(self, paused: bool) -> None:
        if paused != self.paused:
            self.paused = paused
            self.top_up()
            self._connection.wake()

    def top_up(self) -> None:
        if self.link and not self.paused and (credit := self.link.credit) <= self._credit // 2:
            self.link.flow(self._credit - credit)


def declaration(max_bytes: int, keep_for: float | None) -> dict[str, object]:
    """A queue that ends with its connection, or else after ``keep_for`` seconds unused."""
    # The type is named because a virtual host's default may be one that cannot be exclusive.
    arguments: dict[str, object] = {"x-max-length-bytes": max_bytes, "x-queue-type": "classic"}
    if keep_for:
        # A classic queue lives on one node. While that is down it cannot be read or declared, and
        # every message for it is rejected. A quorum queue would by default drop a message whose
        # reader has reconnected 20 times.
        arguments |= {"x-queue-type": "quorum", "x-delivery-limit": -1}
        arguments["x-expires"] = int(keep_for * 1000)
    kind = {"durable": bool(keep_for), "exclusive": not keep_for, "auto_delete": not keep_for}
    return {**kind, "arguments": arguments}
