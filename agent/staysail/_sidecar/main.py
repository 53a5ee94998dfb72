"""The sidecar's task tree, on the main thread. Nothing here may block.

run ─┬─ signals      reaps, forwards, and orders reloads and the stop
     ├─ supervisor   the command, if there is one
     ├─ output, inlet, relay, reloads
     └─ the process table's history, and systemd's watchdog
"""

import contextlib
import functools
import gc
import os
import signal
import time
from collections.abc import Awaitable, Callable

import msgspec
import trio

from staysail_plugins.process.settings import WatchSettings

from .._bell import Bell
from .._errors import ConfigError
from .._hosting.agent import Agent
from .._hosting.loops import HostLoop
from .._hosting.plugins import RunningPlugin
from .._runtime.log import logger
from .._runtime.options import disabled
from .._schema.classes import Event
from .._threads import Errands
from .config import Config, Sources, load
from .inheritance import Inheritance
from .inlet import default_socket, serve_inlet
from .notify import Systemd
from .output import Output
from .relay import Relay
from .senders import Senders, StopSignal
from .signals import STOPS, Signals
from .supervisor import Supervisor
from .tree import Tree
from .watching import CommandWatch

_LOAD_DEADLINE = 30.0
_PLUGIN_GRACE = 1.0
#: How long a stop waits for somebody to read our output, and for the relay's last pass.
_OUTPUT_GRACE, _RELAY_GRACE = 1.0, 0.5
#: For the last events to leave. Closing waits 65 ms more, so no broker can cost over 0.15 s.
_BROKER_GRACE = 0.07


class Reloaded(Event, schema="staysail.reloaded", severity="notice"):
    """The sidecar has read its configuration again."""

    needs_restart: list[str]


async def _load(errands: Errands, sources: Sources, *, again: bool) -> Config:
    with trio.move_on_after(_LOAD_DEADLINE):
        return await errands.run(functools.partial(load, sources, again=again))
    raise ConfigError(f"reading the configuration and plugins took over {_LOAD_DEADLINE:g} s")


