"""``early-stop``: a signal from outside ends a young master, and nothing starts it again.

Neither ``condor_off`` nor a restart is one. From 23.8 a signal is logged with its sender, so a stop
without one was a command. Before that the two look alike, unless commands are logged.
"""

from dataclasses import dataclass, field
from functools import cached_property

from .base import Rule
from .findings import Observation, Recent, on, span
from .processes import Parts

_LOGS_SENDERS = (23, 8)
#: The lines of one stop are this close together.
_MOMENT = 2


@dataclass
class _Master:
    start: Observation | None = None
    logs_senders: bool = False
    seen: bool = False  #: a child's end, so that a child's start is no sign of the master's
    ordered: Observation | None = None
    sent: Observation | None = None
    stop: Observation | None = None
    sender: str = ""
    due: float | None = None  #: when the stop is judged, unless the master is back by then
    gone: bool = False  #: it has logged its exit
    clear_at: float | None = None
    #: A line of some daemon's start, in an excerpt that does not say whose log it is.
    somebodys_start: Observation | None = None
    unclaimed: list[tuple[Observation, Parts]] = field(default_factory=list)


def _same_file(one: Observation, other: Observation) -> bool:
    return one.place.rpartition(":")[0] == other.place.rpartition(":")[0]


class Stops(Rule):
    @cached_property
    def _masters(self) -> Recent[str, _Master]:
        return Recent(1024)

    @cached_property
    def _waiting(self) -> set[str]:
        return set()

    def _master(self, line: Observation) -> _Master:
        return self._masters.get(line.host) or self._masters.put(line.host, _Master())

    def _started(self, line: Observation) -> None:
        old = self._master(line)
        new = self._masters.put(line.host, _Master(start=line))
        if old.ordered and old.seen and not (old.gone or old.stop):
            new.start = old.start  # condor_restart: the same process goes on
        if self.board.holds(("early-stop", line.host)):
            new.clear_at = line.time + self.limits.settled_after
            self._waiting.add(line.host)

    def on_banner(self, line: Observation, parts: Parts) -> None:
        if line.daemon == "master":
            self._started(line)

    def on_starting(self, line: Observation, parts: Parts) -> None:
        """What follows the banner, which an excerpt may have left out."""
        master = self._master(line)
        if not line.daemon:
            master.somebodys_start = line
        elif line.daemon == "master" and (master.gone or master.stop or not master.start):
            self._started(line)

    on_own_pid = on_starting

    def on_version(self, line: Observation, parts: Parts) -> None:
        self.on_starting(line, parts)
        if line.daemon == "master":
            version = int(parts["major"]), int(parts["minor"])
            self._master(line).logs_senders = version >= _LOGS_SENDERS

    def on_spawned(self, line: Observation, parts: Parts) -> None:
        master = self._master(line)
        if master.gone or master.stop or not (master.start or master.seen):
            self._started(line)  # an excerpt without the banner
        self._master(line).ordered = None

    def on_reaped(self, line: Observation, parts: Parts) -> None:
        self._master(line).seen = True
        self._still_stopping(line)

    def on_exiting(self, line: Observation, parts: Parts) -> None:
        if line.daemon == "master":
            self._master(line).gone = True
            self._still_stopping(line)

    def _still_stopping(self, line: Observation) -> None:
        if (master := self._master(line)).due is not None:
            master.due = line.time + self.limits.restart_within

    def on_ordered(self, line: Observation, parts: Parts) -> None:
        if line.daemon == "master":
            self._master(line).ordered = line

    def on_sent(self, line: Observation, parts: Parts) -> None:
        # Passing a signal on shows whose log it is, where the file's name and banner did not.
        master = self._master(line)
        unclaimed, master.unclaimed = master.unclaimed, []
        for earlier, said in unclaimed:
            if _same_file(earlier, line) and line.time - earlier.time <= _MOMENT:
                if (start := master.somebodys_start) and _same_file(start, line):
                    master.start = master.start or start
                handle = self.on_caught if "pid" in said.re.groupindex else self.on_got
                handle(earlier._replace(daemon="master"), said)
        master.sent = line

    on_all_gone = on_sent

    def _hold(self, line: Observation, parts: Parts) -> None:
        if not line.daemon:
            master = self._master(line)
            master.unclaimed = [*master.unclaimed[-1:], (line, parts)]

    def on_caught(self, line: Observation, parts: Parts) -> None:
        self._hold(line, parts)
        own = self.processes.latest(line.host, "master")
        if line.daemon == "master" and not (own and own.pid == int(parts["pid"])):
            sender = f"{parts['signal']} from pid {parts['pid']} (uid {parts['uid']})"
            self._stopped(line, sender)

    def on_got(self, line: Observation, parts: Parts) -> None:
        self._hold(line, parts)
        if line.daemon != "master" or (master := self._master(line)).logs_senders:
            return
        # After "Sent", it is the child's line in logs that were merged into one file.
        causes = master.ordered, master.sent
        if not any(cause and line.time - cause.time <= _MOMENT for cause in causes):
            self._stopped(line, f"{parts['signal']} from a sender that the log does not name")

    def _stopped(self, line: Observation, sender: str) -> None:
        master = self._master(line)
        if master.start and not master.stop:
            master.stop, master.sender = line, sender
            if line.time - master.start.time <= self.limits.early_stop:
                master.due, master.clear_at = line.time + self.limits.restart_within, None
                self._waiting.add(line.host)

    def tick(self, now: float) -> None:
        for host in sorted(self._waiting):
            master = self._masters.get(host) or _Master()
            if master.due is not None and now > master.due:
                self._raise(master)
            if master.clear_at is not None and now >= master.clear_at:
                self.board.clear(("early-stop", host), master.clear_at)
                master.clear_at = None
            if master.due is master.clear_at is None:
                self._waiting.discard(host)

    def finish(self, now: float) -> None:
        for master in self._masters.values():
            if master.due is not None:
                self._raise(master)

    def _raise(self, master: _Master) -> None:
        start, stop, master.due = master.start, master.stop, None
        if start and stop:
            after = span(stop.time - start.time)
            summary = f"the master was stopped {after} after it started, by {master.sender}"
            cause, subject = ("early-stop", stop.host), on(stop.host, "master")
            self.board.clear(cause, start.time)
            self.board.report(cause, "early-stop", subject, summary, [start, stop], stop.time)
