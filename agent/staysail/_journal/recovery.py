"""Takes over what ended processes left: their streams' folders, and their rings.

A ring goes with its stream's folder, to whoever has that slot's lock. One with no folder anywhere
goes to whoever locks the ring. Each step can be repeated, so a crash in the middle loses nothing:
a folder moves in one rename, and a ring is deleted only after all that it held has been written.
"""

import contextlib
import os
import time
from collections.abc import Callable, Collection, Iterable
from typing import NamedTuple

from .._errors import ProtocolError
from .._protocol.messages import Holding, from_map
from .formats import NewerFormatError
from .orphans import RingFile, ring_paths
from .slots import Slot, slot_name, slot_numbers
from .stream import Segment, StreamFolder, load_label, streams_in

_RING_WAIT = 1.0


class Recovered(NamedTuple):
    """A closed stream, and the ring that must stay until the stream has been saved."""

    folder: StreamFolder
    ring: RingFile | None
    changed: bool


def close_stream(folder: StreamFolder, ring: RingFile | None) -> Recovered:
    about = folder.about
    on_disk = about.last if about.end and not ring else folder.last_on_disk()
    last, end = max(on_disk, about.last), about.end or "unknown"
    if ring:
        remains = ring.remains(on_disk)
        if remains.records:
            folder.segments = [s for s in folder.segments if s.first < remains.first]
            salvaged = Segment(remains.first, len(remains.records), time.time(), remains.records)
            folder.segments.append(salvaged)
        end = "exact" if remains.exact and remains.last >= last else end
        last = max(last, remains.last)
    touched = time.time_ns() if last > about.last else about.touched
    folder.about = about._replace(last=last, end=end, touched=touched, durable=True)
    return Recovered(folder, ring, folder.about != about)


class Recovery:
    """``home`` is our own slot, into which everything is moved. ``known`` streams are skipped."""

    def __init__(self, name: str, home: Slot, report: Callable[[str], None]) -> None:
        self._name, self._home, self._report = name, home, report
        self._folder = os.path.dirname(home.path)

    def from_slot(self, slot: Slot, known: Collection[str]) -> list[Recovered]:
        """Everything that a slot holds. We must have its lock."""
        name = slot_name(self._name, slot.number)
        streams = [stream for stream in streams_in(slot.path) if stream not in known]
        with contextlib.ExitStack() as on_failure:
            rings = self._lock_rings(streams, on_failure)
            try:
                load_label("run", os.path.join(slot.path, "run"))
                folders = [StreamFolder.load(os.path.join(slot.path, s), name) for s in streams]
                for ring in rings.values():
                    ring.label()
            except NewerFormatError as error:
                entries = set(os.listdir(slot.path)).difference(known)
                self._set_aside(
                    [os.path.join(slot.path, e) for e in entries], rings.values(), error
                )
                return []
            found = [close_stream(folder, rings.get(folder.about.stream)) for folder in folders]
            for folder in folders:
                target = os.path.join(self._home.path, folder.about.stream)
                os.rename(folder.path, target)
                folder.path = target
            on_failure.pop_all()
        return found

    def from_dead_slots(self, known: Collection[str]) -> list[Recovered]:
        found: list[Recovered] = []
        for number in slot_numbers(self._folder):
            with contextlib.suppress(OSError):
                if all(s in known for s in streams_in(os.path.join(self._folder, str(number)))):
                    continue
                if number == self._home.number:  # left by a move that failed halfway
                    found += self.from_slot(
                        self._home, {*known, *(r[0].about.stream for r in found)}
                    )
                elif slot := Slot.take(self._folder, number):
                    with contextlib.closing(slot):
                        found += self.from_slot(slot, known)
        return found

    def from_stray_rings(self, known: Collection[str]) -> list[Recovered]:
        found = []
        for stream, path in ring_paths(self._folder).items():
            if stream in known or self._has_folder(stream):
                continue
            with contextlib.suppress(OSError), contextlib.ExitStack() as on_failure:
                ring = on_failure.enter_context(contextlib.closing(RingFile(path)))
                if not ring.lock() or self._has_folder(stream):
                    continue
                about = Holding(stream, self._name, 1, 0, 0, 0)
                try:
                    about = from_map(Holding, ring.label())
                except NewerFormatError as error:
                    self._set_aside([], [ring], error)
                    continue
                except ProtocolError:
                    pass
                folder = StreamFolder(os.path.join(self._home.path, stream), about)
                found.append(close_stream(folder, ring))
                on_failure.pop_all()
        return found

    def _has_folder(self, stream: str) -> bool:
        slots = slot_numbers(self._folder)
        return any(os.path.isdir(os.path.join(self._folder, str(n), stream)) for n in slots)

    def _lock_rings(self, streams: list[str], closer: contextlib.ExitStack) -> dict[str, RingFile]:
        """One that stays locked is read all the same: its writer gave up the slot that we have."""
        rings: dict[str, RingFile] = {}
        give_up = time.monotonic() + _RING_WAIT
        while True:
            late, moved = time.monotonic() > give_up, False
            paths = ring_paths(self._folder)
            wanted = [stream for stream in streams if stream in paths and stream not in rings]
            for stream in wanted:
                try:
                    ring = RingFile(paths[stream])
                except FileNotFoundError:
                    moved = True  # it has just been moved, so look again
                except PermissionError:
                    continue
                else:
                    if ring.lock() or late:
                        rings[stream] = closer.enter_context(contextlib.closing(ring))
                    else:
                        ring.close()
            if all(stream in rings for stream in wanted) or (late and not moved):
                return rings
            time.sleep(0.01)  # a sweep is moving it just now

    def _set_aside(self, paths: list[str], rings: Iterable[RingFile], why: Exception) -> None:
        place = os.path.join(self._folder, f"newer-{time.strftime('%Y%m%d')}-{os.urandom(4).hex()}")
        os.mkdir(place, 0o700)
        for ring in rings:
            ring.move_to(place)
        for path in paths:
            os.rename(path, os.path.join(place, os.path.basename(path)))
        self._report(f"a journal from a newer release was set aside, intact, in {place}: {why}")
