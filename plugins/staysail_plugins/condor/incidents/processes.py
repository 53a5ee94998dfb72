"""What the logs have told of each process. Kept up before any rule sees a line."""

import re
from dataclasses import dataclass, field

from .findings import Observation, Recent
from .messages import daemon_name

#: There is one of these for each job, and they must not crowd out the daemons.
TRANSIENT = ("shadow", "starter")
#: HTCondor gives up on a graceful stop after half an hour.
_LONGEST_STOP = 3600

Parts = re.Match[str]


@dataclass(eq=False, slots=True)
class Process:
    host: str
    pid: int
    name: str = ""
    started: Observation | None = None
    told_to_stop: Observation | None = None
    exited: Observation | None = None  #: by its own account
    reaped: Observation | None = None
    hung: Observation | None = None
    missing: list[Observation] = field(default_factory=list)

    @property
    def label(self) -> str:
        return self.name or f"pid {self.pid}"

    def __str__(self) -> str:
        return f"the {self.name} (pid {self.pid})" if self.name else f"process {self.pid}"


class Processes:
    def __init__(self) -> None:
        self._daemons = Recent[tuple[str, int], Process](4096)
        self._transient = Recent[tuple[str, int], Process](4096)
        self._latest = Recent[tuple[str, str], Process](4096)
        self._stopping = Recent[tuple[str, str], Observation](4096)

    def find(self, host: str, pid: int) -> Process | None:
        return self._daemons.get((host, pid)) or self._transient.get((host, pid))

    def latest(self, host: str, name: str) -> Process | None:
        return self._latest.get((host, name))

    def of(self, line: Observation, parts: Parts, name: str = "") -> Process:
        """The process whose pid the line names."""
        process = self.find(line.host, pid := int(parts["pid"]))
        if process is None or (name and process.name and (process.reaped or name in TRANSIENT)):
            if process is None or process.name != name:
                process = self._add(Process(line.host, pid, name))
        if name and name not in TRANSIENT:
            # The master's name for a daemon, from DAEMON_LIST, need not be its program's.
            process.name = process.name or name
            self._latest.put((line.host, name), process)
        return process

    def _add(self, process: Process) -> Process:
        key = process.host, process.pid
        self._daemons.pop(key, None)
        self._transient.pop(key, None)
        return (self._transient if process.name in TRANSIENT else self._daemons).put(key, process)

    def stop_of(self, process: Process, now: float) -> Observation | None:
        """The line that shows the process to be stopping."""
        if line := process.exited or process.told_to_stop:
            return line
        for name in () if process.name in TRANSIENT else (process.name, "master"):
            if line := self.stopping(process.host, name, now):
                return line
        return None

    def stopping(self, host: str, name: str, now: float) -> Observation | None:
        line = self._stopping.get((host, name))
        return line if line and now - line.time <= _LONGEST_STOP else None

    def _begin(self, line: Observation, parts: Parts, name: str) -> None:
        known = self.find(line.host, pid := int(parts["pid"]))
        # The master and the daemon itself both tell of one start, in either order.
        same = known and known.started and line.time - known.started.time < 60
        if not (known and same and name not in TRANSIENT and known.name == name != "master"):
            known = self._add(Process(line.host, pid, name, line))
        if name not in TRANSIENT:
            self._latest.put((line.host, name), known)

    def on_banner(self, line: Observation, parts: Parts) -> None:
        self._stopping.pop((line.host, line.daemon), None)

    def on_own_pid(self, line: Observation, parts: Parts) -> None:
        self._begin(line, parts, line.daemon)

    def on_spawned(self, line: Observation, parts: Parts) -> None:
        self._begin(line, parts, name := daemon_name(parts["path"]))
        self._stopping.pop((line.host, name), None)
        self._stopping.pop((line.host, "master"), None)

    def on_got(self, line: Observation, parts: Parts) -> None:
        if line.daemon not in TRANSIENT:
            self._stopping.put((line.host, line.daemon), line)

    on_caught = on_ordered = on_got

    def on_all_gone(self, line: Observation, parts: Parts) -> None:
        self._stopping.setdefault((line.host, "master"), line)

    def _child(self, line: Observation, parts: Parts) -> Process:
        process = self.of(line, parts, name := daemon_name(parts["name"]))
        if process.reaped and line.time > process.reaped.time:
            # The pid is in use again, and the excerpt has left out the start.
            process = self._latest.put(
                (line.host, name), self._add(Process(line.host, process.pid, name))
            )
        return process

    def on_sent(self, line: Observation, parts: Parts) -> None:
        process = self._child(line, parts)
        process.told_to_stop = process.told_to_stop or line

    def on_exiting(self, line: Observation, parts: Parts) -> None:
        if not parts["pid"]:  # in old versions
            self.on_got(line, parts)
            return
        self.of(line, parts, daemon_name(parts["name"])).exited = line
        self._stopping.pop((line.host, line.daemon), None)

    def on_reaped(self, line: Observation, parts: Parts) -> None:
        self._child(line, parts).reaped = line
