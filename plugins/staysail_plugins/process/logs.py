"""Turns the lines of a log into events, at a bounded rate."""

import os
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
#: How long a log stays open for the watch that a reload brings.
_HANDOVER = 10.0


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
    """Reads one log, for one matcher at a time.

    The thread lasts, because starting one for each poll would cost more than all the rest. It also
    outlasts its matcher for a while, so that after a reload the next goes on from the same line.
    """

    def __init__(self, path: str, forget: Callable[["LogThread"], None]) -> None:
        self._path, self._forget = path, forget
        self._changed = threading.Condition()
        self._wanted: Matcher | None = None
        self._serving: Matcher | None = None
        self._ended = False
        self._pause = _POLL
        self._progress = time.monotonic()
        self._state, self._faulty = "pending", False
        self._thread = threading.Thread(target=self._run, name="staysail-follow", daemon=True)

    def attach(self, matcher: Matcher, interval: float) -> bool:
        """False if it has ended."""
        with self._changed:
            if self._serving is None:
                self._progress = time.monotonic()
            self._wanted, self._pause = matcher, min(interval, _POLL)
            self._changed.notify()
            return not self._ended

    def detach(self, matcher: Matcher) -> None:
        """The matcher still gets the lines that have been written by now."""
        with self._changed:
            if self._wanted is matcher:
                self._wanted = None
                self._changed.notify()
        if not self._thread.ident:
            self._forget(self)

    def serves(self, matcher: Matcher) -> bool:
        return self._serving is matcher

    def state(self) -> tuple[str, bool]:
        """In words, and whether lines may be going unseen. A missing file has none to miss."""
        if not self._thread.ident:
            try:
                self._thread.start()
            except RuntimeError as error:
                return str(error), True
        if time.monotonic() - self._progress > _HUNG_AFTER:
            return f"{self._path}: a read has hung for over {_HUNG_AFTER:g} s", True
        return self._state, self._faulty

    def _run(self) -> None:
        follower = Follower(self._path)
        try:
            while matcher := self._next_matcher():
                self._poll(follower, matcher)
                with self._changed:
                    if self._wanted is matcher:
                        # On one beat for all logs: waking an idle processor costs more than a poll.
                        self._changed.wait(self._pause - time.monotonic() % self._pause)
                if self._wanted is None and not self._ended:
                    self._poll(follower, matcher)
        finally:
            self._ended, self._serving = True, None
            self._forget(self)
            follower.close()

    def _next_matcher(self) -> Matcher | None:
        with self._changed:
            if self._wanted is None and not self._ended:
                self._serving = None
                self._ended = not self._changed.wait_for(lambda: self._wanted, _HANDOVER)
            self._serving = None if self._ended else self._wanted
            return self._serving

    def _poll(self, follower: Follower, matcher: Matcher) -> None:
        declared = time.monotonic()
        for line in follower.poll():
            matcher.feed(line)
            self._progress = time.monotonic()
            if self._progress - declared > _DECLARE_EVERY:
                matcher.declare_overflow()
                declared = self._progress
                # A log that grows as fast as it is read would never let this poll end.
                if (following := self._next_matcher()) is None:
                    return
                matcher = following
        matcher.declare_overflow()
        self._progress = time.monotonic()
        self._faulty = not isinstance(follower.error, FileNotFoundError | None)
        self._state = follower.problem or "ok"


#: By process too, since a forked child has none of its parent's threads.
_threads: dict[tuple[int, staysail.Agent, str, str, str], LogThread] = {}


class LogWatch:
    """Follows one log until ``stop``. Make it on a plugin's loop, whose signal mask it takes."""

    def __init__(
        self, agent: staysail.Agent, daemon: Daemon, settings: LogSettings, interval: float
    ) -> None:
        self._matcher = Matcher(agent, daemon, settings)
        key = os.getpid(), agent, daemon.name, settings.label, settings.path

        def forget(thread: LogThread) -> None:
            if _threads.get(key) is thread:
                _threads.pop(key, None)

        thread = _threads.get(key)
        if not (thread and thread.attach(self._matcher, interval)):
            thread = _threads[key] = LogThread(settings.path, forget)
            thread.attach(self._matcher, interval)
        self._thread = thread

    def state(self) -> tuple[str, bool]:
        return self._thread.state()

    def stop(self) -> None:
        self._thread.detach(self._matcher)

    @property
    def reading(self) -> bool:
        """After ``stop``, whether the last lines are still to come."""
        return self._thread.serves(self._matcher)
