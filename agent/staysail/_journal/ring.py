"""The ring that ``emit`` appends to. In shared memory it outlives ``kill -9``.

Any number of threads, signal handlers and finalisers append, with no lock: a lock could be held by
the code that a handler interrupted, or by a daemon thread that exit has frozen. Each append
prepares its record and then commits it in one line that checks that nothing has moved and stores
everything. CPython switches threads, runs handlers and collects garbage only at calls, backward
jumps and allocations of containers, and a commit has none of those; a test holds it to that. It
is a single line so that a tracer cannot step into it either.

One thread consumes. ``head`` and ``tail`` count bytes since the beginning. A record never
straddles the end of the buffer: a zero byte in a marker's place means "go on at the start".
"""

import contextlib
import fcntl
import io
import mmap
import os
import struct
import zlib
from collections.abc import Iterator
from typing import Any, NamedTuple

from .._descriptors import track
from .._forks import keep_for_ever
from .formats import MARKER, RECORD, seed_of, write_label

SHARED_MEMORY = "/dev/shm"
#: A label, then these 8-byte words, then the records.
WORDS_AT, DATA_AT = 8128, 8192
NUMBER, NUMBER_AGAIN, TAIL = range(3)

_pack, _crc32, _OVERHEAD = RECORD.pack, zlib.crc32, RECORD.size
_WORD = struct.Struct(RECORD.format[:2])  # a record's first: its marker and size


class Chunk(NamedTuple):
    """Records with consecutive numbers that lie side by side. ``end`` is counted as ``head`` is."""

    first: int
    last: int
    end: int
    size: int


def ring_prefix(folder: str = "") -> str:
    """How the names of this user's rings begin, or of those that belong to one state folder."""
    mine = f"staysail-{os.geteuid()}-"
    return f"{mine}{zlib.crc32(os.fsencode(folder)):08x}-" if folder else mine


