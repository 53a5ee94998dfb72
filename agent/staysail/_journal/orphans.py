"""Rings whose processes have ended: finding them, reading them, and keeping them from piling up.

A ring's owner holds its ``flock``, so whoever can take that lock may deal with the ring.
"""

import contextlib
import fcntl
import io
import mmap
import os
import re
import shutil
import stat
import struct
import time
from collections.abc import Iterator
from typing import Any, NamedTuple, cast

from .._descriptors import open_tracked, track
from . import ring
from .formats import MARKER, NewerFormatError, read_label, record_at, scan, seed_of
from .ring import DATA_AT, WORDS_AT, ring_prefix

#: How long a ring with events is kept when its state folder cannot be found. The folder may only
#: be hidden from us, in another mount namespace.
HOMELESS_SECONDS = 3600.0
_NAME = re.compile(r"staysail-(?P<owner>\d+)-[0-9a-f]{8}-(?P<stream>[0-9a-f]+)\.ring")


class Remains(NamedTuple):
    """What a ring held. ``exact`` says that no number above ``last`` can have been used."""

    first: int
    last: int
    exact: bool
    records: bytes


def _listed(place: str, prefix: str) -> dict[str, str]:
    try:
        names = [name for name in os.listdir(place) if name.startswith(prefix)]
    except OSError:
        return {}
    matches = filter(None, map(_NAME.fullmatch, names))
    return {match["stream"]: os.path.join(place, match[0]) for match in matches}


def ring_paths(folder: str) -> dict[str, str]:
    """The rings of one name's state folder, live or dead, by stream."""
    # One that is in the folder belongs to it, even if the folder had another path then.
    return _listed(ring.SHARED_MEMORY, ring_prefix(folder)) | _listed(folder, ring_prefix())


def owners_rings(folder: str) -> dict[str, str]:
    """Every ring of the user who owns the folder, by stream, for a reader from outside.

    It cannot use ``ring_paths``: a ring's name depends on how its agent spelt the folder's path.
    """
    prefix = f"staysail-{os.stat(folder).st_uid}-"
    return _listed(ring.SHARED_MEMORY, prefix) | _listed(folder, prefix)


class RingFile:
    """Raises OSError unless the file is a ring of ``owner``'s, by default our own user's."""

    def __init__(self, path: str, *, owner: int | None = None) -> None:
        owner = os.geteuid() if owner is None else owner
        self.path = path
        match = _NAME.fullmatch(os.path.basename(path))
        self.stream = match["stream"] if match else ""
        flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
        self._file = open_tracked(lambda: io.FileIO(os.open(path, flags)))
        try:
            status = os.fstat(self._file.fileno())
            if not stat.S_ISREG(status.st_mode) or status.st_uid != owner:
                raise PermissionError(f"{path} is not ours")
            self._head = os.pread(self._file.fileno(), DATA_AT, 0).ljust(DATA_AT, b"\0")
        except OSError:
            self.close()
            raise

    def label(self) -> dict[str, Any]:
        """Empty if it is damaged. Raises NewerFormatError."""
        return read_label("ring", self._head) or {}

    def lock(self) -> bool:
        """False if its process lives, or somebody else is dealing with it or has done so."""
        try:
            fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        self._head = os.pread(self._file.fileno(), DATA_AT, 0).ljust(DATA_AT, b"\0")
        return os.fstat(self._file.fileno()).st_nlink > 0

    def is_unused(self) -> bool:
        """Whether nothing was ever appended. Unlike ``remains``, it does not read the ring."""
        numbers = struct.unpack_from("=2Q", self._head, WORDS_AT)
        return not any(numbers) and os.pread(self._file.fileno(), 1, DATA_AT) != bytes([MARKER])

    def is_abandoned(self) -> bool:
        """Whether its process has ended. The lock is held for no longer than it takes to ask."""
        try:
            return self.lock()
        finally:
            fcntl.flock(self._file, fcntl.LOCK_UN)

    def remains(self, after: int) -> Remains:
        """The records with numbers above ``after``, in order."""
        number, again, tail = struct.unpack_from("=3Q", self._head, WORDS_AT)
        found: dict[int, tuple[int, int]] = {}
        records = b""
        if os.fstat(self._file.fileno()).st_size > DATA_AT:
            with open_tracked(
                lambda: mmap.mmap(self._file.fileno(), 0, prot=mmap.PROT_READ)
            ) as data:
                seed = seed_of(self.stream)
                found = {n: (a, b) for n, a, b in _follow(data, seed, tail, number) if n > after}
                if not (number == again and len(found) == number - after):
                    found = {n: (a, b) for n, a, b in scan(data, seed, DATA_AT) if n > after}
                records = b"".join(data[slice(*found[n])] for n in sorted(found))
        highest = max(found, default=after)
        # A process can die between storing a record and either copy of its number.
        agreed = number == again and number >= highest - 1
        exact = bool(self.label()) and (agreed or highest in (number, again))
        last = max(highest, number) if agreed and number < 2**56 else highest
        return Remains(min(found, default=last + 1), last, exact, records)

    def move_to(self, folder: str) -> None:
        target = os.path.join(folder, os.path.basename(self.path))
        try:
            with open(f"{target}.new", "wb", opener=lambda p, f: os.open(p, f, 0o600)) as copy:
                self._file.seek(0)
                track(cast(io.FileIO, copy.raw))
                shutil.copyfileobj(self._file, copy)
            os.rename(f"{target}.new", target)
        except OSError:
            with contextlib.suppress(OSError):
                os.unlink(f"{target}.new")
            raise
        self.unlink()

    def unlink(self) -> None:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(self.path)

    def close(self) -> None:
        self._file.close()


