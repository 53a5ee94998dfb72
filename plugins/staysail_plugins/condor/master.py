"""The master, which starts and stops the other daemons."""

import os
import sys

import staysail

from .control import Controlled, settle
from .model import MasterFields


class Master(MasterFields, Controlled, schema="condor.master"):
    """The daemon that keeps a host's other daemons running."""

    _subsystem = "MASTER"

    @staysail.method
    async def start(self, subsystem: str) -> str:
        """Start a daemon, such as SCHEDD, and lift the hold that stop put on it."""
        if not await self._switch(subsystem, on=True):
            message = f"the master took the order, but {subsystem} has not appeared; see its log"
            raise staysail.OutcomeUnknownError("timeout", message)
        return "running"

    @staysail.method
    async def stop(self, subsystem: str) -> str:
        """Stop a daemon gracefully, and keep it down. Returns stopped, or stopping if slow."""
        return "stopped" if await self._switch(subsystem, on=False) else "stopping"

    async def _switch(self, subsystem: str, on: bool) -> bool:
        view, subsystem = self._control.view, subsystem.upper()
        deadline = self._control.workers.deadline()
        # Nothing could start either of these again from afar.
        lifelines = {"MASTER"}
        if os.getppid() == view.pid("MASTER"):
            ours = (sys.executable, sys.argv[0])
            lifelines.add("STAYSAIL")
            lifelines.update(name for name in view.subsystems if view.config.get(name) in ours)
        choices = [name for name in view.subsystems if name not in lifelines]
        if self._local and subsystem not in choices:
            message = f"{subsystem[:40]!r} is not among the daemons: {', '.join(choices)}"
            raise staysail.FailedError("no-such-daemon", message)
        await self._run("pool.switch", deadline, subsystem=subsystem, on=on)
        return await settle(deadline, view, subsystem, running=on)
