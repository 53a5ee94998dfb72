"""Turns the lines of a log into events, at a bounded rate."""

import re
import threading
import time
from collections import Counter
from collections.abc import Callable

import staysail

from .following import Follower
from .model import Daemon, LogMatch, LogOverflow
from .settings import LogSettings

_POLL = 1.0
_HUNG_AFTER = 10.0
_DECLARE_EVERY = 1.0


class Matcher:
    """Each line gives one event, for the first pattern that it matches.

    Each pattern has its own allowance, so that a noisy one cannot silence a grave one.
    """

    def __init__(
        self,
        agent: staysail.Agent,
        daemon: Daemon,
        settings: LogSettings,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._agent, self._daemon, self._settings, self._clock = agent, daemon, settings, clock
        self._patterns = [(re.compile(each.regex), each) for each in settings.pattern]
        self._allowance = {each.name: (float(settings.burst), clock()) for each in settings.pattern}
        self._suppressed: Counter[str] = Counter()
        self._where = {"daemon": daemon.name, "log": settings.label}

    def feed(self, line: str) -> None:
        for regex, pattern in self._patterns:
            if match := regex.search(line):
                if self._admit(pattern.name):
                    groups = {k: text for k, text in match.groupdict().items() if text is not None}
                    event = LogMatch(**self._where, pattern=pattern.name, line=line, groups=groups)
                    self._agent.emit(event, severity=pattern.severity)
                else:
                    self._suppressed[pattern.name] += 1
                return

    def _admit(self, name: str) -> bool:
        (left, then), now = self._allowance[name], self._clock()
        left = min(self._settings.burst, left + (now - then) * self._settings.rate)
        self._allowance[name] = left - (left >= 1), now
        return left >= 1

    def declare_overflow(self) -> None:
        for name, count in self._suppressed.items():
            self._daemon.suppressed.inc(count)
            self._agent.emit(LogOverflow(**self._where, pattern=name, count=count))
        self._suppressed.clear()


class LogThread:
    """Follows one log until ``stop``. Start it from a plugin's loop, whose signal mask it takes.

    The thread lasts, because starting one for each poll would cost more than all the rest.
    """

    def __init__(
        self, agent: staysail.Agent, daemon: Daemon, settings: LogSettings, interval: float
    ) -> None:
        self.settings = settings
        self._matcher = Matcher(agent, daemon, settings)
        self._pause = min(interval, _POLL)
        self._stopping = threading.Event()
        self._progress = time.monotonic()
        self._state, self._faulty = "pending", False
        self._thread = threading.Thread(target=self._run, name="staysail-follow", daemon=True)

    def state(self) -> tuple[str, bool]:
        """In words, and whether lines may be going unseen. A missing file has none to miss."""
        if not self._thread.ident:
            try:
                self._thread.start()
            except RuntimeError as error:
                return str(error), True
        if time.monotonic() - self._progress > _HUNG_AFTER:
            return f"{self.settings.path}: a read has hung for over {_HUNG_AFTER:g} s", True
        return self._state, self._faulty

    def stop(self) -> None:
        self._stopping.set()

    def _run(self) -> None:
        follower = Follower(self.settings.path)
        try:
            while not self._stopping.is_set():
                declared = time.monotonic()
                for line in follower.poll():
                    self._matcher.feed(line)
                    self._progress = time.monotonic()
                    if self._progress - declared > _DECLARE_EVERY:
                        if self._stopping.is_set():
                            return
                        self._matcher.declare_overflow()
                        declared = self._progress
                self._matcher.declare_overflow()
                self._progress = time.monotonic()
                self._faulty = not isinstance(follower.error, FileNotFoundError | None)
                self._state = follower.problem or "ok"
                # On one beat for all logs: waking an idle processor costs more than a poll.
                self._stopping.wait(self._pause - time.monotonic() % self._pause)
        finally:
            self._matcher.declare_overflow()
            follower.close()
