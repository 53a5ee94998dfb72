"""The jobs that a run of transactions leaves, with their totals and submissions. No I/O."""

import itertools
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from .ads import EMPTY, Ad, JobAd, Status
from .records import DESTROY, NEW, Edit

_STRIDE = 500
_GROUPING = "submission", "dagmanjobid"
_memberships = itertools.count()
#: What a transaction makes of each ad that it touches, by cluster and proc. None if it is gone.
Stage = dict[tuple[int, int], Ad | None]
#: A Submission attribute, or else the cluster that stands for one.
Label = str | int


class Change(NamedTuple):
    """A job came (``before`` is None), went (``after`` is None) or changed its status."""

    job: JobAd
    before: Status | None
    after: Status | None


class Cluster:
    __slots__ = ("ad", "jobs")

    def __init__(self) -> None:
        self.ad: Ad | None = None
        self.jobs: dict[int, Ad] = {}


class Table:
    """``earlier`` is the table that this will replace. It lends the ads that have not changed, so
    that reading a compacted queue does not double the memory.
    """

    def __init__(self, earlier: "Table | None" = None) -> None:
        self.totals: Counter[Status] = Counter()
        self.earlier = earlier
        #: New whenever a job comes, goes or moves to another submission. No two tables share one.
        self.membership = next(_memberships)
        self._clusters: dict[int, Cluster] = {}
        self._order: tuple[int, list[int]] = -1, []

    def job(self, number: int) -> JobAd | None:
        cluster = self._clusters.get(number >> 32)
        if cluster and (own := cluster.jobs.get(number)):
            return JobAd(number, own, cluster.ad or EMPTY)
        return None

    def order(self) -> list[int]:
        """The jobs' numbers, ascending. A change makes a new list, so this may be kept."""
        if self._order[0] != self.membership:
            numbers = [n for cluster in self._clusters.values() for n in cluster.jobs]
            numbers.sort()
            self._order = self.membership, numbers
        return self._order[1]

    def label(self, job: JobAd) -> Label:
        """The submission that a job is in. A DAG's nodes are in that of their DAGMan job."""
        for _ in range(32):  # users set DAGManJobId, so it may lead in a circle
            if name := job.string("submission"):
                return name
            parent = job.integer("dagmanjobid")
            if not parent or not 0 < parent < 2**31:
                break
            if (manager := self.job(parent << 32)) is None:
                return parent
            job = manager
        return job.number >> 32

    def _ad(self, cluster: int, proc: int) -> Ad | None:
        if (found := self._clusters.get(cluster)) is None:
            return None
        return found.ad if proc < 0 else found.jobs.get(cluster << 32 | proc)

    def prepare(self, edits: list[Edit], stage: Stage) -> Iterator[None]:
        """Work a transaction out into ``stage``, unseen by readers. It yields to let them in."""
        for count, (action, cluster, proc, settings) in enumerate(edits, 1):
            if count % _STRIDE == 0:
                yield
            # Cluster 0 has the header and the owners. Below -1 are private ads and job sets.
            if cluster == 0 or proc < -1:
                continue
            key = cluster, proc
            ad = stage[key] if key in stage else self._ad(cluster, proc)
            if action == DESTROY:
                stage[key] = None
            elif ad or action == NEW:
                draft = ad.draft() if ad else {}
                for name, setting in settings:
                    if setting:
                        draft[name] = setting
                    else:
                        draft.pop(name, None)
                same = self.earlier._ad(cluster, proc) if self.earlier else None
                stage[key] = same if same and same.draft() == draft else Ad(draft)

    def commit(self, stage: Stage) -> list[Change]:
        """Make a prepared transaction visible, all at once."""
        before: dict[int, JobAd | None] = {}
        for (number, proc), ad in stage.items():
            if proc >= 0:
                before[number << 32 | proc] = self.job(number << 32 | proc)
            elif (cluster := self._clusters.get(number)) and _matters(cluster.ad, ad):
                before.update((job, self.job(job)) for job in cluster.jobs)
        for (number, proc), ad in stage.items():
            cluster = self._clusters.get(number) or self._clusters.setdefault(number, Cluster())
            if proc < 0:
                cluster.ad = ad
            elif ad:
                cluster.jobs[number << 32 | proc] = ad
            else:
                cluster.jobs.pop(number << 32 | proc, None)
            if not cluster.ad and not cluster.jobs:
                del self._clusters[number]
        changes = []
        for number, old in before.items():
            new = self.job(number)
            if not old or not new or any(old.text(n) != new.text(n) for n in _GROUPING):
                self.membership = next(_memberships)
            was, now = old.status if old else None, new.status if new else None
            if was is not now and (job := new or old):
                changes.append(Change(job, was, now))
                if was:
                    self.totals[was] -= 1
                if now:
                    self.totals[now] += 1
        return changes


def _matters(old: Ad | None, new: Ad | None) -> bool:
    """Whether a change to a cluster's ad can change its jobs' status or submission."""
    old, new = old or EMPTY, new or EMPTY
    return any(old.text(name) != new.text(name) for name in ("jobstatus", *_GROUPING))


def differences(earlier: Table, later: Table) -> Iterator[list[Change]]:
    """The true changes of state between two tables, in short runs that may be empty."""
    numbers = sorted({*earlier.order(), *later.order()})
    for start in range(0, len(numbers), _STRIDE):
        changes = []
        for number in numbers[start : start + _STRIDE]:
            old, new = earlier.job(number), later.job(number)
            # A queue that is begun afresh uses the same ids for other jobs.
            if old and new and old.text("globaljobid") == new.text("globaljobid"):
                if old.status is not new.status:
                    changes.append(Change(new, old.status, new.status))
                continue
            if old:
                changes.append(Change(old, old.status, None))
            if new:
                changes.append(Change(new, None, new.status))
        yield changes
