"""Delivers the journals that dead processes left in the folders that the sidecar watches."""

from collections.abc import Sequence

import trio

from .._bell import Bell
from .._hosting.agent import Agent
from .._journal.relay import Copier
from .._threads import Errands

_PERIOD = 1.0
#: A pass that takes longer is reported. The next one waits for it.
_SLOW = 60.0
_CODE = "failed-relay"
_ADVICE = "Run the sidecar as the daemons' user or as root, with a writable state_dir of its own."


class Relay:
    def __init__(self, agent: Agent, folders: Sequence[str]) -> None:
        self._agent, self._folders = agent, list(folders)
        self._errands, self._changed = Errands(1), Bell()
        self._copier: Copier | None = None
        self._troubled: set[str] = set()

    def watch(self, folders: Sequence[str]) -> None:
        """These from now on, in place of the others."""
        self._folders = list(folders)
        self._changed.ring()

    async def keep_looking(self) -> None:
        """Until cancelled."""
        while True:
            folders = self._folders
            await self._look(folders, hurried=False)
            await (trio.sleep(_PERIOD) if folders else self._changed.wait())

    async def look_now(self) -> None:
        """Take all that is there, as when the sidecar is about to end. A flush then sends it."""
        # A command that crashes at once can end before our own journal is open.
        run = self._agent._run
        while self._folders and run and not run.service.journal.claimed.is_set():
            await trio.sleep(0.005)
        await self._look(self._folders, hurried=True)

    async def _look(self, folders: list[str], *, hurried: bool) -> None:
        if not (run := self._agent._run):
            return
        service, copied, troubles = run.service, 0, dict[str, str]()
        if self._copier is None and (home := service.journal.home):
            self._copier = Copier(home, service.settings.journal_age)
        if folders and (copier := self._copier):
            troubles = {"": f"reading them has taken more than {_SLOW:g} s"}
            with trio.move_on_after(_SLOW):
                copied, troubles = await self._errands.run(
                    lambda: copier.copy(folders, hurried=hurried)
                )
        elif folders and service.journal.failed:
            troubles = {"": f"the sidecar has no journal: {service.journal.trouble}"}
        if copied:
            service.post(service.journal.adopt_now)
        self._show(troubles)

    def _show(self, troubles: dict[str, str]) -> None:
        for folder, cause in troubles.items():
            summary = f"journals in {folder or 'the watched folders'} are not relayed: {cause}"
            self._agent.raise_finding(_CODE, summary, subject=folder, advice=_ADVICE)
        for folder in self._troubled - troubles.keys():
            self._agent.clear_finding(_CODE, subject=folder)
        self._troubled = set(troubles)
