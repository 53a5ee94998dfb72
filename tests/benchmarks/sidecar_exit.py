"""A sidecar's own exit: its last event with a healthy hub, and its delay with a frozen one."""

import contextlib
import os
import signal
import time
from collections.abc import Iterator
from statistics import median

from benchmarks import Figure
from staysail.testing import Hub
from support.brokers import short_folder
from support.sidecars import EXITED, STARTED, Sidecar
from support.site import Site

ROUNDS = 10


def _exit_ms(hub: Hub, *, frozen: bool) -> float:
    with short_folder() as state, Site(hub) as site:
        side = Sidecar(site, "sleep", "999", env={"STAYSAIL_STATE_DIR": str(state)})
        pid = side.event(STARTED)["pid"]
        with hub.frozen() if frozen else contextlib.nullcontext():
            began = time.perf_counter()
            os.kill(pid, signal.SIGKILL)
            side.process.wait()
            return (time.perf_counter() - began) * 1000


def _is_delivered(hub: Hub) -> bool:
    """The command ends at once, so the sidecar may still be connecting."""
    with short_folder() as state, Site(hub) as site, site.console().events(schema=EXITED) as events:
        Sidecar(site, "true", env={"STAYSAIL_STATE_DIR": str(state)}).process.wait()
        with contextlib.suppress(TimeoutError):
            return getattr(events.receive(2), "schema", "") == EXITED
    return False


def run() -> Iterator[Figure]:
    with Hub() as hub:
        missed = sum(not _is_delivered(hub) for _ in range(ROUNDS))
        pairs = [(_exit_ms(hub, frozen=False), _exit_ms(hub, frozen=True)) for _ in range(ROUNDS)]
    yield Figure("exit events of `true` left in the journal", missed, f"of {ROUNDS}", at_most=0)
    yield Figure("death to exit, healthy hub, median", median(a for a, _ in pairs), "ms")
    yield Figure("added by a frozen hub, median", median(b - a for a, b in pairs), "ms", 150)
