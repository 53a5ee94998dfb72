"""Jobs' changes of state as events, no faster than the agent can store them."""

import staysail

from .ads import Status
from .table import Change

#: Events go into a ring that the agent moves to disk. After this much, it is given time for that.
_BURST_BYTES = 256 * 1024
#: With the broker away a flush never succeeds, but the disk comes first and needs far less.
_PAUSE = 0.1
_RETRIES = (0.5, 2.0, 5.0)
_TEXT = 1000
_REASONS = {Status.held: "HoldReason", Status.removed: "RemoveReason"}


class JobChanged(staysail.Event, schema="condor.job_changed"):
    """A job entered the queue, changed its status or left."""

    id: str
    status: Status | None = staysail.prop(doc="Null once it has left the queue.")
    previous: Status | None = staysail.prop(doc="Null for a new job.")
    owner: str | None
    reason: str | None = staysail.prop(doc="For a hold, a release or a removal.")
    exit_code: int | None = staysail.prop(doc="Of a job that has completed.")
    inferred: bool = staysail.prop(doc="Found by comparing two queues, so steps may be missing.")


class JobEventsMissed(staysail.Event, schema="condor.job_events_missed", severity="notice"):
    """Jobs may have changed with no event. Query condor.job for how they stand now."""

    cause: str
    jobs: int = staysail.prop(doc="How many are in the queue now.")


def _event(change: Change, inferred: bool) -> JobChanged:
    job, before, after = change
    name = _REASONS.get(job.status) or ("ReleaseReason" if before is Status.held else "")
    owner, reason = job.string("owner"), job.string(name)
    return JobChanged(
        id=job.id,
        status=after,
        previous=before,
        owner=owner and owner[:_TEXT],
        reason=reason and reason[:_TEXT],
        exit_code=job.integer("exitcode") if job.status is Status.completed else None,
        inferred=inferred,
    )


class Announcer:
    """While it waits the file is not read, so the file is the buffer and memory stays bounded."""

    def __init__(self, agent: staysail.Agent) -> None:
        self._agent = agent
        self._burst, self._sent = _BURST_BYTES, 0
        self._hopeless = False

    async def announce(self, changes: list[Change], inferred: bool) -> None:
        for change in changes:
            event = _event(change, inferred)
            if self._sent >= self._burst:
                self._sent = 0
                await self._agent.aflush(_PAUSE)
            self._sent += 160 + len(event.reason or "") + len(event.owner or "")
            if self._agent.emit(event):
                self._hopeless = False
            elif not self._hopeless:
                await self._insist(event)

    async def _insist(self, event: JobChanged) -> None:
        """The ring is small or the disk slow. Subscribers see each refusal as a gap."""
        self._burst, self._sent = max(self._burst // 4, 4096), 0
        for seconds in _RETRIES:
            await self._agent.aflush(seconds)
            if self._agent.emit(event):
                return
        # A hung disk must not stop the mirror. The agent counts and reports what it drops.
        self._hopeless = True
