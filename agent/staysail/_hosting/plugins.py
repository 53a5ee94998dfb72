"""Runs an agent's plugins, each on its own thread, so that one can harm nothing but itself."""

import threading
import time
from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING, Any

import trio

from .._descriptors import run_loop
from .._errors import ConfigError
from .._runtime.findings import Finding
from .._runtime.hostcode import fault_of
from .._runtime.registry import OWNER, Owner
from .._runtime.watchdogs import Watchdog
from .._schema.classes import Managed
from .._schema.markers import key, prop
from .._threads import post, spawn
from .loops import HostLoop
from .plugin import construct, locate

if TYPE_CHECKING:
    from .agent import Agent

#: A plugin whose import, constructor or loop holds its thread for this long is reported.
STUCK_SECONDS = 10.0
_FAILED = "failed-plugin"
_ADVICE = "Mend the cause, then restart the daemon or send the sidecar SIGHUP."


class PluginState(Managed, schema="staysail.plugin"):
    """A plugin that the agent was told to load."""

    name: str = key()
    state: str = prop(default="loading", doc="loading, running or failed")


class RunningPlugin:
    """One start of one plugin."""

    def __init__(self, agent: "Agent", name: str, place: str, settings: Mapping[str, Any]) -> None:
        self._agent, self._place, self.settings = agent, place, settings
        self._owner = Owner(f"plugin-{name}")
        self._subject = f"plugin {name}"
        self.published = PluginState(name=name)
        self._scope = trio.CancelScope()
        self._token: trio.lowlevel.TrioToken | None = None
        self._stopping = False
        self._dog: Watchdog | None = None
        self._thread: threading.Thread | None = None

    def start(self) -> None:
        self._agent._registry.add(self.published)
        try:
            self._thread = spawn(self._owner.name, self._main)
        except RuntimeError as error:
            self._fail(error)

    def _main(self) -> None:
        try:
            with self._agent._watch(STUCK_SECONDS, self._subject, "stuck-plugin") as self._dog:
                run_loop(self._serve, self._dog)
        except BaseException as error:  # sys.exit() too
            self._fail(error)

    async def _serve(self, dog: Watchdog) -> None:
        self._token = trio.lowlevel.current_trio_token()
        if self._stopping:
            return
        self._owner.loop = HostLoop().submit
        OWNER.set(self._owner)
        plugin = construct(self._place, self.settings)
        self.published.state = "running"
        with self._scope:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(plugin.run, self._agent)
                while True:
                    dog.pet()
                    await trio.sleep(STUCK_SECONDS / 4)

    def _fail(self, error: BaseException) -> None:
        while isinstance(error, BaseExceptionGroup) and len(error.exceptions) == 1:
            error = error.exceptions[0]
        self._withdraw_objects()
        self.published.state = "failed"
        if self._stopping:
            return
        fault, expected = fault_of(error), isinstance(error, ConfigError)
        self._agent.raise_finding(
            _FAILED,
            f"{self._subject} has stopped: {error if expected else fault.message}",
            subject=self._subject,
            severity="error",
            evidence=[] if expected else fault.trace.splitlines()[-40:],
            advice=_ADVICE,
        )

    def _withdraw_objects(self) -> None:
        """Nobody keeps them up to date any more, so they would mislead."""
        for entry in self._agent._registry.by_state.copy().values():
            if entry.owner is self._owner and isinstance(entry.target, Finding):
                self._agent._findings.clear(entry.target.code, entry.target.subject)
            elif entry.owner is self._owner:
                self._agent._registry.remove(entry.target)

    def serves(self, settings: Mapping[str, Any] | None) -> bool:
        """Whether a reload that asks for these settings can leave it as it is."""
        return self.settings == settings and self.published.state != "failed"

    def order_stop(self) -> None:
        self._stopping = True
        if self._token:
            post(self._token, self._scope.cancel)

    def join(self, deadline: float) -> None:
        if self._thread and self._thread is not threading.current_thread():
            self._thread.join(max(0, deadline - time.monotonic()))

    def withdraw(self) -> None:
        self._withdraw_objects()
        self._agent._registry.remove(self.published)
        self._agent._findings.clear(_FAILED, self._subject)
        if self._dog:
            self._dog.close()


class Plugins:
    """Raises ConfigError if a plugin is not installed."""

    def __init__(self, agent: "Agent", wanted: Mapping[str, Mapping[str, Any]]) -> None:
        self._agent = agent
        self._wanted = _located(wanted)
        self._running: dict[str, RunningPlugin] = {}

    @property
    def names(self) -> Collection[str]:
        return self._wanted.keys()

    def start(self) -> None:
        for name, (place, settings) in self._wanted.items():
            if name not in self._running:
                self._running[name] = RunningPlugin(self._agent, name, place, settings)
                self._running[name].start()

    def replace(self, wanted: Mapping[str, Mapping[str, Any]], grace: float) -> None:
        """Restart those that have failed or whose settings differ. Blocks for up to ``grace``."""
        self._wanted = _located(wanted)
        outdated = [
            self._running.pop(name)
            for name, each in self._running.copy().items()
            if not each.serves(wanted.get(name))
        ]
        deadline = time.monotonic() + grace
        for each in outdated:
            each.order_stop()
        for each in outdated:
            each.join(deadline)
            each.withdraw()
        self.start()

    def order_stop(self) -> None:
        for each in self._running.copy().values():
            each.order_stop()

    def join(self, deadline: float) -> None:
        for each in self._running.copy().values():
            each.join(deadline)

    def forget_inherited(self) -> object:
        """In a forked child, where their threads are gone. Returns what must not be finalised."""
        inherited, self._running = self._running, {}
        for each in inherited.values():
            each.withdraw()
        return inherited


def _located(wanted: Mapping[str, Mapping[str, Any]]) -> dict[str, tuple[str, Mapping[str, Any]]]:
    return {name: (locate(name), settings) for name, settings in wanted.items()}
