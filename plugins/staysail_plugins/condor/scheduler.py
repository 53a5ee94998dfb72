"""The schedd's methods, which change jobs."""

from typing import Annotated, Any

import staysail

from . import arguments, submission
from .control import Controlled
from .model import SchedulerFields
from .settings import SCHEDULING

_REASON = "by an operator, through Staysail"


class Scheduler(SchedulerFields, Controlled, schema="condor.scheduler"):
    """A schedd. Counts that end in _cum are since its start, and the others for a recent window.

    Methods that take a constraint return how many jobs matched and changed, and the first ids.
    """

    _subsystem = "SCHEDD"

    @staysail.method
    async def submit_job(
        self,
        ad: dict[str, Any],
        expressions: Annotated[
            list[str] | None,
            staysail.arg(doc="Attributes whose text is an expression, like Requirements and Rank."),
        ] = None,
        environment: Annotated[str | None, staysail.arg(secret=True, doc="A=1 B='x y'")] = None,
    ) -> str:
        """Submit one job as its Owner, and return its id. The ad also needs Cmd and Iwd."""
        job = submission.checked(ad, expressions or (), environment)
        return str(await self._run("submit.submit", allowed=self._control.settings.users, **job))

    @staysail.method
    async def hold_job(self, id: str, reason: str = _REASON) -> None:
        """Put a job on hold."""
        await self._act_on_one("Hold", id, reason)

    @staysail.method
    async def release_job(self, id: str, reason: str = _REASON) -> None:
        """Release a held job."""
        await self._act_on_one("Release", id, reason)

    @staysail.method
    async def remove_job(self, id: str, reason: str = _REASON) -> None:
        """Remove a job."""
        await self._act_on_one("Remove", id, reason)

    @staysail.method
    async def suspend_job(self, id: str, reason: str = _REASON) -> None:
        """Pause a running job, which keeps its slot."""
        await self._act_on_one("Suspend", id, reason)

    @staysail.method
    async def continue_job(self, id: str, reason: str = _REASON) -> None:
        """Let a suspended job go on."""
        await self._act_on_one("Continue", id, reason)

    @staysail.method
    async def set_job_attribute(self, id: str, name: str, value: str) -> None:
        """Edit a job. The value is a ClassAd expression, so a string needs its quotes."""
        cluster, proc = arguments.job_id(id).split(".")
        only = f"ClusterId == {cluster} && ProcId == {proc}"
        await self._edit(only, name, value, False, f"there is no job {id} in the queue")

    @staysail.method
    async def hold_jobs(
        self, constraint: str, reason: str = _REASON, dry_run: bool = False
    ) -> dict[str, Any]:
        """Hold the jobs that match."""
        return await self._act("Hold", constraint, reason, dry_run)

    @staysail.method
    async def release_jobs(
        self, constraint: str, reason: str = _REASON, dry_run: bool = False
    ) -> dict[str, Any]:
        """Release the held jobs that match."""
        return await self._act("Release", constraint, reason, dry_run)

    @staysail.method
    async def remove_jobs(
        self, constraint: str, reason: str = _REASON, dry_run: bool = False
    ) -> dict[str, Any]:
        """Remove the jobs that match."""
        return await self._act("Remove", constraint, reason, dry_run)

    @staysail.method
    async def suspend_jobs(
        self, constraint: str, reason: str = _REASON, dry_run: bool = False
    ) -> dict[str, Any]:
        """Suspend the running jobs that match."""
        return await self._act("Suspend", constraint, reason, dry_run)

    @staysail.method
    async def continue_jobs(
        self, constraint: str, reason: str = _REASON, dry_run: bool = False
    ) -> dict[str, Any]:
        """Continue the suspended jobs that match."""
        return await self._act("Continue", constraint, reason, dry_run)

    @staysail.method
    async def edit_jobs(
        self, constraint: str, name: str, value: str, dry_run: bool = False
    ) -> dict[str, Any]:
        """Set an attribute, as set_job_attribute does, in the jobs that match."""
        chosen = arguments.constraint(constraint)
        return await self._edit(chosen, name, value, dry_run, "no job matches the constraint")

    async def _act_on_one(self, action: str, id: str, reason: str) -> None:
        id, reason = arguments.job_id(id), arguments.reason(reason)
        await self._run("jobs.act_on_one", action=action, id=id, reason=reason)

    async def _act(self, action: str, constraint: str, reason: str, dry: bool) -> dict[str, Any]:
        answer = await self._run(
            "jobs.act",
            action=action,
            constraint=arguments.constraint(constraint),
            reason=arguments.reason(reason),
            dry_run=dry,
        )
        return dict(answer)

    async def _edit(
        self, constraint: str, name: str, value: str, dry_run: bool, if_none: str
    ) -> dict[str, Any]:
        """Whoever can edit a job can run anything as its owner, so most edits are the owner's."""
        settings, deadline = self._control.settings, self._control.workers.deadline()
        if arguments.attribute(name).lower() == "submission":
            raise staysail.FailedError("bad-argument", "Submission: a job cannot move to another")
        edit: dict[str, Any] = {
            "constraint": constraint,
            "name": name,
            "value": arguments.expression("value", value),
            "dry_run": dry_run,
            "if_none": if_none,
        }
        if name.lower() not in {each.lower() for each in (*SCHEDULING, *settings.editable)}:
            # In a process of its own, whose session with the schedd the owner must not inherit.
            owner = await self._run(
                "jobs.sole_owner", deadline, constraint=constraint, dry_run=dry_run
            )
            if owner is not None:
                edit |= {"user": owner, "allowed": settings.users}
            else:
                edit["constraint"] = "false"
        return dict(await self._run("jobs.edit", deadline, **edit))
