"""Queues, and the memory that they share. A full one drops its oldest messages."""

import heapq
import itertools
import math
from typing import NamedTuple, Protocol

# What Python spends on a queue's entry, so that a flood of tiny messages is bounded too.
_ENTRY_BYTES = 128


class Reader(Protocol):
    def wake(self) -> None:
        """The queue has a message."""

    def evict(self) -> None:
        """The queue was deleted."""


class Declaration(NamedTuple):
    durable: bool
    exclusive: bool
    auto_delete: bool
    max_bytes: int | None
    expires_ms: int | None


class Account:
    """What one user holds. A message counts once for each queue that it is in."""

    def __init__(self, max_bytes: int) -> None:
        self._max_bytes = max_bytes
        self.queues: set[Queue] = set()
        self.bindings = self.exchanges = self.bytes = self.dropped = 0

    def make_room(self) -> None:
        """If over the limit, shorten the longest queues. Readers that keep up lose nothing."""
        if self.bytes <= self._max_bytes:
            return
        level = max(queue.bytes for queue in self.queues)
        # Well below the limit, so that this pass over every queue is rare.
        while self.bytes > self._max_bytes * 7 // 8:
            level = level * 7 // 8
            for queue in self.queues:
                if queue.bytes > level:
                    queue.shed(level)


class Queue:
    def __init__(
        self, name: str, user: str, declaration: Declaration, account: Account, max_bytes: int
    ) -> None:
        self.name, self.user, self.declaration, self.account = name, user, declaration, account
        self._ceiling = max_bytes
        asked = declaration.max_bytes
        self._max_bytes = max_bytes if asked is None else min(max_bytes, asked)
        self._numbers = itertools.count()
        # A heap, so that a message that comes back takes its old place.
        self._ready: list[tuple[int, bytes]] = []
        self._ready_bytes = 0
        self._lent: dict[int, bytes] = {}
        self.bytes = 0
        self.readers: set[Reader] = set()
        self.bindings: set[tuple[str, str]] = set()
        #: The connection that an exclusive queue belongs to.
        self.holder: object = None
        self.expires_at = math.inf

    @property
    def waiting(self) -> int:
        return len(self._ready)

    @property
    def can_lend(self) -> bool:
        return self.bytes - self._ready_bytes < self._ceiling

    def put(self, message: bytes) -> None:
        self._charge(len(message) + _ENTRY_BYTES)
        self._offer(next(self._numbers), message)
        self.account.make_room()

    def lend(self) -> tuple[int, bytes]:
        """The oldest message, and the number to ``forget`` it or ``give_back`` by."""
        number, message = self._pop()
        self._lent[number] = message
        return number, message

    def forget(self, number: int) -> None:
        if (message := self._lent.pop(number, None)) is not None:
            self._charge(-len(message) - _ENTRY_BYTES)

    def give_back(self, number: int) -> None:
        if (message := self._lent.pop(number, None)) is None:
            self.account.dropped += 1  # it was shed while it was out
        else:
            self._offer(number, message)

    def shed(self, level: int) -> None:
        """Hold no more than ``level`` bytes. Copies of what readers already have go first."""
        if self.bytes > level:
            for number in list(self._lent):
                self.forget(number)
        while self.bytes > level:
            self._drop()

    def clear(self) -> None:
        self._ready, self._lent, self._ready_bytes = [], {}, 0
        self._charge(-self.bytes)

    def _offer(self, number: int, message: bytes) -> None:
        was_empty = not self._ready
        heapq.heappush(self._ready, (number, message))
        self._ready_bytes += len(message) + _ENTRY_BYTES
        # One message always fits, as RabbitMQ would hand it straight to a waiting reader.
        while self._ready_bytes > self._max_bytes and len(self._ready) > 1:
            self._drop()
        if was_empty:
            self.wake_readers()

    def wake_readers(self) -> None:
        for reader in self.readers:
            reader.wake()

    def _pop(self) -> tuple[int, bytes]:
        entry = heapq.heappop(self._ready)
        self._ready_bytes -= len(entry[1]) + _ENTRY_BYTES
        return entry

    def _drop(self) -> None:
        self._charge(-len(self._pop()[1]) - _ENTRY_BYTES)
        self.account.dropped += 1

    def _charge(self, size: int) -> None:
        self.bytes += size
        self.account.bytes += size
