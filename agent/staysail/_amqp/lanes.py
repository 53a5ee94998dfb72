"""The links that a client publishes on: one, until a node of a cluster stops answering.

RabbitMQ settles a message once every queue that it was routed to has it, and gives a link no more
credit while about 170 are unsettled. One subscriber on a frozen node would so silence the client
for everybody, until the cluster gives up on that node a minute later. A further link has credit of
its own. All are in one session, so messages keep their order.
"""

import itertools
import math
from collections.abc import Callable
from typing import NamedTuple

from .engine import Engine, Link, Outcome

#: Seconds that a message must have been unsettled for its link to count as held up.
HELD_UP = 0.5
MAX_LANES = 64

OnOutcome = Callable[[Outcome], None]


class Sent(NamedTuple):
    """The token that comes back with a message's outcome."""

    number: int
    size: int
    on_outcome: OnOutcome | None


class Lanes:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        # When each unsettled message was sent, oldest first.
        self._unsettled: dict[Link, dict[int, float]] = {}
        self._numbers = itertools.count()

    def add(self) -> Link:
        name = f"publish-{len(self._unsettled) + 1}"
        link = self._engine.attach(name, "", sender=True, settled=False)
        self._unsettled[link] = {}
        return link

    def send(self, message: bytes, on_outcome: OnOutcome | None, now: float) -> bool:
        """False if no link has credit. Proton would queue without limit, whatever the credit."""
        for link, times in self._unsettled.items():
            if link.credit > 0:
                sent = Sent(next(self._numbers), len(message), on_outcome)
                times[sent.number] = now
                link.send(message, sent)
                return True
        if len(self._unsettled) < MAX_LANES and now - max(self._oldest()) >= HELD_UP:
            self.add()
        return False

    def settled(self, link: Link, sent: Sent) -> None:
        del self._unsettled[link][sent.number]

    def waiting_since(self) -> float:
        """When the oldest unsettled message was sent; infinity if there is none."""
        return min(self._oldest(), default=math.inf)

    def _oldest(self) -> list[float]:
        return [next(iter(times.values()), math.inf) for times in self._unsettled.values()]
