"""A small daemon's classes, for tests."""

import enum
import threading
from typing import Annotated

import staysail


class Mode(enum.Enum):
    FAST = 1
    SAFE = 2


class Queue(staysail.Managed, schema="acme.queue"):
    """A queue of jobs."""

    name: str = staysail.key()
    limit: int = staysail.prop(default=100, writable=True, unit="jobs")
    mode: Mode = staysail.prop(default=Mode.SAFE, writable=True)
    owner: str | None = None
    token: str = staysail.prop(default="", writable=True, secret=True)
    handled: staysail.Counter = staysail.counter(unit="jobs")

    def __init__(self, *, jobs=0, **values):
        super().__init__(**values)
        self.jobs = jobs
        self.purges = []
        self.entered, self.release = threading.Event(), threading.Event()

    @staysail.gauge
    def depth(self) -> int:
        """Jobs that are waiting."""
        return self.jobs

    @staysail.method
    def purge(self, older_than: float) -> int:
        """Drop old jobs."""
        self.purges.append(older_than)
        return len(self.purges)

    @staysail.method
    def block(self) -> None:
        self.entered.set()
        self.release.wait(60)

    @staysail.method
    def log_in(self, password: Annotated[str, staysail.arg(secret=True)]) -> None:
        raise PermissionError(f"{password!r} does not match {self.token}")


class JobFailed(staysail.Event, schema="acme.job_failed", severity="error"):
    job: str


class Tick(staysail.Event, schema="acme.tick"):
    n: int
