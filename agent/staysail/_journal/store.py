"""One process's part of a state folder. Every call may block: use the journal's thread."""

import contextlib
import os
import time
from collections.abc import Callable
from typing import Any, NamedTuple

from .._protocol.messages import Holding
from .formats import NewerFormatError, Slice
from .orphans import RingFile
from .recovery import Recovered, Recovery
from .slots import Slot, slot_name
from .stream import STREAM_NAME, StreamFolder, load_label, save_label, sync_path

MAX_STREAMS = 1000
_SEGMENT_BYTES = 1024 * 1024


class Limits(NamedTuple):
    max_bytes: int
    max_age: float


class Closed(NamedTuple):
    """A stream that has ended, and whether the broker has been told so."""

    about: Holding
    announced: bool


class Trimmed(NamedTuple):
    firsts: dict[str, int]  # the new oldest number of streams that lost segments
    forgotten: list[str]
    size_bytes: int


class Store:
    """Claims a slot. Raises OSError."""

    def __init__(
        self, folder: str, own: Holding, limits: Limits, report: Callable[[str], None]
    ) -> None:
        self._limits = limits
        self._wall_less_steady = time.time() - time.monotonic()
        self._slot = Slot.claim(folder)
        self._recovery = Recovery(own.agent, self._slot, report)
        self.name = slot_name(own.agent, self._slot.number)
        self.path = self._slot.path
        own = own._replace(agent=self.name, durable=True)
        self._own = StreamFolder(os.path.join(self.path, own.stream), own)
        self._own_last = 0
        self._streams = {own.stream: self._own}
        self._unsaved: dict[str, RingFile | None] = {own.stream: None}
        self._unsynced = {folder, os.path.dirname(folder)}
        #: What the slot's last process said of itself.
        self.last_run: dict[str, Any] = {}
        with contextlib.suppress(NewerFormatError, OSError):
            self.last_run = load_label("run", os.path.join(self.path, "run")) or {}

    @property
    def last_stream(self) -> str:
        stream = str(self.last_run.get("stream"))
        return stream if STREAM_NAME.fullmatch(stream) else ""

    def recover(self) -> list[Closed]:
        """Take over our slot's streams. Call it before the first ``save``."""
        return self._keep(self._recovery.from_slot(self._slot, self._streams)) + self._strays()

    def adopt(self) -> list[Closed]:
        """Take over what other processes of our name have left."""
        return self._keep(self._recovery.from_dead_slots(self._streams)) + self._strays()

    def _strays(self) -> list[Closed]:
        try:
            return self._keep(self._recovery.from_stray_rings(self._streams))
        except OSError:
            return []

    def _keep(self, found: list[Recovered]) -> list[Closed]:
        for folder, ring, changed in found:
            self._streams[folder.about.stream] = folder
            if ring or changed:
                self._unsaved[folder.about.stream] = ring
        return [Closed(self._held(each.folder), each.folder.announced) for each in found]

    def _held(self, folder: StreamFolder) -> Holding:
        beyond = self._own_last if folder is self._own else folder.about.last
        return folder.about._replace(
            first=folder.segments[0].first if folder.segments else beyond + 1
        )

    def append(self, pieces: list[tuple[int, int, bytes]]) -> None:
        """Each piece is the first number, the last, and the records."""
        size = min(_SEGMENT_BYTES, self._limits.max_bytes // 8)
        for first, last, records in pieces:
            if last > self._own_last:
                self._own.append(first, records, size, self._limits.max_age / 8)
                self._own_last = last

    def read(self, stream: str, start: int) -> Slice | None:
        folder = self._streams.get(stream)
        return folder.read(start) if folder else None

    def ends_torn(self, stream: str) -> bool:
        return stream in self._streams and self._streams[stream].ends_torn()

    def save(self, changed: list[Closed], run: dict[str, Any] | None) -> None:
        for about, announced in changed:
            if folder := self._streams.get(about.stream):
                folder.about, folder.announced = about, announced
                self._unsaved.setdefault(about.stream, None)
        self._slot.mend()
        for stream, ring in list(self._unsaved.items()):
            if folder := self._streams.get(stream):
                folder.save()
            if ring:
                ring.unlink()
                ring.close()
            del self._unsaved[stream]
        if run is not None:
            save_label("run", os.path.join(self.path, "run"), run)

    def sync(self) -> None:
        """Make every record that was written proof against a power loss."""
        for paths in (*(folder.unsynced for folder in self._streams.values()), self._unsynced):
            for path in sorted(paths, reverse=True):
                with contextlib.suppress(PermissionError):  # a parent that we may only pass through
                    sync_path(path)
                paths.discard(path)

    def trim(self) -> Trimmed:
        """Apply the limits. The oldest events go first."""
        now = time.time()
        offset = now - time.monotonic()
        step, self._wall_less_steady = offset - self._wall_less_steady, offset
        if step > 1:  # the clock was set forward, which makes no event older
            for folder in self._streams.values():
                for segment in folder.segments:
                    segment.modified = min(now, segment.modified + step)
        too_old = now - self._limits.max_age
        folders = sorted(self._streams.values(), key=lambda f: (f is self._own, f.about.started))
        total = sum(segment.size for folder in folders for segment in folder.segments)
        firsts = {}
        while holding := [folder for folder in folders if folder.segments]:
            folder = min(holding, key=lambda each: each.segments[0].modified)
            oldest = folder.segments[0]
            if total <= self._limits.max_bytes and oldest.modified >= too_old:
                break
            folder.drop_oldest()
            total -= oldest.size
            firsts[folder.about.stream] = self._held(folder).first
        # An emptied stream is remembered for a while, so that its gap has an exact count.
        forgotten = []
        for index, folder in enumerate(folders[:-1]):
            about = folder.about
            stale = not folder.segments and max(about.started, about.touched) / 1e9 < too_old
            spare = stale and folder.announced and about.stream != self._own.about.previous
            if spare or len(folders) - index > MAX_STREAMS:
                total -= sum(segment.size for segment in folder.segments)
                folder.delete()
                del self._streams[about.stream]
                forgotten.append(about.stream)
        return Trimmed(firsts, forgotten, total)

    def close(self) -> None:
        self._own.close()
        for ring in filter(None, self._unsaved.values()):
            ring.close()
        self._slot.close()
