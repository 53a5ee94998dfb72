"""The negotiator's limits, priorities and configuration."""

from typing import Any

import staysail

from . import arguments
from .control import Controlled
from .model import NegotiatorFields


class Negotiator(NegotiatorFields, Controlled, schema="condor.negotiator"):
    """The daemon that matches jobs to slots. Its statistics are from the latest cycle."""

    _subsystem = "NEGOTIATOR"

    @staysail.method
    async def get_limits(self) -> dict[str, dict[str, float]]:
        """Each concurrency limit that is set or in use, with its current use and its max."""
        return dict(await self._run("negotiator.limits"))

    @staysail.method
    async def set_limit(self, name: str, max: float) -> None:
        """Set a concurrency limit until the negotiator restarts, and reconfigure it."""
        knob, value = f"{arguments.knob(name)}_LIMIT", repr(arguments.number("max", max, 0))
        await self._run("negotiator.set_config", name=knob, value=value, apply=True)

    @staysail.method
    async def get_stats(self, name: str) -> dict[str, Any]:
        """The accountant's record of a user, such as kim@example.org, or of a group."""
        return dict(await self._run("negotiator.stats", name=arguments.submitter(name)))

    @staysail.method
    async def set_priority(self, name: str, priority: float) -> None:
        """Set a user's real priority, which is 0.5 at best."""
        await self._account(name, "priority", arguments.number("priority", priority, 0))

    @staysail.method
    async def set_priority_factor(self, name: str, priority_factor: float) -> None:
        """Set what a user's real priority is multiplied by."""
        await self._account(name, "factor", arguments.number("priority_factor", priority_factor, 1))

    @staysail.method
    async def set_usage(self, name: str, usage: float) -> None:
        """Set a user's accumulated usage, in seconds."""
        await self._account(name, "usage", arguments.number("usage", usage, 0))

    @staysail.method
    async def get_raw_config(self, name: str) -> str:
        """A setting as the negotiator has it, unless it is secret or made from a secret."""
        return str(await self._run("negotiator.get_config", name=arguments.knob(name)))

    @staysail.method
    async def set_raw_config(self, name: str, value: str) -> None:
        """Change a setting, from the next reconfig until the negotiator restarts."""
        name, value = arguments.knob(name), arguments.knob_value(value)
        await self._run("negotiator.set_config", name=name, value=value, apply=False)

    @staysail.method
    async def reconfig(self) -> None:
        """Have the negotiator read its configuration again."""
        await self._run("negotiator.reconfig")

    async def _account(self, name: str, what: str, value: float) -> None:
        name = arguments.submitter(name)
        await self._run("negotiator.account", name=name, what=what, value=value)
