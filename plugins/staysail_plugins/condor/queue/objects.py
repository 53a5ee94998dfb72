"""The objects that come from the mirror. What reads it is async, to run on its loop."""

import itertools
import time
from bisect import bisect_right
from collections import Counter
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Annotated, Any

import trio

import staysail

from .ads import EMPTY, JobAd, Status, number_of
from .history import Files, History
from .mirror import Mirror, checked_number
from .pages import MAX_ATTRIBUTES, SUMMARY, ad_of, check_limit, page_of
from .submissions import Submissions
from .table import Label

_AGE = "Time since the schedd last wrote to the queue that this comes from."
_LAST_SECOND = 253_402_300_799  # of the year 9999
After = Annotated[str, staysail.arg(doc="The `next` of the page before.")]
Limit = Annotated[int, staysail.arg(doc="The most jobs in a page. Large ads make it shorter.")]
Text = Annotated[bool, staysail.arg(doc="Give every value as ClassAd text, literals too.")]


class JobServer(staysail.Managed, schema="condor.job_server"):
    """The part that needs only the files. The plugin publishes ``job_server.JobServer``."""

    name: str = staysail.key(doc="The schedd's name.")
    scheduler_ref: staysail.Ref | None = None
    pool: str = ""
    system: str = ""
    machine: str = ""
    problem: str | None = staysail.prop(default=None, doc="Why it is not following the file.")
    totals: dict[str, int] = staysail.prop(default_factory=dict, doc="Jobs by status.")

    def __init__(self, mirror: Mirror, history: Files | None = None, **fields: Any) -> None:
        super().__init__(**fields)
        self._mirror, self._history = mirror, History(mirror, history)

    @staysail.gauge(unit="s")
    def age(self) -> float | None:
        """Time since the schedd last wrote to the queue. It also grows while the schedd is idle."""
        return self._mirror.age

    @staysail.gauge(unit="s")
    def lag(self) -> float | None:
        """Time since the file was last read to its end."""
        checked = self._mirror.checked
        return None if checked is None else round(time.monotonic() - checked, 3)

    @staysail.method
    async def get_job_ad(self, id: str, text: Text = False) -> dict[str, Any]:
        """A queued or finished job's attributes: literals as values, other expressions as text."""
        return ad_of(await self._history.find(id), text=text)

    @staysail.method
    async def query_jobs(
        self,
        constraint: Annotated[str, staysail.arg(doc="A ClassAd expression.")] = "",
        attributes: Annotated[list[str] | None, staysail.arg(doc="All, unless given.")] = None,
        after: After = "",
        limit: Limit = 1000,
        text: Text = False,
    ) -> dict[str, Any]:
        """A page of matching jobs: `jobs`, each with `id`, `status` and `ad`, and `next`."""
        check_limit(limit)
        if attributes and len(attributes) > MAX_ATTRIBUTES:
            raise staysail.FailedError("bad-argument", f"name at most {MAX_ATTRIBUTES} attributes")
        jobs = await self._mirror.select(constraint, after=after, limit=limit + 1)
        return await page_of(jobs, limit, attributes, text)


class Job(staysail.Managed, schema="condor.job"):
    """A job in the queue."""

    id: str = staysail.key(doc="cluster.proc")
    status: Status
    cluster_id: int
    proc_id: int
    owner: str | None
    submission: str
    q_date: datetime | None = staysail.prop(doc="When it was submitted.")
    entered_current_status: datetime | None
    cmd: str | None
    arguments: str | None
    remote_host: str | None
    hold_reason: str | None
    age: float | None = staysail.prop(unit="s", doc=_AGE)

    _ad = JobAd(0, EMPTY, EMPTY)

    @staysail.method
    async def get_ad(self, text: Text = False) -> dict[str, Any]:
        """Its attributes: literals as values, and other expressions as text."""
        return ad_of(self._ad, text=text)


