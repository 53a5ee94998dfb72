"""Follows this host's daemon logs, and gives the lines that matter in order. It blocks."""

import contextlib
import os
import re
import time
from collections import deque
from collections.abc import Iterable, Iterator

from ...process.files import tail
from ...process.following import Follower
from ..incidents import Observation
from ..incidents.dates import Calendar, to_epoch
from ..incidents.messages import KEYWORDS
from ..incidents.stamps import Splitter
from ..view import PoolView

#: Of one log, in one poll. Only a sidecar that was held up for long comes near it.
_MAX_LINES = 100_000
_MATTERS = re.compile("|".join(re.escape(word.decode()) for word in KEYWORDS))


def _after(past: list[str], new: list[str]) -> list[str]:
    """Those of *new* that were not written in time to be the end of *past*."""
    shared = next(n for n in range(len(new), -1, -1) if not n or past[-n:] == new[:n])
    return new[shared:]


class Logs:
    def __init__(self, view: PoolView) -> None:
        self._view = view
        self._followers: dict[str, Follower] = {}
        self._format: str | None = None
        self._splitter = Splitter()
        self._polled = time.time()
        #: Why a log that exists cannot be read, by its path.
        self.problems: dict[str, str] = {}

    def _daemons(self) -> dict[str, str]:
        """By the path of the log. A reconfig can change them, and their timestamps."""
        config, names = self._view.config, self._view.subsystems
        if (form := config.get("DEBUG_TIME_FORMAT")) != self._format:
            self._format = form
            with contextlib.suppress(ValueError):
                self._splitter = Splitter(form)
        names += ["SHADOW"] * ("SCHEDD" in names)
        paths = {config.get(f"{name}_LOG", ""): name.lower() for name in reversed(names)}
        found = {path: name for path, name in reversed(paths.items()) if path.startswith("/")}
        for path in self._followers.keys() - found.keys():
            self._followers.pop(path).close()
        for path in found.keys() - self._followers.keys():
            self._followers[path] = Follower(path)
        return found

    def history(self) -> list[Observation]:
        """The end of each log so far, at the times that it gives. ``poll`` goes on from there."""
        found: list[Observation] = []
        for path, daemon in self._daemons().items():
            past, follower = list(self._tail(f"{path}.old")), self._followers[path]
            new = list(follower.poll())
            past += self._tail(path)
            new += follower.poll()
            found += self._read([*past, *_after(past, new)], path, daemon, None)
        self._polled = time.time()
        return sorted(found, key=lambda line: line.time)

    @staticmethod
    def _tail(path: str) -> Iterator[str]:
        with contextlib.suppress(OSError):
            yield from tail(path, _MAX_LINES)

    def poll(self) -> list[Observation]:
        since, self._polled = self._polled, time.time()
        found: list[Observation] = []
        problems = {}
        for path, daemon in self._daemons().items():
            follower = self._followers[path]
            lines = deque(filter(_MATTERS.search, follower.poll()), _MAX_LINES)
            found += self._read(lines, path, daemon, since)
            if follower.problem and not isinstance(follower.error, FileNotFoundError):
                problems[path] = follower.problem
        self.problems = problems
        return sorted(found, key=lambda line: line.time)

    def _read(
        self, lines: Iterable[str], path: str, daemon: str, since: float | None
    ) -> Iterator[Observation]:
        """A new line was written between *since* and now, whatever zone its timestamp is in."""
        now, moment, name = time.time(), since, os.path.basename(path)
        calendar = Calendar(now)
        for text in lines:
            line = self._splitter.split(text)
            if line.stamp:
                own = line.stamp.re in self._splitter.own
                if (civil := calendar.read(line.stamp, as_told=own)) is not None:
                    moment = to_epoch(civil + calendar.settle(None) * calendar.floating)
            if moment is not None and _MATTERS.search(text):
                # An old line that seems to come from the future cannot be placed at all.
                if since is not None or moment <= now + 1:
                    when = min(max(moment, since or 0), now)
                    yield Observation(when, line.text, daemon, "", name, line.header)

    def close(self) -> None:
        for follower in self._followers.values():
            follower.close()