class Ring:
    """``label`` needs ``stream`` and ``folder``. With no folder, the ring is plain memory."""

    def __init__(self, capacity: int, label: dict[str, Any]) -> None:
        self.label = label
        self.stream: str = label["stream"]
        self.capacity = capacity
        self.number = self.head = self.tail = 0
        self.path = ""
        #: Why the ring is not in shared memory, if it should have been.
        self.trouble = ""
        self._limit = capacity  # negative once sealed
        self._seed = seed_of(self.stream)
        self._collected = 0
        self._shed = False
        self._file: io.FileIO | None = None
        try:
            self._map = self._share() if label["folder"] else self._keep_private()
        except OSError as error:
            self.trouble = f"{SHARED_MEMORY}: {error.strerror or error}"
            self._map = self._keep_private()
        self._words = memoryview(self._map)[WORDS_AT:DATA_AT].cast("Q")
        track(self)

    def _keep_private(self) -> mmap.mmap:
        return mmap.mmap(-1, DATA_AT + self.capacity, flags=mmap.MAP_PRIVATE)

    def _share(self) -> mmap.mmap:
        path = f"{SHARED_MEMORY}/{ring_prefix(self.label['folder'])}{self.stream}.ring"
        label = write_label("ring", self.label)
        if len(label) > WORDS_AT:
            raise OSError("the state folder's path is too long")
        # It gets its real name only once it is locked, or a sweep would take it for an orphan.
        file = io.FileIO(os.open(f"{path}.new", os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600), "r+")
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            # Without the reservation, a full file system would be a SIGBUS in the host's emit().
            os.posix_fallocate(file.fileno(), 0, DATA_AT + self.capacity)
            file.write(label)
            mapping = mmap.mmap(file.fileno(), DATA_AT + self.capacity)
            os.rename(f"{path}.new", path)
        except BaseException:
            file.close()
            with contextlib.suppress(OSError):
                os.unlink(f"{path}.new")
            raise
        self._file, self.path = file, path
        return mapping

    def append(self, payload: bytes) -> bool | None:
        """False if the ring is full, which uses up a number. None if it is sealed."""
        length = len(payload)
        size = length + _OVERHEAD
        capacity, ring, words = self.capacity, self._map, self._words
        while True:
            old, head = self.number, self.head
            at = head % capacity
            if at + size > capacity:
                end, mark = head + capacity - at, DATA_AT + at
                if end + size > self._limit:
                    return self.skip()
                if self.head == head and end <= self._limit: ring[mark] = 0; self.head = end  # fmt: skip
                continue
            end, new = head + size, old + 1
            if end > self._limit:
                return self.skip()
            checksum = _crc32(payload, self._seed + new + (new >> 32))
            record = _pack(length * 256 + MARKER, checksum, new) + payload
            at += DATA_AT
            where = slice(at, at + size)
            if self.number == old and self.head == head and end <= self._limit: ring[where] = record; self.head = end; self.number = words[NUMBER] = words[NUMBER_AGAIN] = new; return True  # fmt: skip

    def skip(self) -> bool | None:
        """Use up a number for an event that is dropped. None if the ring is sealed."""
        words = self._words
        if self._limit >= 0: self.number = words[NUMBER] = words[NUMBER_AGAIN] = self.number + 1; return False  # fmt: skip
        return None

    @property
    def sealed(self) -> bool:
        return self._limit < 0

    def seal(self) -> None:
        """After this, ``number`` and ``head`` never change."""
        self._limit = -1

    def collect(self, chunk_bytes: int) -> Iterator[Chunk]:
        """The records that were appended since the last call."""
        ring, capacity, head, read = self._map, self.capacity, self.head, RECORD.unpack_from
        while (position := self._collected) < head:
            at = start = DATA_AT + position % capacity
            if ring[at] != MARKER:
                self._collected += DATA_AT + capacity - at
                continue
            stop = at + min(head - position, chunk_bytes, DATA_AT + capacity - at)
            first = expected = read(ring, at)[2]
            while at < stop and ring[at] == MARKER:
                word, _, number = read(ring, at)
                if number != expected:
                    break
                at += _OVERHEAD + (word >> 8)
                expected += 1
            self._collected += at - start
            yield Chunk(first, expected - 1, self._collected, at - start)

    def copy(self, chunk: Chunk) -> bytes:
        at = DATA_AT + (chunk.end - chunk.size) % self.capacity
        return self._map[at : at + chunk.size]

    def payloads(self, chunk: Chunk) -> list[bytes]:
        data, size, at, found, read = self.copy(chunk), chunk.size, 0, [], _WORD.unpack_from
        while at < size:
            start = at + _OVERHEAD
            at = start + (read(data, at)[0] >> 8)
            found.append(data[start:at])
        return found

    def release(self, chunk: Chunk) -> None:
        """Give back the space of this chunk and all before it."""
        self.tail = self._words[TAIL] = chunk.end
        limit = chunk.end + self.capacity
        if self._limit >= 0: self._limit = limit  # fmt: skip

    def unlink(self) -> None:
        if self.path:
            with contextlib.suppress(OSError):
                os.unlink(self.path)

    def disown(self, why: str) -> None:
        """Make this plain memory. Crashes would otherwise pile up rings that nobody can take."""
        if self.path:
            self.unlink()
            self.path, self.trouble = "", why

    def shed_descriptors(self) -> None:
        """For a host that may yet close them all. The mapping alone keeps the lock, until exit."""
        if self._file:
            ours, self._shed = os.fstat(self._file.fileno()), True
            keep_for_ever(self._map)  # it would close the number of the copy that it made
            self._map.madvise(mmap.MADV_DONTFORK)
            self._file.close()
            with contextlib.suppress(OSError):
                for number in map(int, os.listdir("/proc/self/fd")):
                    with contextlib.suppress(OSError):
                        if os.path.samestat(os.fstat(number), ours):
                            os.close(number)

    def close(self) -> None:
        """Let go of the memory and the lock. The file stays unless it was unlinked."""
        self.seal()
        self._words.release()
        if not self._shed:
            self._map.close()
        if self._file:
            self._file.close()
