"""Finds jobs that have left the queue. Nothing is kept: each question reads the files anew."""

import contextlib
import itertools
from collections.abc import Awaitable, Callable, Iterator
from typing import Any, NamedTuple

import trio

from staysail import FailedError

from .ads import JobAd
from .history_files import Record, Search, attributes
from .mirror import Mirror, checked_number
from .pages import SUMMARY
from .table import Label

#: For a search that is out of time to hand over what it has.
_GRACE = 0.5
_GROUPING = attributes("Submission", "DAGManJobId")
_SUMMARY = attributes("Owner", *SUMMARY)


class Found(NamedTuple):
    jobs: list[JobAd]
    #: Why there may be more.
    incomplete: str | None = None

    def first(self, what: str) -> JobAd | None:
        """Raises FailedError rather than deny what it has not looked for everywhere."""
        if not self.jobs and self.incomplete:
            message = f"{what} is not in the queue, but may have finished: {self.incomplete}"
            raise FailedError("history-incomplete", f"{message}; try condor_history")
        return self.jobs[0] if self.jobs else None


class Files(NamedTuple):
    """Where a schedd's history is, and how to read it."""

    #: HISTORY, or None if the schedd keeps none.
    path: str | None
    #: Calls a function off the loop, one at a time, so that a hung disk holds one thread.
    run: Callable[[Callable[[], Any]], Awaitable[Any]]
    #: For one search, with the wait for its turn.
    seconds: float


class History:
    def __init__(self, mirror: Mirror, files: Files | None) -> None:
        self._mirror, self._files = mirror, files

    async def find(self, id: str) -> JobAd:
        """The job in the queue, or else the last to leave it with that id. Raises FailedError."""
        number = checked_number(id)
        self._mirror.require()
        if job := self._mirror.table.job(number):
            return job

        def newest(records: Iterator[Record]) -> list[JobAd]:
            jobs = (record.job() for record in records if record.number == number)
            return list(itertools.islice(filter(None, jobs), 1))

        if job := (await self._search(newest)).first(f"job {id}"):
            return job
        raise FailedError("no-such-job", f"there is no job {id} in the queue or its history")

    async def latest(self, wanted: Callable[[Label], bool]) -> Found:
        """The summary of the last job to leave a submission."""
        return await self._search(lambda all: list(itertools.islice(self._members(all, wanted), 1)))

    async def summaries(self, wanted: Callable[[Label], bool], after: int, limit: int) -> Found:
        """Those of a submission's first jobs whose numbers are above ``after``, in order."""

        def lowest(records: Iterator[Record]) -> list[JobAd]:
            kept: dict[int, JobAd] = {}
            for job in self._members(records, wanted):
                if job.number > after:
                    kept.setdefault(job.number, job)
                    if len(kept) > 2 * limit:
                        kept = {number: kept[number] for number in sorted(kept)[:limit]}
            return [kept[number] for number in sorted(kept)[:limit]]

        return await self._search(lowest)

    def _members(
        self, records: Iterator[Record], wanted: Callable[[Label], bool]
    ) -> Iterator[JobAd]:
        # On the thread. The table is only asked for single ads, which are immutable.
        table, created = self._mirror.table, self._mirror.created or 0
        # By cluster. DAGMan leaves after its nodes, so it is met before them.
        managers: dict[int, bool] = {}
        for record in records:
            ad = record.ad(_GROUPING)
            parent = None if ad.string("submission") else ad.integer("dagmanjobid")
            belongs = managers[parent] if parent in managers else wanted(table.label(ad))
            if not record.number & 0xFFFFFFFF:
                managers.setdefault(record.number >> 32, belongs)
            # A queue that is begun afresh uses the same ids, and so names, for other jobs.
            if belongs and (job := record.job(_SUMMARY)) and (job.integer("qdate") or 0) >= created:
                yield job

    async def _search(self, choose: Callable[[Iterator[Record]], list[JobAd]]) -> Found:
        files = self._files
        if files is None or not files.path:
            return Found([])
        search = Search(files.path, files.seconds)

        def work() -> Found:
            with contextlib.closing(search.records()) as records:
                return Found(choose(records), search.incomplete)

        with trio.move_on_after(files.seconds + _GRACE):
            found: Found = await files.run(work)
            return found
        return Found([], search.late)
