"""The streams that one agent holds, the order in which they go out, and how far each has gone."""

import time
from collections.abc import Iterable

from .._protocol.messages import FORGOTTEN, Holding
from .slots import base_name
from .store import Closed, Trimmed

_MAX_ADVERTISED = 64


class Holdings:
    def __init__(self, own: Holding) -> None:
        self._own = own.stream
        self._streams = {own.stream: own}  # in order, with our own last
        self._announced: set[str] = set()
        self._changed: set[str] = {own.stream}
        self._turn = 0

    @property
    def own(self) -> Holding:
        return self._streams[self._own]

    @property
    def backlog(self) -> int:
        return sum(about.last - about.sent for about in self._streams.values())

    def get(self, stream: str) -> Holding | None:
        return self._streams.get(stream)

    def update(self, stream: str, **fields: object) -> None:
        if about := self._streams.get(stream):
            self._streams[stream] = about._replace(**fields)  # type: ignore[arg-type]
            self._changed.add(stream)

    def settled(self, stream: str, number: int, *, announced: bool) -> None:
        if about := self._streams.get(stream):
            self.update(stream, sent=max(number, about.sent))
            if announced:
                self._announced.add(stream)

    def unsent(self) -> list[Holding]:
        """The streams with something left to say, oldest first."""
        return [
            about
            for about in self._streams.values()
            if about.sent < about.last or (about.end and about.stream not in self._announced)
        ]

    def heads(self) -> list[Holding]:
        """The last stream of each line of runs. A console finds the others through these.

        Where there are too many for one heartbeat they take turns, and our own is in each.
        """
        followed = {about.previous for about in self._streams.values()}
        heads = [about for about in self._streams.values() if about.stream not in followed]
        if len(heads) <= _MAX_ADVERTISED:
            return heads
        *others, newest = heads
        start = self._turn % len(others)
        self._turn = start + _MAX_ADVERTISED - 1
        return [*(others * 2)[start : self._turn], newest]

    def add(self, closed: Iterable[Closed]) -> None:
        own = self._streams.pop(self._own)
        for about, announced in closed:
            self._streams[about.stream] = about._replace(sent=min(about.sent, about.last))
            if announced:
                self._announced.add(about.stream)
        # By the chain of runs where there is one, because the clock may have been set back.
        waiting = dict(sorted(self._streams.items(), key=lambda item: item[1].started))
        self._streams = {}
        while waiting:
            line = [waiting.pop(next(iter(waiting)))]
            while line[-1].previous in waiting:
                line.append(waiting.pop(line[-1].previous))
            self._streams.update((about.stream, about) for about in reversed(line))
        self._streams[self._own] = own

    def follow(self, last_stream: str) -> None:
        """Put our own stream after the slot's last run, and after whatever has come since.

        That is a ring which the last run left at its exit, or a run that died before it had a slot.
        """
        *earlier, own = self._streams.values()
        others = [about for about in earlier if base_name(about.agent) == base_name(own.agent)]
        before = self._streams.get(last_stream)
        link = {"previous": last_stream, "after": time.time_ns()} if last_stream else {}
        if before:  # or a sibling has adopted it
            link["after"] = max(before.after, before.touched)
        for about in others:
            unplaced = not (about.previous or about.sent) and about.stream != last_stream
            if unplaced and (before is None or about.started > before.started):
                self.update(about.stream, **link)
            elif about.previous != link.get("previous") and last_stream:
                continue
            before = self._streams[about.stream]
            link = {"previous": before.stream, "after": max(before.after, before.touched)}
        self.update(self._own, **link)

    def trim(self, trimmed: Trimmed) -> int:
        """Returns how many events were dropped before they had been sent."""
        unsent = 0
        for stream, first in trimmed.firsts.items():
            if about := self._streams.get(stream):
                unsent += max(0, first - max(about.first, about.sent + 1))
                self.update(stream, first=first)
        for stream in trimmed.forgotten:
            if gone := self._streams.pop(stream, None):
                unsent += max(0, gone.last + 1 - max(gone.first, gone.sent + 1))
                self._announced.discard(stream)
                for about in list(self._streams.values()):
                    if about.previous == stream:
                        self.update(about.stream, previous=FORGOTTEN if about.after else "")
        return unsent

    def take_changes(self) -> list[Closed]:
        changed, self._changed = self._changed, set()
        return [Closed(self._streams[s], s in self._announced) for s in changed & {*self._streams}]
