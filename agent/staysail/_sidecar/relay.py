"""Delivers the journals that dead processes left in the folders that the sidecar watches."""

import weakref
from collections.abc import Callable, Sequence

import trio

from .._hosting.agent import Agent
from .._journal.relay import Copier
from .._threads import Errands

PERIOD = 1.0
#: A pass that takes longer is reported. The next one waits for it.
_SLOW = 60.0
_CODE = "relay-failed"
_ADVICE = "Run the sidecar as the daemons' user or as root, with a writable state_dir of its own."


class _Relay:
    def __init__(self) -> None:
        self._errands = Errands(1)
        self._copier: Copier | None = None
        self._troubled: set[str] = set()

    async def sweep(self, agent: Agent, folders: Sequence[str], *, hurried: bool) -> None:
        if not (run := agent._run):
            return
        service, copied, troubles = run.service, 0, dict[str, str]()
        if self._copier is None and (home := service.journal.home):
            self._copier = Copier(home, service.settings.journal_age)
        if folders and (copier := self._copier):
            troubles = {"": f"reading them has taken more than {_SLOW:g} s"}
            with trio.move_on_after(_SLOW):
                copied, troubles = await self._errands.run(
                    lambda: copier.copy(list(folders), hurried=hurried)
                )
        elif folders and service.journal.failed:
            troubles = {"": f"the sidecar has no journal: {service.journal.trouble}"}
        if copied:
            service.post(service.journal.adopt_now)
        for folder, cause in troubles.items():
            summary = f"journals in {folder or 'the watched folders'} are not relayed: {cause}"
            agent.raise_finding(_CODE, summary, subject=folder, advice=_ADVICE)
        for folder in self._troubled - troubles.keys():
            agent.clear_finding(_CODE, subject=folder)
        self._troubled = set(troubles)


_relays: "weakref.WeakKeyDictionary[Agent, _Relay]" = weakref.WeakKeyDictionary()


async def relay_journals(agent: Agent, folders: Callable[[], Sequence[str]]) -> None:
    """Keep looking, until cancelled."""
    while True:
        await _relays.setdefault(agent, _Relay()).sweep(agent, folders(), hurried=False)
        await trio.sleep(PERIOD)


async def relay_once(agent: Agent, folders: Sequence[str]) -> None:
    """Take what is there now, as when the sidecar is about to end. A flush then sends it."""
    # A command that crashes at once can end before our own journal is open.
    while agent._run and not agent._run.service.journal.claimed.is_set():
        await trio.sleep(0.005)
    await _relays.setdefault(agent, _Relay()).sweep(agent, folders, hurried=True)
