"""What the objects' methods share."""

from typing import Any, NamedTuple

import trio

import staysail

from .model import DaemonFields
from .settings import CondorSettings
from .view import PoolView
from .workers import Workers


class Control(NamedTuple):
    settings: CondorSettings
    view: PoolView
    workers: Workers


class Controlled(DaemonFields, schema=None):
    """A daemon with methods."""

    _control: Control
    _subsystem: str
    _local = False

    async def _run(self, task: str, deadline: float | None = None, /, **arguments: Any) -> Any:
        daemon = self._subsystem.lower()
        if not self._local:
            where = self.machine or "its host"
            raise staysail.FailedError(
                "not-local", f"call the sidecar on {where} for this {daemon}"
            )
        if self.state in ("stopped", "dead"):
            raise staysail.FailedError(
                "not-reached", f"nothing was sent: the {daemon} is {self.state}"
            )
        return await self._control.workers.run(
            f"the {daemon}", task, deadline, address=self.my_address, **arguments
        )


async def settle(deadline: float, view: PoolView, subsystem: str, running: bool) -> bool:
    """Wait until a daemon runs, or does not. False if time ran out."""
    with trio.move_on_at(deadline):
        while (view.pid(subsystem) is not None) != running:
            await trio.sleep(0.05)
        return True
    return False