class _Sidecar:
    def __init__(
        self, sources: Sources, config: Config, inherited: Inheritance, output: Output
    ) -> None:
        self._sources, self._output = sources, output
        self._first = config
        self._errands, self._senders, self._tree = Errands(), Senders(), Tree()
        self._systemd = Systemd(inherited.environment)
        self._reload_due, self._stop = Bell(), trio.Event()
        self._enabled = not disabled()
        self._watch: RunningPlugin | None = None
        self.agent = Agent(config.agent if self._enabled else None, HostLoop().submit)
        if recorder := self.agent._recorder:
            recorder.prompt = True
        self.agent.declare(StopSignal, Reloaded)
        self._relay = Relay(self.agent, config.relay)
        self._supervisor = config.command and Supervisor(
            self.agent, config.command, inherited, self._tree, output, self._systemd
        )
        self._runner = self._supervisor and self._supervisor.runner

    async def run(self, signals: Signals) -> int:
        async with trio.open_nursery() as nursery:
            if self._enabled:
                await self._listen(nursery)
                self.agent._plugins.replace(self._first.plugins, 0)
                self._watch_command()
                for task in (
                    self._relay.keep_looking,
                    self._senders.remember,
                    self._keep_reloading,
                ):
                    nursery.start_soon(_contain, task)
            nursery.start_soon(self._take_signals, signals)
            nursery.start_soon(self._output.copy)
            nursery.start_soon(self._systemd.keep_alive)
            status = 0
            if self._supervisor:
                status = await self._supervisor.run()
            else:
                self._systemd.ready()
                await self._stop.wait()
            self._systemd.tell(STOPPING=1)
            await self._finish()
            nursery.cancel_scope.cancel()
        return status

    async def _listen(self, nursery: trio.Nursery) -> None:
        config = self._first
        if not config.socket:
            return
        path = default_socket() if config.socket is True else config.socket
        serve = functools.partial(serve_inlet, self.agent)
        try:
            await nursery.start(serve, path, config.socket_mode)
        except ConfigError as error:
            if config.socket_is_firm:
                raise ConfigError(f"socket: {error}") from None
            path = f"{path.removesuffix('.sock')}-{os.getpid()}.sock"
            try:
                await nursery.start(serve, path, config.socket_mode)
            except ConfigError:
                logger.warning("running with no socket: %s", error)
                return
            logger.warning("%s, so this one listens on %s", str(error).partition(";")[0], path)
        if self._runner:
            self._runner.variables["STAYSAIL_SOCKET"] = path

    def _watch_command(self) -> None:
        """Blocks for a moment if it replaces a watch."""
        if not (runner := self._runner):
            return
        fields = msgspec.structs.asdict(runner.settings)
        settings = WatchSettings(**{key: fields[key] for key in WatchSettings.__struct_fields__})
        orders = {"name": runner.name, "settings": settings, "locate": runner.pid}
        if old := self._watch:
            if old.serves(orders):
                return
            old.order_stop()
            old.join(time.monotonic() + _PLUGIN_GRACE)
            old.withdraw()
        place = f"{CommandWatch.__module__}:{CommandWatch.__name__}"
        self._watch = RunningPlugin(self.agent, "[command]", place, orders)
        self._watch.start()

    async def _take_signals(self, signals: Signals) -> None:
        runner = self._runner
        while True:
            got = await signals.receive()
            if got.number == signal.SIGCHLD:
                for pid, status in self._tree.reap():
                    if runner:
                        runner.reaped(pid, status)
            elif got.number in STOPS:
                self.agent.emit(await self._senders.describe(got))
                self._systemd.tell(STOPPING=1)
                self._stop.set()
                if runner:
                    runner.end(got)
            else:
                if got.number == signal.SIGHUP:
                    self._reload_due.ring()
                if runner:
                    runner.forward(got)

    async def _keep_reloading(self) -> None:
        while True:
            await self._reload_due.wait()
            if self._stop.is_set():
                return
            self._systemd.reloading(True)
            try:
                await self._apply(await _load(self._errands, self._sources, again=True))
            except (ConfigError, OSError) as error:
                self.agent.raise_finding(
                    "bad-config",
                    f"the old settings stay, as the new cannot be used: {error}",
                    severity="error",
                    advice="Mend it, try `staysail sidecar --check`, and send SIGHUP again.",
                )
            self._systemd.reloading(False)

    async def _apply(self, config: Config) -> None:
        agent, first = self.agent, self._first
        self._relay.watch(config.relay)
        if agent._run:
            service = agent._run.service
            service.settings = service.settings._replace(
                operators=config.agent.operators, labels=config.agent.labels
            )
        if self._runner and config.command:
            self._runner.settings = config.command
        await self._errands.run(lambda: agent._plugins.replace(config.plugins, _PLUGIN_GRACE))
        await self._errands.run(self._watch_command)
        agent.clear_finding("bad-config")
        if stale := sorted(key for key in first.fixed if first.fixed[key] != config.fixed[key]):
            agent.raise_finding(
                "restart-needed",
                f"a reload cannot change {', '.join(stale)}",
                advice="Restart the sidecar. The other settings are in use.",
            )
        else:
            agent.clear_finding("restart-needed")
        agent.emit(Reloaded(needs_restart=stale))

    async def _finish(self) -> None:
        if watch := self._watch:
            watch.order_stop()
            with contextlib.suppress(OSError):  # no thread to be had
                # It reads its logs once more, as their last lines may say why the command ended.
                await Errands().run(lambda: watch.join(time.monotonic() + _PLUGIN_GRACE))

        async def limit(scope: trio.CancelScope) -> None:
            await self._stop.wait()
            scope.deadline = trio.current_time() + _OUTPUT_GRACE

        # A slow reader gets all of the output, unless we are told to stop.
        async with trio.open_nursery() as nursery:
            nursery.start_soon(limit, nursery.cancel_scope)
            await self._output.flush()
            nursery.cancel_scope.cancel()
        if unread := self._output.held:
            logger.warning("up to %d bytes of output are lost, as nobody reads them", unread)
        with trio.move_on_after(_RELAY_GRACE), contextlib.suppress(OSError):
            await self._relay.look_now()
        with trio.move_on_after(_BROKER_GRACE):
            await self.agent.aflush(_BROKER_GRACE)


async def _contain(task: Callable[[], Awaitable[None]]) -> None:
    """A fault in a side task must not take the command down with the sidecar."""
    while True:
        try:
            return await task()
        except Exception:
            logger.exception("a bug in Staysail:")
            await trio.sleep(5)


async def _main(sources: Sources, inherited: Inheritance, signals: Signals) -> int:
    config, output = await _load(Errands(), sources, again=False), Output()
    with output.taking_the_log():
        sidecar = _Sidecar(sources, config, inherited, output)
        with sidecar.agent:
            try:
                return await sidecar.run(signals)
            except ExceptionGroup as group:
                if isinstance(error := group.exceptions[0], ConfigError):
                    raise error from None
                raise


def run_sidecar(sources: Sources, inherited: Inheritance, signals: Signals) -> int:
    """Returns the exit status. Raises ConfigError before anything has been started."""
    status = trio.run(_main, sources, inherited, signals)
    gc.freeze()  # the interpreter's last collections would only slow the stop
    return status
