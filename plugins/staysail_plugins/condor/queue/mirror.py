"""The queue as it was last read. Use it from the loop that runs ``serve_queue`` only."""

import itertools
import time
from bisect import bisect_right
from collections.abc import Iterator

import trio

from staysail import FailedError

from .ads import JobAd, Status, number_of
from .constraints import Constraints
from .table import Table


class Mirror:
    """Answers from memory, whatever has become of the schedd or the disk."""

    def __init__(self) -> None:
        self.table = Table()
        #: False until the file has been read once. An empty answer would be a lie until then.
        self.loaded = False
        #: Why it is not keeping up with the file, if it is not.
        self.problem: str | None = "the queue has not been read yet"
        #: When the file was last written (time.time), and read to its end (time.monotonic).
        self.written: float | None = None
        self.checked: float | None = None
        #: When the queue was begun (time.time), if its file says. Compacting keeps it.
        self.created: int | None = None
        self.poked = trio.Event()
        #: Whether the schedd tells of each change, so that a poll is only a safety net.
        self.pushed = False
        self._constraints = Constraints()

    def poke(self) -> None:
        """Say that the file has changed, so that it is read now and not at the next poll."""
        self.poked.set()

    @property
    def age(self) -> float | None:
        """Seconds since the schedd wrote the newest thing that is here. None before the load."""
        return None if self.written is None else round(max(0.0, time.time() - self.written), 1)

    def require(self) -> None:
        """Raises FailedError, with the cause, if there is nothing to answer from."""
        if not self.loaded:
            raise FailedError("no-queue", self.problem or "the queue has not been read yet")

    def job(self, id: str) -> JobAd | None:
        """A job by its ``cluster.proc``."""
        number = number_of(id)
        return None if number is None else self.table.job(number)

    def jobs(self, after: int = 0) -> Iterator[JobAd]:
        """The jobs whose ``number`` is above ``after``, in order. It may be paused."""
        order = self.table.order()
        for place in range(bisect_right(order, after), len(order)):
            if job := self.table.job(order[place]):
                yield job

    def totals(self) -> dict[str, int]:
        """How many jobs have each status."""
        return {status.name: self.table.totals[status] for status in Status}

    async def select(
        self, constraint: str = "", *, after: str = "", limit: int | None = None
    ) -> list[JobAd]:
        """The first jobs after the id ``after`` for which a ClassAd expression is true.

        An empty constraint matches every job. Raises FailedError: ``bad-constraint``,
        ``costly-constraint``, ``no-bindings``, ``bad-job-id`` or ``no-queue``.
        """
        self.require()
        jobs = self.jobs(checked_number(after) if after else 0)
        if not constraint.strip():
            return list(itertools.islice(jobs, limit))
        return await self._constraints.select(constraint, jobs, limit)


def checked_number(id: str) -> int:
    if (number := number_of(id)) is None:
        raise FailedError("bad-job-id", f"{id[:40]!r} is not a job's id, such as 12.0")
    return number