class Submission(staysail.Managed, schema="condor.submission"):
    """The jobs that share a Submission attribute, or else a DAG or a cluster."""

    name: str = staysail.key()
    jobserver_ref: staysail.Ref
    owner: str | None
    q_date: datetime | None = staysail.prop(doc="When its first job was submitted.")
    idle: int
    running: int
    removed: int
    completed: int
    held: int
    transferring_output: int
    suspended: int
    age: float | None = staysail.prop(unit="s", doc=_AGE)

    def __init__(
        self,
        mirror: Mirror,
        history: History,
        numbers: list[int],
        is_own: Callable[[Label], bool],
        **fields: Any,
    ) -> None:
        super().__init__(**fields)
        self._mirror, self._history, self._numbers, self._is_own = mirror, history, numbers, is_own

    @staysail.method
    async def get_job_summaries(
        self, after: After = "", limit: Limit = 1000, text: Text = False
    ) -> dict[str, Any]:
        """A page of its queued and finished jobs: `jobs`, `next`, and why it is `incomplete`."""
        check_limit(limit)
        last = checked_number(after) if after else 0
        rest = self._numbers[bisect_right(self._numbers, last) :]
        # The queue first: a job that leaves it meanwhile is then seen twice, rather than never.
        queued = list(itertools.islice(filter(None, map(self._mirror.table.job, rest)), limit + 1))
        finished = await self._history.summaries(self._is_own, last, limit + 1)
        jobs = {job.number: job for job in (*finished.jobs, *queued)}
        page = await page_of([jobs[number] for number in sorted(jobs)], limit, SUMMARY, text)
        return page | {"incomplete": finished.incomplete}


def moment(job: JobAd, name: str) -> datetime | None:
    seconds = job.integer(name)
    return datetime.fromtimestamp(seconds, UTC) if seconds and 0 < seconds < _LAST_SECOND else None


class Lookups:
    """Makes jobs and submissions for ``Agent.serve``."""

    def __init__(self, mirror: Mirror, history: History, schedd: str) -> None:
        self._history = history
        self._mirror, self._submissions = mirror, Submissions(mirror, schedd)
        self._server = staysail.Ref("condor.job_server", {"name": schedd})

    async def jobs(self, key: dict[str, Any], after: int, limit: int) -> list[tuple[int, Job]]:
        mirror = self._mirror
        mirror.require()
        if "id" in key:
            number = number_of(str(key["id"])) or 0
            ads = [ad] if number > after and (ad := mirror.table.job(number)) else []
        else:
            ads = list(itertools.islice(mirror.jobs(after), limit))
        age = mirror.age
        return [(ad.number, self._job(ad, age)) for ad in ads]

    def _job(self, ad: JobAd, age: float | None) -> Job:
        status = ad.status
        job = Job(
            id=ad.id,
            status=status,
            cluster_id=ad.number >> 32,
            proc_id=ad.number & 0xFFFFFFFF,
            owner=ad.string("owner"),
            submission=self._submissions.name_of(ad),
            q_date=moment(ad, "qdate"),
            entered_current_status=moment(ad, "enteredcurrentstatus"),
            cmd=ad.string("cmd"),
            arguments=ad.string("arguments") or ad.string("args"),
            remote_host=ad.string("remotehost"),
            hold_reason=ad.string("holdreason") if status is Status.held else None,
            age=age,
        )
        job._ad = ad
        return job

    async def submissions(
        self, key: dict[str, Any], after: int, limit: int
    ) -> list[tuple[int, Submission]]:
        index, found = self._submissions, []
        self._mirror.require()
        if not after:  # a busy queue would otherwise be grouped again for every page
            await index.refresh()
        name = str(key["name"]) if "name" in key else None
        for position in index.positions(after) if name is None else [index.position_of(name)]:
            if position > after and (made := await self._submission(position, name)):
                found.append((position, made))
                if len(found) == limit:
                    break
        return found

    async def _submission(self, position: int, name: str | None) -> Submission | None:
        """One that is asked for by name is also looked for in the history."""
        index = self._submissions
        numbers = index.numbers(position)

        def is_own(label: Label) -> bool:
            return index.position_of(label) == position

        counts, first = Counter[Status](), None
        for seen, job in enumerate(filter(None, map(self._mirror.table.job, numbers)), 1):
            first = first or job
            counts[job.status] += 1
            if seen % 2000 == 0:
                await trio.lowlevel.checkpoint()
        if first:
            name = index.name_of(first)
        elif name is not None:
            first = (await self._history.latest(is_own)).first(f"submission {name[:200]!r}")
        if first is None:
            return None
        return Submission(
            self._mirror,
            self._history,
            numbers,
            is_own,
            name=name,
            jobserver_ref=self._server,
            owner=first.string("owner"),
            q_date=moment(first, "qdate"),
            age=self._mirror.age,
            **{status.name: counts[status] for status in Status if status is not Status.unknown},
        )
