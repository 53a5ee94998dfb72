"""The Agent that a host holds, and ``start``."""

import contextlib
import signal
import sys
import threading
import time
from collections.abc import Awaitable, Callable, Iterable, Sequence
from typing import Any, Self, TypeVar, Unpack

from .._errors import ConfigError, InvalidValueError
from .._forks import COMPUTES, Delicate, forking, keep_for_ever
from .._runtime.builtin import AgentHealth, Audit, UncleanExit
from .._runtime.findings import Findings, describe
from .._runtime.hostcode import Host
from .._runtime.interpreter import Process
from .._runtime.options import AgentOptions, AgentSettings, agent_settings, disabled
from .._runtime.recorder import Recorder
from .._runtime.registry import LoopBridge, Owner, Registry
from .._runtime.service import Service, new_stream
from .._runtime.watchdogs import Stall, Watchdog, Watchdogs
from .._schema.classes import Event, Managed
from .._schema.statistics import ObjectState
from .._schema.text import printable
from .._threads import from_signal_handler, patch_problem, signals_held, wait_for_result
from . import process
from .plugins import Plugins
from .run import Run
from .succession import Succession

M = TypeVar("M", bound=Managed)
_Found = Iterable[tuple[int, M]]

#: How long ``start`` waits to learn its slot. A healthy disk takes a few milliseconds.
_CLAIM_WAIT = 0.1
_LATE_RING_BYTES = 1024 * 1024


class _Tripwire(dict[ObjectState, None]):
    """Stands in for the record of changes in a forked child, until the first change."""

    def __init__(self, trip: Callable[[], object]) -> None:
        self._trip = trip

    def __setitem__(self, key: ObjectState, value: None) -> None:
        self._trip()


