"""Watchdogs that the host's loops pet, and the task that notices when one is not."""

import threading
import time
from collections.abc import Callable
from typing import Self

import trio

from .._bell import Bell
from .._errors import InvalidValueError
from .._schema.classes import Event
from .._schema.markers import prop
from .findings import Findings, describe
from .stacks import stack_of, thread_name

_ADVICE = "The last line of the stack is where it is stuck. Move that work off the loop."
_PAUSED = "it ended before a stack could be taken, as when the process is paused or the GIL is held"


class Stall(Event, schema="staysail.stall", severity="error"):
    """A loop has not petted its watchdog in time."""

    name: str
    seconds: float = prop(unit="s", doc="Since it was last petted.")
    thread: str
    stack: list[str] = prop(doc="Where the thread is, the innermost call last.")


class Watchdog:
    """Made by ``Agent.watchdog``. It watches whichever thread petted it last."""

    def __init__(self, kennel: "Watchdogs", seconds: float, name: str, code: str) -> None:
        self._kennel, self._seconds, self._name, self._code = kennel, seconds, name, code
        self._petted: float | None = time.monotonic()  # None in a forked child, until it is used
        self._thread = threading.get_ident()
        self._overdue = 0.0  # the length of a stall that has ended
        self._seen, self._quiet = self._petted, 0.0

    def pet(self) -> None:
        """Say that the loop is turning. It never blocks."""
        now, before = time.monotonic(), self._petted
        if before is not None and now - before > self._seconds:
            self._overdue = now - before
        self._petted, self._thread = now, threading.get_ident()
        if before is None:
            self._kennel.wake()

    def _next_look(self) -> float:
        left = self._seconds - self._quiet
        return min(left, self._seconds / 4) if left > 0 else self._seconds / 4

    def close(self) -> None:
        """Stop watching, as when the loop ends."""
        self._kennel.remove(self)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class Watchdogs:
    """One agent's watchdogs. ``wake`` has to lead to the bell that ``watch`` was given."""

    def __init__(
        self, findings: Findings, emit: Callable[[Event], object], wake: Callable[[], None]
    ) -> None:
        self._findings, self._emit, self.wake = findings, emit, wake
        self._dogs: dict[Watchdog, bool] = {}  # whether its stall has been reported

    def add(self, seconds: float, name: str, code: str) -> Watchdog:
        if not isinstance(name, str):
            raise InvalidValueError(f"a watchdog's name is text, not {type(name).__name__}")
        self._dogs[dog := Watchdog(self, seconds, name, code)] = False
        return dog

    def remove(self, dog: Watchdog) -> None:
        if self._dogs.pop(dog, False):
            self._findings.clear(dog._code, dog._name)

    def forked(self) -> None:
        for dog in self._dogs:
            dog._petted, dog._overdue, self._dogs[dog] = None, 0.0, False

    async def watch(self, bell: Bell) -> None:
        while True:
            if not self._dogs:
                await bell.wait()
                continue
            step = min([1.0, *(dog._next_look() for dog in self._dogs.copy())])
            began = time.monotonic()
            with trio.move_on_after(step):
                await bell.wait()
            # Time in which this thread could not run either says nothing of where the loop is.
            passed = min(time.monotonic() - began, 2 * step + 0.01)
            for dog, reported in self._dogs.copy().items():
                self._check(dog, reported, passed)

    def _check(self, dog: Watchdog, reported: bool, passed: float) -> None:
        if (petted := dog._petted) is None:
            return
        if petted != dog._seen:
            overdue, dog._overdue = dog._overdue, 0.0
            dog._seen, dog._quiet = petted, min(time.monotonic() - petted, passed)
            if reported:
                self._mark(dog, False)
                self._findings.clear(dog._code, dog._name)
            elif overdue:
                thread = thread_name(dog._thread)
                self._emit(Stall(name=dog._name, seconds=overdue, thread=thread, stack=[_PAUSED]))
            return
        dog._quiet += passed
        if dog._quiet >= dog._seconds and not reported:
            seconds, stack = time.monotonic() - petted, stack_of(dog._thread)
            thread = thread_name(dog._thread)
            self._emit(Stall(name=dog._name, seconds=seconds, thread=thread, stack=stack))
            summary = f"{dog._name} has not answered for more than {dog._seconds:g} s"
            self._findings.report(
                describe(dog._code, summary, dog._name, "error", stack[-20:], _ADVICE)
            )
            if not self._mark(dog, True):  # it was closed meanwhile
                self._findings.clear(dog._code, dog._name)

    def _mark(self, dog: Watchdog, reported: bool) -> bool:
        if watched := dog in self._dogs:
            self._dogs[dog] = reported
        return watched
