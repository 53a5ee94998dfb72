"""One stream's folder: an ``about`` file, and segments named after their first number.

Every call here touches the disk, may raise OSError, and belongs to the journal's thread.
"""

import contextlib
import io
import os
import re
import shutil
import time
from bisect import bisect_right
from typing import Any

from .._descriptors import open_tracked
from .._errors import ProtocolError
from .._protocol.messages import Holding, as_map, from_map
from .._protocol.packing import BATCH_BYTES
from .formats import (
    MAX_LABEL_BYTES,
    RECORD,
    Slice,
    read_label,
    record_at,
    scan,
    seed_of,
    write_label,
)

STREAM_NAME = re.compile(r"[0-9a-f]{16,64}")
_SEGMENT_NAME = re.compile(r"(\d{1,17})\.seg")
_READ_ATTEMPTS = 10


def open_private(path: str, flags: int) -> io.FileIO:
    mode = "r" if flags == os.O_RDONLY else "w"
    return open_tracked(lambda: io.FileIO(os.open(path, flags | os.O_NOFOLLOW, 0o600), mode))


def make_private(folder: str) -> None:
    """Make a folder and its parents. ``os.makedirs`` would leave the parents open to others."""
    if not os.path.isdir(folder):
        make_private(os.path.dirname(os.path.abspath(folder)))
        with contextlib.suppress(FileExistsError):
            os.mkdir(folder, 0o700)


def streams_in(slot_path: str) -> list[str]:
    with os.scandir(slot_path) as entries:
        return [e.name for e in entries if STREAM_NAME.fullmatch(e.name) and e.is_dir()]


def read_file(path: str, size: int = -1, offset: int = 0) -> bytes:
    with open_private(path, os.O_RDONLY) as file:
        return file.readall() if size < 0 else os.pread(file.fileno(), size, offset)


def load_label(kind: str, path: str) -> dict[str, Any] | None:
    """None if the file is missing or damaged. Raises NewerFormatError."""
    try:
        return read_label(kind, read_file(path, MAX_LABEL_BYTES))
    except (FileNotFoundError, IsADirectoryError):
        return None


def _write_all(file: io.FileIO, data: bytes) -> None:
    view = memoryview(data)
    while view:
        view = view[os.write(file.fileno(), view) :]


def save_label(kind: str, path: str, content: dict[str, Any], *, sync: bool = False) -> None:
    with open_private(f"{path}.new", os.O_WRONLY | os.O_CREAT | os.O_TRUNC) as file:
        _write_all(file, write_label(kind, content))
        if sync:
            os.fsync(file.fileno())
    os.rename(f"{path}.new", path)


def sync_path(path: str) -> None:
    with contextlib.suppress(FileNotFoundError):
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


class Segment:
    def __init__(
        self, first: int, size: int, modified: float, unwritten: bytes | None = None
    ) -> None:
        self.first, self.size, self.modified = first, size, modified
        self.unwritten = unwritten  # salvaged from a ring, and still waiting for room on the disk
        self.failed_reads = 0