@contextlib.contextmanager
def opened_ring(path: str | None) -> Iterator[RingFile | None]:
    """One of ``owners_rings``, or None if there is none or it has just gone."""
    try:
        match = _NAME.fullmatch(os.path.basename(path or ""))
        file = RingFile(path, owner=int(match["owner"])) if path and match else None
    except FileNotFoundError:  # its agent has exited, or its events have been taken over
        file = None
    with contextlib.closing(file) if file else contextlib.nullcontext():
        yield file


def _follow(data: mmap.mmap, seed: int, tail: int, last: int) -> Iterator[tuple[int, int, int]]:
    """The quick way through an undamaged ring: from its tail to its last number."""
    at, previous = DATA_AT + tail % (len(data) - DATA_AT), 0
    while previous < last:
        if at >= len(data) or data[at] != MARKER:
            at = DATA_AT
        found = record_at(data, at, seed)
        if found is None or found[0] <= previous:
            return
        yield found[0], at, found[1]
        previous, at = found


def discard_rings(state_dir: str) -> None:
    """For a throw-away folder: delete the rings that wait for a next start anywhere under it."""
    import glob  # here, as every host would otherwise pay for it at its start

    for path in glob.glob(f"{ring.SHARED_MEMORY}/{ring_prefix()}*"):
        with (
            contextlib.suppress(OSError, NewerFormatError),
            contextlib.closing(RingFile(path)) as it,
        ):
            if str(it.label().get("folder")).startswith(os.path.join(state_dir, "")):
                it.unlink()


def _locked_in(folder: str) -> set[int]:
    """Inodes there that are known to be locked. To open each would not scale to many agents."""
    device = os.stat(folder).st_dev
    held = rb"(?m)^\d+: FLOCK .* %02x:%02x:(\d+) " % (os.major(device), os.minor(device))
    try:
        with open("/proc/locks", "rb", buffering=0) as file:
            return set(map(int, re.findall(held, file.read())))
    except OSError:
        return set()


def sweep(own_folder: str) -> None:
    """Move other names' dead rings out of shared memory, into their own state folders."""
    users, ours = ring_prefix(), ring_prefix(own_folder)
    try:
        with os.scandir(ring.SHARED_MEMORY) as entries:
            others = [
                entry
                for entry in entries
                if entry.name.startswith(users)
                and not (entry.name.startswith(ours) and _NAME.fullmatch(entry.name))
            ]
        live = _locked_in(ring.SHARED_MEMORY) if others else set()
    except OSError:
        return
    for path in (entry.path for entry in others if entry.inode() not in live):
        with (
            contextlib.suppress(OSError, NewerFormatError),
            contextlib.closing(RingFile(path)) as it,
        ):
            age = time.time() - os.stat(path).st_mtime
            if (it.stream or age > 60) and it.lock():
                _dispose(it, age)


def _dispose(orphan: RingFile, age: float) -> None:
    folder = str(orphan.label().get("folder", ""))
    if orphan.stream and os.path.isdir(folder):
        orphan.move_to(folder)
    elif not orphan.stream or age > HOMELESS_SECONDS or orphan.is_unused():
        orphan.unlink()