class Agent:
    """Publishes one daemon's objects and events. Get one from ``start`` or ``open_agent``.

    Every method may be called from any thread and from signal handlers. Only ``flush`` and
    ``close`` wait, and each has a limit.
    """

    def __init__(self, settings: AgentSettings | None, loop: LoopBridge | None = None) -> None:
        self._settings = settings
        self._registry = Registry()
        self._run: Run | None = None
        self._succession: Succession | None = None
        self._recorder: Recorder | None = None
        self._closed = settings is None
        self._exiting = False
        # Held here for the last destructors, which find the globals of our modules set to None.
        self._finalising = sys.is_finalizing
        self._starting = threading.RLock()
        self._findings = Findings(self._registry, self._announce)
        self._watchdogs = Watchdogs(self._findings, self.emit, self._watchdogs_changed)
        self._plugins = Plugins(self, settings.plugins if settings else {})
        if settings is None:
            return
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, ())
        self._host = Host(settings.workers, settings.dispatcher, loop, mask)
        self._health = AgentHealth()
        self._registry.add(self._health)
        self._registry.add(Process(), Owner("builtin"))
        self.declare(Audit, UncleanExit)
        process.register(self)
        if settings.goodbye_on_sigterm:
            process.say_goodbye_on_sigterm(self)
        self._revive()

    @property
    def name(self) -> str:
        """The name that consoles see. It ends in ``#2`` or above if the plain one is in use."""
        if run := self._revive():
            run.hasten()
            run.service.journal.claimed.wait(_CLAIM_WAIT)
            return run.service.name
        return self._settings.name if self._settings else ""

    def add(self, target: M) -> M:
        """Publish an object, and return it. Raises InvalidValueError if its key is taken."""
        self._revive()
        if self._settings:
            self._registry.add(target)
        return target

    def remove(self, target: Managed) -> None:
        """Stop publishing an object. Removing it twice does no harm."""
        self._revive()
        self._registry.remove(target)

    def serve(
        self,
        cls: type[M],
        lookup: Callable[[dict[str, Any], int, int], _Found[M] | Awaitable[_Found[M]]] | None,
    ) -> None:
        """Make a class's objects when a console asks for them, and never broadcast them.

        ``lookup(key, after, limit)`` runs where a gauge would. It returns the first ``limit``
        pairs of a position and an object whose positions are above ``after``. None ends it.
        """
        self._revive()
        self._registry.serve(cls, lookup)

    def declare(self, *classes: type[Managed] | type[Event]) -> None:
        """List classes in the schema before their first object or event."""
        for cls in classes:
            self._registry.declare(cls)

    def emit(self, event: Event, *, severity: str | None = None) -> bool:
        """Record an event. False if it had to be dropped, which is counted and logged.

        It never waits for the disk or the network, and never raises. ``severity`` overrides the
        class's.
        """
        if forking and process.defer(self.emit, event, severity=severity):
            return True
        recorder = self._recorder
        try:
            kept = recorder.emit(event, severity) if recorder else None
            return self._emit_elsewhere(event, severity) if kept is None else kept
        except Exception:
            if self._finalising():
                return False
            raise

    def raise_finding(
        self,
        code: str,
        summary: str,
        *,
        subject: str = "",
        severity: str = "warning",
        evidence: Iterable[str] = (),
        advice: str = "",
    ) -> bool:
        """Say that a problem holds, and return whether that is news.

        A code and a subject identify it. Raising it again only brings its words up to date.
        """
        self._revive()
        return self._findings.report(describe(code, summary, subject, severity, evidence, advice))

    def clear_finding(self, code: str, *, subject: str = "") -> bool:
        """Say that a problem no longer holds, and return whether it was open."""
        self._revive()
        return self._findings.clear(code, subject)

    def watchdog(self, seconds: float, *, name: str = "") -> Watchdog:
        """Watch a loop, from now on. If it is not petted for ``seconds``, an event has its stack.

        The default name is the calling thread's.
        """
        if not 0.01 <= seconds <= 86400:
            raise InvalidValueError(f"a watchdog takes 0.01 to 86,400 seconds, not {seconds!r}")
        return self._watch(seconds, name or threading.current_thread().name, "stalled-loop")

    def _watch(self, seconds: float, name: str, code: str) -> Watchdog:
        self.declare(Stall)
        dog = self._watchdogs.add(seconds, name, code)
        self._watchdogs_changed()
        return dog

    def _watchdogs_changed(self) -> None:
        if run := self._revive():
            run.service.watchdogs_changed()

    def _announce(self, event: Event, severity: str) -> None:
        if run := self._run:
            told = vars(event)
            text = told.get("summary") or f"cleared for {told['subject'] or 'this agent'}"
            run.service.note_finding(printable(f"{told['code']}: {text}"))
            self.emit(event, severity=severity)

    def flush(self, timeout: float = 5.0) -> bool:
        """Wait until everything so far is on disk and settled by the broker.

        True does not mean that anybody has received it. False means that time ran out, or that
        there is no disk to write to.
        """
        done, results = threading.Event(), [False]

        def finish(result: bool) -> None:
            results[0] = result
            done.set()

        self._order_flush(timeout, finish)
        done.wait(min(max(0, timeout), threading.TIMEOUT_MAX))
        return results[0]

    async def aflush(self, timeout: float = 5.0) -> bool:
        """``flush`` for trio and asyncio."""
        return await wait_for_result(lambda finish: self._order_flush(timeout, finish))

    def close(self) -> None:
        """Say goodbye and stop, within 0.15 s whatever the broker does. Exit does the same."""
        if not self._finalising():
            process.close_all([self], exiting=False)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        name = self._run.service.name if self._run else self._settings and self._settings.name
        return f"<staysail.Agent {name or '(disabled)'}>"

    def _order_flush(
        self, timeout: float, finish: Callable[[bool], None], *, disk_only: bool = False
    ) -> None:
        run = self._revive()
        if run is None:
            finish(self._settings is None)
            return
        run.hasten()
        run.service.running.wait(_CLAIM_WAIT * 10)
        if not run.service.order_flush(max(0, timeout), finish, disk_only):
            finish(False)

    def _revive(self) -> Run | None:
        """This process's run. A forked child starts its own here, on first use."""
        if self._run or self._closed or self._settings is None:
            return self._run
        # A handler that interrupts this may start a run of its own. The first to finish stands.
        with signals_held(), self._starting, Delicate(COMPUTES):
            if self._run is None:
                run = Run(
                    Service(
                        self._settings, self._registry, self._health, self._host, self._watchdogs
                    ),
                    self._succession,
                )
                if self._run is None:
                    if isinstance(self._registry.changes.dirty, _Tripwire):
                        self._registry.zero_statistics()  # while other threads still trip and wait
                        self._registry.changes.dirty = {}
                    self._run, self._recorder = run, run.service.recorder
                    if run.start(self._plugins.start, exiting=process.too_late_for_threads()):
                        process.cover_multiprocessing()
                else:
                    run.join(0)
        return self._run

    def _emit_elsewhere(self, event: Event, severity: str | None) -> bool:
        """The slow way: the first event of a forked child, or one that comes after the goodbye."""
        try:
            if self._closed and self._exiting:
                with signals_held(), Delicate(COMPUTES):
                    self._open_late_ring()
            elif self._closed or not self._revive():
                return False
        except (OSError, ValueError) as error:  # no memory even for a ring
            if from_signal_handler(error):
                raise
            return False
        return bool(self._recorder and self._recorder.emit(event, severity))

    def _open_late_ring(self) -> None:
        """Exit handlers and destructors get a ring with no thread. The next start delivers it."""
        sealed, settings = self._recorder, self._settings
        if settings is None or (sealed and not (sealed.ring.sealed and sealed.ring.path)):
            return
        previous = {}
        if sealed and (sealed.ring.number or (self._run and self._run.threaded)):
            previous = {"previous": sealed.ring.stream, "after": time.time_ns()}
        name = self._run.service.name if self._run else settings.name
        ring, _ = new_stream(settings, _LATE_RING_BYTES, agent=name, **previous)
        if self._recorder is sealed and ring.path:
            self._recorder = Recorder.detached(ring, self._registry)
            keep_for_ever(ring)
        else:
            ring.unlink()
            ring.close()

    def _order_close(self, *, exiting: bool) -> None:
        if not self._closed:
            self._exiting, self._closed = exiting, True
        self._plugins.order_stop()
        if self._run:
            self._run.service.order_close()

    def _await_close(self, deadline: float) -> None:
        self._plugins.join(deadline)
        if self._run:
            self._run.join(deadline)
        process.unregister(self)

    def _forked(self) -> None:
        if self._run:
            keep_for_ever(self._run)
            self._succession = Succession(self._run.service, self._run.pid)
        elif self._succession:
            self._succession.forked_again(lambda: not self._run, self._revive_quietly)
        self._run = self._recorder = None
        self._watchdogs.forked()
        self._findings.forked()
        keep_for_ever(self._plugins.forget_inherited())
        self._starting = threading.RLock()
        if self._settings:
            self._host = self._host._replace(loop=None)
        if not self._closed:
            self._registry.changes.dirty = _Tripwire(self._revive_quietly)

    def _revive_quietly(self) -> None:
        if not self._finalising():
            with contextlib.suppress(OSError):
                self._revive()


def create(
    broker: str | Sequence[str] | None, options: AgentOptions, loop: LoopBridge | None = None
) -> Agent:
    if disabled():
        return Agent(None)
    settings = agent_settings(broker, options)
    if problem := patch_problem():
        raise ConfigError(problem)
    if settings.goodbye_on_sigterm:
        process.check_sigterm()
    if not getattr(sys, "_is_gil_enabled", lambda: True)():
        raise ConfigError("Staysail needs the GIL; run this interpreter with PYTHON_GIL=1")
    return Agent(settings, loop)


def start(broker: str | Sequence[str] | None = None, **options: Unpack[AgentOptions]) -> Agent:
    """Start an agent on a thread of its own, and return at once.

    It raises ConfigError for a bad option or a monkey-patched process, and for nothing else: a
    broker that is absent, frozen or refuses us is logged and retried. An option that is not given
    comes from the environment.
    """
    agent = create(broker, options)
    # A burst of events may follow at once, and the ring should already be draining by then.
    if agent._run and not process.too_late_for_threads():
        agent._run.service.journal.claimed.wait(_CLAIM_WAIT)
    return agent
