"""The plugin: one watcher for each configured daemon."""

import weakref
from collections.abc import Mapping
from typing import Any

import trio

import staysail
from staysail.settings import read

from .locating import Locate, Names, locator
from .model import Daemon
from .settings import DaemonSettings, Settings
from .watcher import watch

#: A reload makes a new plugin, which must know which process each pid and pid file meant.
_known: weakref.WeakKeyDictionary[staysail.Agent, dict[int | str, Locate]]
_known = weakref.WeakKeyDictionary()


class _Watch(staysail.Plugin):
    """Each daemon has its own ``offload``, so a dead mount cannot use up another's threads."""

    def __init__(self, settings: DaemonSettings, locate: Locate) -> None:
        self._settings, self._locate = settings, locate

    async def run(self, agent: staysail.Agent) -> None:
        await watch(agent, self.offload, self._settings.name, self._settings, self._locate)


class ProcessPlugin(staysail.Plugin):
    """Watches daemons that something else starts."""

    def __init__(self, settings: Mapping[str, Any]) -> None:
        self._daemons = read(Settings, settings).daemon

    async def run(self, agent: staysail.Agent) -> None:
        agent.declare(Daemon)
        names, before = Names(), _known.get(agent, {})
        known = _known[agent] = {}
        async with trio.open_nursery() as nursery:
            for daemon in self._daemons:
                locate = locator(daemon, names)
                if found_by := daemon.pid or daemon.pid_file:
                    locate = known[found_by] = before.get(found_by, locate)
                nursery.start_soon(_Watch(daemon, locate).run, agent)
