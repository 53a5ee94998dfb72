"""Gives the command what a watched daemon has: its object, probes and logs."""

from collections.abc import Mapping
from typing import Any

from staysail_plugins.process.watcher import watch

from .._hosting.agent import Agent
from .._hosting.plugin import Plugin


class CommandWatch(Plugin):
    """A plugin, so that its probes are another thread's children and not taken for orphans."""

    def __init__(self, settings: Mapping[str, Any]) -> None:
        self._settings = settings

    async def run(self, agent: Agent) -> None:
        await watch(agent, self.offload, **self._settings)
