"""Runs the host's code, never on the agent's thread, and never waits for it at exit."""

import contextlib
import inspect
import queue
import sys
import threading
import traceback
from collections.abc import Awaitable, Callable, Iterable
from typing import Any, NamedTuple

import trio

from .._descriptors import run_loop
from .._errors import RequestError
from .._forks import COMPUTES, Delicate
from .._threads import BLOCKED, host_code, post, spawn
from .registry import OWNER, LoopBridge, Owner

Work = Callable[[], None]


class Host(NamedTuple):
    """How the host wants its code to be run."""

    workers: int
    dispatcher: Callable[[Work], object] | None
    loop: LoopBridge | None
    signal_mask: Iterable[int]


class Fault(NamedTuple):
    """An exception, turned into text where the host's ``__str__`` is free to block."""

    kind: type[BaseException]
    message: str
    trace: str
    code: str = ""  # of a RequestError, which is an answer rather than an accident


def fault_of(error: BaseException) -> Fault:
    trace = "".join(traceback.format_exception(error)).rstrip()
    if isinstance(error, RequestError):
        return Fault(type(error), str(error), trace, str(error.code)[:64])
    return Fault(type(error), traceback.format_exception_only(error)[0].strip(), trace)


class Job:
    """One piece of host code. Exactly one of ``begin`` and ``withdraw`` succeeds.

    ``call`` is what runs. ``finish`` turns its result into a plain value, also off the agent's
    thread. ``may_begin`` is asked at the last moment.
    """

    def __init__(
        self,
        call: Callable[[], Any],
        finish: Callable[[Any], Any] = lambda result: result,
        may_begin: Callable[[], bool] = lambda: True,
    ) -> None:
        self._call, self._finish, self._may_begin = call, finish, may_begin
        self._token = trio.lowlevel.current_trio_token()
        self._claim = threading.Lock()
        self.done = trio.Event()
        self.owner: Owner | None = None
        self.began = False
        self.result: Any = None
        self.fault: Fault | None = None

    def withdraw(self) -> bool:
        return self._claim.acquire(blocking=False)

    def give_up(self, error: BaseException) -> None:
        """It could not be handed over."""
        if self.withdraw():
            self.fault = fault_of(error)
            post(self._token, self.done.set)

    @contextlib.contextmanager
    def _running(self) -> Any:
        if not self._claim.acquire(blocking=False):
            yield False
            return
        before = OWNER.set(self.owner)
        try:
            self.began = self._may_begin()
            yield self.began
        except BaseException as error:
            self.fault = fault_of(error)
            if not isinstance(error, Exception):
                raise  # cancellation and KeyboardInterrupt belong to the host
        finally:
            post(self._token, self.done.set)
            with contextlib.suppress(ValueError):  # a coroutine that is being collected
                OWNER.reset(before)

    def run(self) -> None:
        with self._running() as allowed:
            if allowed:
                self.result = self._finish(self._call())

    async def run_async(self) -> None:
        with self._running() as allowed:
            if allowed:
                self.result = self._finish(await self._call())


class Pool:
    """Up to ``workers`` threads, started when they are needed."""

    def __init__(self, name: str, host: Host) -> None:
        self._name, self._host = name, host
        self._work: queue.SimpleQueue[Work | None] = queue.SimpleQueue()
        self._idle = threading.Semaphore(0)
        self._threads = 0

    @property
    def queued(self) -> int:
        return self._work.qsize()

    def submit(self, job: Job, function: Callable[..., Any]) -> None:
        """Run ``job`` wherever ``function``, the host's code inside it, belongs."""
        host = self._host
        loop = job.owner.loop if job.owner else host.loop
        try:
            if is_async(function) and loop:
                loop(job.run_async)
            elif is_async(function):
                self._put(lambda: _run_alone(job.run_async, function))
            elif dispatcher := host.dispatcher:
                self._put(lambda: _dispatch(dispatcher, job))  # a dispatcher may block too
            else:
                self._put(job.run)
        except RuntimeError as error:
            job.give_up(error)

    def _put(self, work: Work) -> None:
        if not self._idle.acquire(blocking=False) and self._threads < self._host.workers:
            spawn(self._name, self._serve)
            self._threads += 1
        self._work.put(work)

    def _serve(self) -> None:
        while work := self._work.get():
            # Programs that the host's code starts would inherit our mask, and ignore SIGTERM.
            with host_code(self._host.signal_mask):
                work()
            work = None
            self._idle.release()

    def stop(self) -> None:
        for _ in range(self._threads):
            self._work.put(None)


class Pools:
    """The host's pool, and one for each plugin and for the built-ins.

    A stack dump has to work when the host's workers or its dispatcher are what is stuck.
    """

    def __init__(self, name: str, host: Host) -> None:
        self._name, self._host = name, host
        self._pools = {"": Pool(name, host)}

    def of(self, owner: Owner | None) -> Pool:
        name = owner.name if owner else ""
        if name not in self._pools:
            # The host did not write this code, so cannot know that it would take its signals.
            apart = self._host._replace(dispatcher=None, signal_mask=BLOCKED)
            self._pools[name] = Pool(f"{name}-{self._name}", apart)
        return self._pools[name]

    def submit(self, job: Job, function: Callable[..., Any], owner: Owner | None) -> None:
        job.owner = owner
        self.of(owner).submit(job, function)

    def stop(self) -> None:
        for pool in self._pools.values():
            pool.stop()


def is_async(function: Callable[..., Any]) -> bool:
    return inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(
        inspect.unwrap(function)
    )


def _dispatch(dispatcher: Callable[[Work], object], job: Job) -> None:
    try:
        dispatcher(job.run)
    except Exception as error:
        job.give_up(error)


def _run_alone(run: Callable[[], Awaitable[None]], function: Callable[..., Any]) -> None:
    """With no loop of the host's, an async function gets one of its own for the call."""
    names = getattr(inspect.unwrap(function), "__globals__", {})
    if names.get("trio") is sys.modules["trio"] and "asyncio" not in names:
        run_loop(run)
    else:
        with Delicate(COMPUTES):  # half an import is a held lock in a forked child
            import asyncio

        asyncio.run(run())  # type: ignore[arg-type]
