"""All the rules behind one door. No I/O and no clock; memory is bounded."""

import math
from collections.abc import Callable

from .base import Rule
from .crashes import Crashes
from .findings import Board, Change, Observation
from .hangs import Hangs
from .locks import Locks
from .matching import Matching
from .messages import classify
from .processes import Parts, Processes
from .shadows import Shadows
from .stops import Stops
from .thresholds import Thresholds


class Rules:
    """Takes lines in the order of their times. Each method returns what to raise and to clear.

    A line that is a little late, as from another file, is taken as it comes. Not thread-safe.
    """

    def __init__(self, limits: Thresholds | None = None) -> None:
        self._board, processes = Board(), Processes()
        shared = limits or Thresholds(), self._board, processes
        hangs = Hangs(*shared)
        self._locks, self._matching = Locks(*shared, hangs), Matching(*shared)
        self._rules: list[Rule] = [Crashes(*shared), hangs, self._locks, Stops(*shared)]
        self._rules += Shadows(*shared), self._matching
        self._handlers: dict[str, list[Callable[[Observation, Parts], None]]] = {}
        for owner in (processes, *self._rules):
            for name in dir(type(owner)):
                if name.startswith("on_"):
                    self._handlers.setdefault(name[3:], []).append(getattr(owner, name))
        self._now = -math.inf

    def feed(self, line: Observation) -> list[Change]:
        """Any line of a daemon's log, which also tells that time has passed."""
        if not 0 <= line.time - self._now < 1:
            self._advance(line.time)
        message = classify(" ".join(line.text.split()))
        if message and message.daemon and message.daemon != line.daemon:
            line = line._replace(daemon=message.daemon)
        if line.daemon == "schedd" and not (message and message.kind == "banner"):
            self._locks.schedd_spoke(line)
        if message:
            for handler in self._handlers.get(message.kind, ()):
                handler(line, message.parts)
        return self._changes()

    def tick(self, now: float) -> list[Change]:
        """Call about once a second, after feeding what the logs hold."""
        self._advance(now)
        return self._changes()

    def count_slots(self, free: int | None) -> None:
        """Tell how many slots are free, or None if that is no longer known. Logs do not say."""
        self._matching.count_slots(free)

    def finish(self) -> list[Change]:
        """The logs end here: judge what was waiting for a later line."""
        for rule in self._rules:
            rule.finish(self._now + 1)
        return self._changes()

    def _advance(self, now: float) -> None:
        self._now = now
        for rule in self._rules:
            rule.tick(now)

    def _changes(self) -> list[Change]:
        changes, self._board.changes = self._board.changes, []
        return changes
