"""A link on which a client reads a queue."""

from collections.abc import Callable

from .._amqp.engine import Condition, Link, Outcome
from .queues import Queue
from .router import Router


class Consumer:
    def __init__(
        self, link: Link, queue: Queue, router: Router, wake: Callable[[], None], window: int
    ) -> None:
        self._link, self._router, self._wake, self._window = link, router, wake, window
        self._queue: Queue | None = queue
        self._unsettled: set[int] = set()
        self._last_sent_bytes = 0
        router.add_reader(queue, self)

    @property
    def stuck_bytes(self) -> int:
        """At most this much waits inside proton, because the client's session takes no more."""
        return self._last_sent_bytes if self._link.queued else 0

    def wake(self) -> None:
        self._wake()

    def evict(self) -> None:
        self._queue = None
        self._link.close(Condition("amqp:resource-deleted", "the queue was deleted"))
        self._wake()

    def send(self, budget: int) -> int:
        """Send while the client wants more and ``budget`` lasts. Returns the bytes sent."""
        queue, link = self._queue, self._link
        if queue is None or link.queued:
            return 0
        sent, credit = 0, link.credit
        while queue.waiting and credit > 0 and sent < budget:
            if len(self._unsettled) >= self._window or not queue.can_lend:
                break
            number, message = queue.lend()
            link.send(message, number)
            if link.settled:
                queue.forget(number)
            else:
                self._unsettled.add(number)
            credit -= 1
            sent += len(message)
        if not queue.waiting:
            link.drained()
        self._last_sent_bytes = sent
        return sent

    def settle(self, number: int, outcome: Outcome) -> None:
        self._unsettled.discard(number)
        if queue := self._queue:
            was_blocked = not queue.can_lend
            if outcome is Outcome.RELEASED:
                queue.give_back(number)
            else:
                queue.forget(number)
            if was_blocked:
                queue.wake_readers()

    def leave(self) -> None:
        queue, self._queue = self._queue, None
        if queue:
            for number in sorted(self._unsettled):
                queue.give_back(number)
            queue.wake_readers()
            self._router.remove_reader(queue, self)
