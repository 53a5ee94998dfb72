"""Says who sent a stop signal."""

import contextlib
import pwd
import shlex
import threading
import time
from typing import Any

import trio

from staysail_plugins.process.history import History, Sighting
from staysail_plugins.process.masking import mask

from .._schema.classes import Event
from .._schema.markers import prop
from .._threads import Errands, spawn
from .signals import Received, name_of
from .tree import proc_is_ours

_PERIOD = 1.0
#: A read of /proc or of the user database can hang, and the stop must go on.
_PATIENCE = 1.0


class StopSignal(Event, schema="staysail.stop_signal", severity="notice"):
    """The sidecar was told to stop."""

    signal: str
    uptime: float = prop(unit="s", doc="How long the sidecar had run.")
    origin: str = prop(doc="process, terminal, kernel, or outside (of the PID namespace)")
    sender_pid: int | None = None
    sender_uid: int | None = None
    sender_user: str = ""
    sender_command: str = prop(default="", doc="Empty if it had gone and was never seen.")
    ancestors: list[str] = prop(default_factory=list, doc="The sender's, from its parent up.")
    suspects: list[str] = prop(
        default_factory=list, doc="If it was never seen: its user's newest processes."
    )


def _shown(sighting: Sighting) -> str:
    return shlex.join(mask(list(sighting.argv)))[:2000]


def _listed(sightings: list[Sighting]) -> list[str]:
    return [f"{each.pid} {_shown(each)}" for each in sightings]


class Senders:
    def __init__(self) -> None:
        self._history, self._errands = History(), Errands()
        self._began = time.monotonic()

    async def remember(self) -> None:
        """Until cancelled. The thread lasts, as starting one costs more than a sample does."""
        cancelled = threading.Event()

        def keep_sampling() -> None:
            while proc_is_ours() and not cancelled.is_set():
                self._history.sample()
                cancelled.wait(_PERIOD - time.monotonic() % _PERIOD)  # on the logs' beat

        try:
            while True:
                with contextlib.suppress(RuntimeError):  # no thread to be had
                    spawn("history", keep_sampling)
                    await trio.sleep_forever()
                await trio.sleep(_PERIOD)
        finally:
            cancelled.set()

    async def describe(self, got: Received) -> StopSignal:
        origin = "process" if got.pid else "outside"
        if got.by_kernel:
            origin = "terminal" if got.typed else "kernel"
        facts: dict[str, Any] = {"origin": origin, "uptime": time.monotonic() - self._began}
        if not got.by_kernel:
            facts |= {"sender_pid": got.pid or None, "sender_uid": got.uid}
            facts["sender_user"] = str(got.uid)
            with trio.move_on_after(_PATIENCE), contextlib.suppress(OSError):
                await self._errands.run(lambda: self._inquire(got, facts))
        return StopSignal(signal=name_of(got.number), **facts)

    def _inquire(self, got: Received, facts: dict[str, Any]) -> None:
        if got.pid and proc_is_ours():
            if sender := self._history.identify(got.pid, got.uid):
                facts["sender_command"] = _shown(sender)
                facts["ancestors"] = _listed(self._history.ancestors(sender))
            else:
                self._history.sample()  # the script that ran `kill` may still be there
                facts["suspects"] = _listed(self._history.newest(got.uid))
        with contextlib.suppress(KeyError):
            facts["sender_user"] = pwd.getpwuid(got.uid).pw_name