class StreamFolder:
    def __init__(self, path: str, about: Holding, *, announced: bool = False) -> None:
        self.path, self.about = path, about
        #: Whether the broker has been told how this stream ended.
        self.announced = announced
        self.segments: list[Segment] = []
        self.unsynced: set[str] = set()
        self._seed = seed_of(about.stream)
        self._file: io.FileIO | None = None
        self._begun = 0.0
        self._offsets: dict[int, tuple[int, int]] = {}

    @classmethod
    def load(cls, path: str, agent: str) -> "StreamFolder":
        """Reads no segment unless the ``about`` file is damaged. Raises NewerFormatError."""
        stream = os.path.basename(path)
        self = cls(path, Holding(stream, agent, 1, 0, 0, 0, durable=True))
        with os.scandir(path) as entries:
            for entry in entries:
                if (match := _SEGMENT_NAME.fullmatch(entry.name)) and entry.is_file():
                    status = entry.stat()
                    self.segments.append(Segment(int(match[1]), status.st_size, status.st_mtime))
        self.segments.sort(key=lambda segment: segment.first)
        sources = [("about", os.path.join(path, "about"))]
        sources += [("segment", self._path_of(segment)) for segment in reversed(self.segments)]
        for kind, source in sources:
            content = load_label(kind, source)
            with contextlib.suppress(ProtocolError):
                self.about = from_map(Holding, content)._replace(stream=stream)
                self.announced = bool(content and content.get("announced"))
                break
        return self

    def _path_of(self, segment: Segment) -> str:
        return os.path.join(self.path, f"{segment.first:012d}.seg")

    def _content(self, segment: Segment) -> bytes:
        if segment.unwritten is not None:
            return segment.unwritten
        try:
            return read_file(self._path_of(segment))
        except FileNotFoundError:
            return b""

    def last_on_disk(self) -> int:
        for segment in reversed(self.segments):
            numbers = [number for number, _, _ in scan(self._content(segment), self._seed)]
            if numbers:
                return max(numbers)
        return 0

    def ends_torn(self) -> bool:
        """Whether the last segment ends in anything but a sound record."""
        if not self.segments:
            return False
        try:
            data = self._content(self.segments[-1])
        except OSError:
            return True
        return max((end for _, _, end in scan(data, self._seed)), default=-1) != len(data)

    def census(self) -> tuple[int, int, int]:
        """Read everything. Returns the sound records, the highest number, and damaged bytes."""
        records = highest = damaged = 0
        for segment in self.segments:
            data = self._content(segment)
            damaged += len(data) - (data.index(b"\n") + 1 if read_label("segment", data) else 0)
            for number, start, end in scan(data, self._seed):
                records += number > highest
                highest, damaged = max(highest, number), damaged - (end - start)
        return records, highest, damaged

    def save(self) -> None:
        """Write what is only in memory: salvaged records first, then ``about``."""
        make_private(self.path)
        for segment in self.segments:
            if segment.unwritten is not None:
                with self._create(segment) as file:
                    _write_all(file, segment.unwritten)
                segment.unwritten = None
        path = os.path.join(self.path, "about")
        save_label("about", path, {**as_map(self.about), "announced": self.announced})

    def copy_to(self, path: str, *, newer_than: float) -> "StreamFolder":
        """Segments keep their age, by which a journal evicts them."""
        copy = StreamFolder(path, self.about, announced=self.announced)
        make_private(path)
        for segment in (each for each in self.segments if each.modified >= newer_than):
            data = segment.unwritten or read_file(self._path_of(segment), segment.size)
            with open_private(copy._path_of(segment), os.O_WRONLY | os.O_CREAT) as file:
                _write_all(file, data)
                os.utime(file.fileno(), (segment.modified, segment.modified))
                os.fsync(file.fileno())
        copy.save()
        return copy

    def _create(self, segment: Segment) -> io.FileIO:
        path = self._path_of(segment)
        make_private(self.path)
        file = open_private(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC)
        try:
            _write_all(file, write_label("segment", as_map(self.about._replace(end=""))))
        except OSError:
            file.close()
            raise
        self.unsynced |= {path, self.path, os.path.dirname(self.path)}
        return file

    def append(self, first: int, records: bytes, segment_bytes: int, segment_age: float) -> None:
        now = time.time()
        if self._file:
            segment = self.segments[-1]
            deleted = os.fstat(self._file.fileno()).st_nlink == 0
            if deleted or segment.size >= segment_bytes or now - self._begun > segment_age:
                self.close()
        fresh = self._file is None
        try:
            if self._file is None:
                self.segments = [other for other in self.segments if other.first < first]
                self.segments.append(segment := Segment(first, 0, now))
                self._file, self._begun = self._create(segment), now
                segment.size = self._file.tell()
            _write_all(self._file, records)
        except OSError:
            self.close()  # what follows a torn write goes into a fresh segment
            with contextlib.suppress(OSError):
                if fresh:  # or each retry on a full disk would leave another file
                    os.unlink(self._path_of(self.segments.pop()))
                else:
                    os.truncate(self._path_of(segment), segment.size)
            raise
        segment.size, segment.modified = segment.size + len(records), now
        self.unsynced.add(self._path_of(segment))

    def read(self, start: int) -> Slice | None:
        """Consecutive events from the first that is held at or after ``start``."""
        if start in self._offsets and (quick := self._read_on(start)):
            return quick
        index = max(0, bisect_right(self.segments, start, key=lambda s: s.first) - 1)
        damage = False
        for segment in self.segments[index:]:
            try:
                data = self._content(segment)
            except OSError:
                segment.failed_reads += 1
                if segment.failed_reads < _READ_ATTEMPTS:
                    raise
                data = b""
            end = data.find(b"\n") + 1 if segment.unwritten is None else 0
            for number, at, after in scan(data, self._seed):
                if number >= start:
                    return self._gather(segment, data, at, 0, damage or at != end)
                end = after
            damage |= end != len(data) or not data
        return None

    def _read_on(self, start: int) -> Slice | None:
        first, offset = self._offsets.pop(start)
        for segment in self.segments:
            if segment.first == first and segment.unwritten is None:
                with contextlib.suppress(OSError):
                    data = read_file(self._path_of(segment), 2 * BATCH_BYTES, offset)
                    if (found := record_at(data, 0, self._seed)) and found[0] == start:
                        return self._gather(segment, data, 0, offset, False)
        return None

    def _gather(self, segment: Segment, data: bytes, at: int, base: int, damage: bool) -> Slice:
        first, stop = RECORD.unpack_from(data, at)[2], at + BATCH_BYTES
        payloads: list[bytes] = []
        while at < stop and (found := record_at(data, at, self._seed)):
            if found[0] != first + len(payloads):
                break
            payloads.append(data[at + RECORD.size : found[1]])
            at = found[1]
        if len(self._offsets) >= 64:
            del self._offsets[next(iter(self._offsets))]
        self._offsets[first + len(payloads)] = segment.first, base + at
        return Slice(first, payloads, damage)

    def drop_oldest(self) -> None:
        if len(self.segments) == 1:
            self.close()
        with contextlib.suppress(FileNotFoundError):
            os.unlink(self._path_of(self.segments[0]))
        del self.segments[0]

    def delete(self) -> None:
        self.close()
        with contextlib.suppress(FileNotFoundError):
            shutil.rmtree(self.path)

    def close(self) -> None:
        file, self._file = self._file, None
        if file:
            with contextlib.suppress(OSError):
                file.close()
