"""The jobs that a run of transactions leaves, with their totals and submissions. No I/O."""

import heapq
import itertools
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from .ads import EMPTY, Ad, JobAd, Status, status_of
from .records import DESTROY, NEW, Edit

_STRIDE = 500
#: A cluster's ad is numbered as its job -1 would be. ``~number & _CLUSTER`` is true of jobs only.
_CLUSTER = 0xFFFFFFFF
_GROUPING = "submission", "dagmanjobid"
_memberships = itertools.count()
#: What a transaction makes of each ad that it touches, by number. None if it is gone.
Stage = dict[int, Ad | None]
#: A Submission attribute, or else the cluster that stands for one.
Label = str | int


class Change(NamedTuple):
    """A job came (``before`` is None), went (``after`` is None) or changed its status."""

    job: JobAd
    before: Status | None
    after: Status | None


class Table:
    """``earlier`` is the table that this will replace. It lends the ads that have not changed, so
    that reading a compacted queue does not double the memory.
    """

    def __init__(self, earlier: "Table | None" = None) -> None:
        self.earlier = earlier
        #: New whenever a job comes, goes or moves to another submission. No two tables share one.
        self.membership = next(_memberships)
        self._ads: dict[int, Ad] = {}
        # One more than each cluster's highest proc. A set of its jobs would take 200 bytes.
        self._spans: dict[int, int] = {}
        self._totals: Counter[Status] | None = None
        self._order: tuple[int, list[int]] = -1, []

    def job(self, number: int) -> JobAd | None:
        if own := self._ads.get(number):
            return JobAd(number, own, self._ads.get(number | _CLUSTER, EMPTY))
        return None

    def order(self) -> list[int]:
        """The jobs' numbers, ascending. A change makes a new list, so this may be kept."""
        if self._order[0] != self.membership:
            self._order = self.membership, sorted(n for n in self._ads if ~n & _CLUSTER)
        return self._order[1]

    @property
    def totals(self) -> Counter[Status]:
        if self._totals is None:
            ads, self._totals = self._ads, Counter()
            texts = Counter(
                ads[n].text("jobstatus") or ads.get(n | _CLUSTER, EMPTY).text("jobstatus")
                for n in self.order()
            )
            for text, count in texts.items():
                self._totals[status_of(text)] += count
        return self._totals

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

    def prepare(self, edits: list[Edit], stage: Stage) -> Iterator[None]:
        """Work a transaction out into ``stage``, unseen by readers. It yields to let them in."""
        ads, lent = self._ads, self.earlier._ads if self.earlier else {}
        for count, (action, cluster, proc, settings) in enumerate(edits, 1):
            if count % _STRIDE == 0:
                yield
            # Cluster 0 has the header and the owners. Below -1 are private ads and job sets.
            if cluster == 0 or proc < -1:
                continue
            number = cluster << 32 | proc & _CLUSTER
            ad = stage[number] if number in stage else ads.get(number)
            if action == DESTROY:
                stage[number] = None
            elif ad or action == NEW:
                draft = ad.draft() if ad else {}
                for name, setting in settings:
                    if setting:
                        draft[name] = setting
                    else:
                        draft.pop(name, None)
                same = lent.get(number)
                stage[number] = same if same and same.draft() == draft else Ad(draft)

    def load(self, stage: Stage) -> None:
        """``commit`` for a table whose changes nobody wants to hear of. It is much quicker."""
        self._store(stage)
        self._totals, self.membership = None, next(_memberships)

    def _store(self, stage: Stage) -> None:
        ads, spans = self._ads, self._spans
        for number, ad in stage.items():
            if ad:
                ads[number] = ad
                if spans.get(number >> 32, 0) <= (proc := number & _CLUSTER) < _CLUSTER:
                    spans[number >> 32] = proc + 1
            else:
                ads.pop(number, None)
        for number, ad in stage.items():
            if not ad and not ~number & _CLUSTER:
                if not any(n in ads for n in self._candidates(number)):
                    spans.pop(number >> 32, None)

    def _reaches_jobs(self, number: int, ad: Ad | None) -> bool:
        """Whether a cluster's new ad can change the status or submission of jobs that exist."""
        was, ad = self._ads.get(number, EMPTY), ad or EMPTY
        return any(was.text(name) != ad.text(name) for name in ("jobstatus", *_GROUPING))

    def _candidates(self, cluster: int) -> Iterable[int]:
        """Numbers among which are all the jobs of the cluster that has this number."""
        span = self._spans.get(cluster >> 32, 0)
        if span <= len(self._ads):
            return range(cluster - _CLUSTER, cluster - _CLUSTER + span)
        return [n for n in self._ads if n | _CLUSTER == cluster and n != cluster]

    def commit(self, stage: Stage) -> list[Change]:
        """Make a prepared transaction visible, all at once."""
        totals, changes = self.totals, []
        before = {number: self.job(number) for number in stage if ~number & _CLUSTER}
        for number, ad in stage.items():
            if not ~number & _CLUSTER and self._reaches_jobs(number, ad):
                before.update((n, job) for n in self._candidates(number) if (job := self.job(n)))
        self._store(stage)
        for number, old in before.items():
            new = self.job(number)
            if not old or not new or any(old.text(n) != new.text(n) for n in _GROUPING):
                self.membership = next(_memberships)
            previous, status = old.status if old else None, new.status if new else None
            if previous is not status and (job := new or old):
                changes.append(Change(job, previous, status))
                if previous:
                    totals[previous] -= 1
                if status:
                    totals[status] += 1
        return changes


def differences(earlier: Table, later: Table) -> Iterator[list[Change]]:
    """The true changes of state between two tables, in short runs that may be empty."""
    numbers = (n for n, _ in itertools.groupby(heapq.merge(earlier.order(), later.order())))
    while run := list(itertools.islice(numbers, _STRIDE)):
        changes = []
        for number in run:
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
