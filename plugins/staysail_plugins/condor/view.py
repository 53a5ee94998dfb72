"""The latest that is known of this host's HTCondor, for whatever reasons about it."""

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple

import trio

from . import knobs

#: Attributes by their names in lower case.
Ad = Mapping[str, Any]
#: What ``PoolView.config`` holds, besides each daemon's program, _LOG, _NAME and _ADDRESS_FILE.
KNOBS = [
    *("FULL_HOSTNAME", "COLLECTOR_HOST", "LOG", "MASTER_LOG", "SHADOW_LOG", "DEBUG_TIME_FORMAT"),
    *("HISTORY", "QMF_UPDATE_INTERVAL", *knobs.QUEUE_FILE, *knobs.INSTANCE_LOCK, *knobs.HA_LOCK),
]


class Daemon(NamedTuple):
    #: running, stopped or dead.
    state: str
    #: While it runs.
    pid: int | None = None


class Alarm:
    """Wakes a poller early. Only on the plugin's loop."""

    def __init__(self) -> None:
        self._rung = trio.Event()

    def ring(self) -> None:
        self._rung.set()

    async def sleep(self, seconds: float) -> None:
        """A ring since the last sleep ends this one at once."""
        with trio.move_on_after(seconds):
            await self._rung.wait()
        self._rung = trio.Event()


@dataclasses.dataclass
class PoolView:
    """Each field is replaced whole and never changed in place, so any thread may read it."""

    config: Mapping[str, str] = dataclasses.field(default_factory=dict)
    #: By kind: master, collector, negotiator, scheduler, submitter, slot and grid.
    ads: Mapping[str, list[Ad]] = dataclasses.field(default_factory=dict)
    #: By subsystem, such as SCHEDD. One that has not been seen running is absent.
    daemons: Mapping[str, Daemon] = dataclasses.field(default_factory=dict)

    @property
    def host(self) -> str:
        return self.config.get("FULL_HOSTNAME", "")

    @property
    def subsystems(self) -> list[str]:
        listed = knobs.words(self.config.get("DAEMON_LIST", "").upper())
        return list(dict.fromkeys(["MASTER", *listed]))

    def pid(self, subsystem: str) -> int | None:
        return self.daemons.get(subsystem, Daemon("stopped")).pid

    def is_local(self, ad: Ad) -> bool:
        return str(ad.get("machine", "")).lower() == self.host.lower()

    def configured_name(self, subsystem: str) -> str:
        """What the daemon will call itself, unless it runs in a personal pool with no _NAME."""
        name = self.config.get(f"{subsystem}_NAME", self.host)
        if "@" in name:  # also at the end, which is how the hosts of one lock share a name
            return name
        short = self.host.partition(".")[0]
        return self.host if name in (self.host, short) else f"{name}@{self.host}"
