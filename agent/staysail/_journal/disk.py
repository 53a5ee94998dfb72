"""The thread that touches the state folder, so that a stalled disk stalls nothing else."""

import queue
import time
from collections.abc import Callable
from typing import Any, TypeVar

import trio

from .._threads import post, spawn

T = TypeVar("T")


class DiskThread:
    """Runs jobs one at a time, in order. A cancelled job still runs."""

    def __init__(self) -> None:
        self._jobs: queue.SimpleQueue[Callable[[], object] | None] = queue.SimpleQueue()
        self._started = False
        self._busy_since: float | None = None

    @property
    def busy_for(self) -> float:
        since = self._busy_since
        return 0.0 if since is None else time.monotonic() - since

    def _serve(self) -> None:
        while job := self._jobs.get():
            self._busy_since = time.monotonic()
            job()
            self._busy_since = job = None

    async def run(self, function: Callable[..., T], *args: Any) -> T:
        token, done = trio.lowlevel.current_trio_token(), trio.Event()
        results: list[T] = []
        errors: list[Exception] = []

        def job() -> None:
            try:
                results.append(function(*args))
            except Exception as error:
                errors.append(error)
            post(token, done.set)

        if not self._started:
            try:
                spawn("journal", self._serve)
            except RuntimeError as error:
                raise OSError(f"cannot start the journal's thread: {error}") from error
            self._started = True
        self._jobs.put(job)
        await done.wait()
        if errors:
            raise errors.pop()
        return results[0]

    def stop(self, last: Callable[[], object]) -> None:
        """End the thread after the jobs that it has, and then ``last``."""
        if self._started:
            self._jobs.put(last)
            self._jobs.put(None)
        else:
            last()
