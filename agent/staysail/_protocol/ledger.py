"""Remembers requests, so that one that is sent twice runs once.

An id is kept until well after its deadline. Until then a repeat gets the first answer, or none
if the work is still going on. A request older than that is ignored: it may have run and been
forgotten, so to answer "expired" could be a lie.
"""

import enum
import heapq

MAX_TIMEOUT = 3600.0
AFTERLIFE = 60.0
MAX_ENTRIES = 100_000
MAX_ANSWER_BYTES = 16 * 1024 * 1024

Identity = tuple[str, str, str]  # the caller, its console, and the request


class Admission(enum.Enum):
    NEW = enum.auto()
    REPEAT = enum.auto()
    IGNORED = enum.auto()


class Ledger:
    def __init__(self) -> None:
        self._known: set[Identity] = set()
        self._answers: dict[Identity, bytes] = {}
        self._answer_bytes = 0
        self._expiries: list[tuple[float, Identity]] = []

    def admit(self, identity: Identity, deadline: float, now: float) -> Admission:
        while self._expiries and self._expiries[0][0] < now:
            _, old = heapq.heappop(self._expiries)
            self._known.discard(old)
            self._answer_bytes -= len(self._answers.pop(old, b""))
        if identity in self._known:
            return Admission.REPEAT
        if deadline + AFTERLIFE < now or len(self._known) >= MAX_ENTRIES:
            return Admission.IGNORED
        self._known.add(identity)
        until = min(deadline, now + 2 * MAX_TIMEOUT) + AFTERLIFE
        heapq.heappush(self._expiries, (until, identity))
        return Admission.NEW

    def record(self, identity: Identity, answer: bytes) -> None:
        """Keep an answer for repeats. The oldest answers give way; their ids do not."""
        if identity not in self._known:
            return
        self._answers[identity] = answer
        self._answer_bytes += len(answer)
        while self._answer_bytes > MAX_ANSWER_BYTES:
            self._answer_bytes -= len(self._answers.pop(next(iter(self._answers))))

    def answer(self, identity: Identity) -> bytes | None:
        return self._answers.get(identity)
