"""``stale-ha-lock`` and ``split-brain``.

A master mentions its lock only under D_FULLDEBUG, unless it finds it expired or broken.
"""

from .base import Rule
from .findings import Board, Observation, Recent, on, span
from .hangs import Hangs
from .messages import daemon_name
from .processes import Parts, Process, Processes
from .thresholds import Thresholds

#: Two hosts' clocks may differ by this much without a hand-over looking like an overlap.
_SKEW = 10
_BROKEN, _STALE, _SPLIT = "broken-lock", "stale-ha-lock", "split-brain"


class Locks(Rule):
    def __init__(
        self, limits: Thresholds, board: Board, processes: Processes, hangs: Hangs
    ) -> None:
        super().__init__(limits, board, processes)
        self._hangs = hangs
        # The last mention of a lock, by host and daemon, and the last refusal, by daemon.
        self._locks = Recent[tuple[str, str], Observation](256)
        self._busy = Recent[str, Observation](16)
        self._stale: dict[Process, Observation] = {}
        self._broken = Recent[tuple[str, str], Observation](256)
        # By host: when its schedd was first seen to run, and the line that took the lock.
        self._running = Recent[str, Observation](256)
        self._schedd_hosts = Recent[str, None](256)
        self._taken: Observation | None = None

    def on_lock(self, line: Observation, parts: Parts) -> None:
        name, said = daemon_name(parts["name"]), parts.groupdict()
        self._locks.put((line.host, name), line)
        if said.get("busy"):
            self._busy.put(name, line)
        elif said.get("got") and name == "schedd":
            self._take(line)
        elif said.get("broken"):
            self._broken.put((line.host, name), line)
            summary = (
                f"the master lost the HA lock while its {name} ran, so a standby was free to "
                "start a second one"
            )
            cause = _BROKEN, line.host, name
            self.board.report(cause, _SPLIT, on(line.host, name), summary, [line], line.time)

    def on_lock_expired(self, line: Observation, parts: Parts) -> None:
        name = daemon_name(parts["path"]).removesuffix(".lock")
        self._locks.put((line.host, name), line)
        if name == "schedd":
            self._take(line)

    def _take(self, line: Observation) -> None:
        if not (self._taken and self._taken.host == line.host and line.host in self._running):
            self._taken = line

    def on_spawned(self, line: Observation, parts: Parts) -> None:
        if daemon_name(parts["path"]) == "schedd":
            self._ended(line)
            self._running.put(line.host, line)
            self._schedd_hosts.put(line.host, None)

    def on_banner(self, line: Observation, parts: Parts) -> None:
        if line.daemon in ("master", "schedd"):
            self._ended(line)
        if line.daemon == "master":
            for name in [name for host, name in self._broken if host == line.host]:
                self._mended(line, name)

    def on_reaped(self, line: Observation, parts: Parts) -> None:
        if (name := daemon_name(parts["name"])) == "schedd":
            self._ended(line)
        self._mended(line, name)

    def on_exiting(self, line: Observation, parts: Parts) -> None:
        if line.daemon == "schedd":
            self._ended(line)

    def _mended(self, line: Observation, name: str) -> None:
        if self._broken.pop((line.host, name), None):
            self.board.clear((_BROKEN, line.host, name), line.time)

    def _ended(self, line: Observation) -> None:
        self._running.pop(line.host, None)
        taker = self._taken and self._taken.host == line.host
        for host in list(self._schedd_hosts) if taker else [line.host]:
            self.board.clear((_SPLIT, host), line.time)

    def schedd_spoke(self, line: Observation) -> None:
        """Any line of a schedd's, other than its banner, shows that it runs."""
        if (since := self._running.get(line.host)) is None:
            since = self._running.put(line.host, line)
            self._schedd_hosts.put(line.host, None)
        taken = self._taken
        if not taken or taken.host == line.host or self.board.holds((_SPLIT, line.host)):
            return
        rival = self._running.get(taken.host)
        if not rival or line.time - max(rival.time, taken.time) <= _SKEW:
            return
        own = self.processes.latest(line.host, "schedd")
        if own and own.started and own.started.time > taken.time:
            return
        # A third schedd in the same pool has a queue of its own.
        if (line.host, "schedd") in self._locks or len(self._schedd_hosts) == 2:
            summary = (
                f"{taken.host} took the HA lock and started a schedd, and the one on {line.host} "
                f"was still running {span(line.time - rival.time)} later"
            )
            lines = [since, taken, rival, line]
            subject = on(line.host, "schedd")
            self.board.report((_SPLIT, line.host), _SPLIT, subject, summary, lines, rival.time)

    def tick(self, now: float) -> None:
        for process in [each for each in self._stale if each not in self._hangs.troubled]:
            del self._stale[process]
            self.board.clear((_STALE, process), process.reaped.time if process.reaped else now)
        for process in self._hangs.troubled:
            if process not in self._stale:
                self._check(process, now)

    finish = tick

    def _check(self, process: Process, now: float) -> None:
        lost = self.board.holds(("lost-child", process))
        since = process.hung or (process.missing[0] if lost else None)
        if not since or not (lost or now - since.time >= self.limits.reap_grace):
            return
        # The master frees the lock when it reaps the daemon, and refreshes it until then.
        lock = self._locks.get((process.host, process.name))
        busy = self._busy.get(process.name)
        if busy and (busy.time < since.time or len(self._schedd_hosts) > 1):
            busy = None
        if proof := lock or busy:
            self._stale[process] = proof
            state = "is gone" if lost else "is hung"
            summary = f"the master still holds the HA lock, though {process} {state}"
            lines = filter(None, [lock, since, *process.missing[:1], busy])
            subject = on(process.host, process.label)
            self.board.report((_STALE, process), _STALE, subject, summary, lines, since.time)
