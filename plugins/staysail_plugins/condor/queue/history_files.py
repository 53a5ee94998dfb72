"""Reads the schedd's history backwards. All of it blocks.

A record is an ad, as ``Name = expression`` lines, and then a banner that the schedd writes:

    *** Offset = 0 ClusterId = 12 ProcId = 0 Owner = "kim" CompletionDate = 1798189300

Users write most of an ad. So only a whole line is a banner, only a line feed ends a line, and an ad
counts only if its id and owner are its banner's. Secrets are dropped here, as in ``records``.
"""

import os
import re
import time
from collections.abc import Generator, Iterator
from typing import NamedTuple

from ...process.files import open_regular
from ..secrets import is_secret, scrub
from .ads import EMPTY, Ad, Draft, JobAd, number_of

MAX_BYTES = 256 * 1024 * 1024
MAX_AD_BYTES = 16 * 1024 * 1024
PIECE_BYTES = 1024 * 1024

_BANNER = re.compile(rb"\n(\*\*\* [^\n]*)(?=\n)")
_WHOSE = re.compile(rb'\*\*\* (?:Offset = -?\d+ )?ClusterId = (\d+) ProcId = (\d+) Owner = "(.*?)"')
_ROTATED = re.compile(r"\.[0-9]{8}T[0-9]{6}")


def attributes(*names: str) -> re.Pattern[bytes]:
    """For ``Record.ad``: finds those attributes, or else all."""
    name = "|".join(names).encode() or rb"[^\x00-\x20\x7f]+"
    return re.compile(rb"\n(%b) = ([^\n\x00]+)(?=\n|\Z)" % name, re.IGNORECASE)


_ALL = attributes()


class Record(NamedTuple):
    number: int
    owner: str
    #: Each line has a line feed before it.
    body: bytes

    def ad(self, wanted: re.Pattern[bytes]) -> JobAd:
        """Some attributes, unchecked. Of two with one name, the later counts."""
        draft: Draft = {}
        for word, text in wanted.findall(self.body):
            if not is_secret((name := _decoded(word)).strip("'")):
                draft[name.lower()] = name, scrub(_decoded(text.rstrip()))
        return JobAd(self.number, Ad(draft), EMPTY)

    def job(self, wanted: re.Pattern[bytes] = _ALL) -> JobAd | None:
        """None if the ad is not its banner's. ``wanted`` must find the id and the owner."""
        job = self.ad(wanted)
        id = f"{job.text('clusterid')}.{job.text('procid')}"
        return job if id == job.id and (job.string("owner") or "?") == self.owner else None


def _decoded(data: bytes) -> str:
    return data.decode(errors="surrogateescape")


class _BoundError(Exception):
    pass


class Search:
    """One pass over a history and its rotations, which has ``seconds`` from now."""

    def __init__(self, path: str, seconds: float) -> None:
        self._path, self._left = path, MAX_BYTES
        self._deadline = time.monotonic() + seconds
        #: What to say if it runs out of time.
        self.late = f"the search of the history ended at its limit of {seconds:g} s"
        #: Why records may have been passed over, if any were.
        self.incomplete: str | None = None

    def records(self) -> Generator[Record, None, None]:
        """The newest first."""
        seen: set[tuple[int, int]] = set()
        try:
            for path in self._paths():
                for banner, body in self._file(path, seen):
                    self._check_time()
                    whose = _WHOSE.match(banner)
                    if whose and (number := number_of(_decoded(b"%b.%b" % whose.group(1, 2)))):
                        yield Record(number, _decoded(whose[3]), body)
        except _BoundError as bound:
            self.incomplete = str(bound)

    def _check_time(self) -> None:
        if time.monotonic() >= self._deadline:
            raise _BoundError(self.late)

    def _unreadable(self, path: str, error: OSError) -> None:
        # There is no history until a job has left, and old rotations are deleted.
        if not isinstance(error, FileNotFoundError):
            self.incomplete = f"cannot read {path}: {error.strerror or error}"

    def _paths(self) -> Iterator[str]:
        yield self._path
        # Listed only now, so that a file which was rotated meanwhile is among them.
        folder, base = os.path.split(os.path.abspath(self._path))
        try:
            names = [name for name in os.listdir(folder) if name.startswith(base)]
        except OSError as error:
            self._unreadable(folder, error)
            return
        for name in sorted(names, reverse=True):
            if _ROTATED.fullmatch(name, len(base)):
                yield os.path.join(folder, name)

    def _file(self, path: str, seen: set[tuple[int, int]]) -> Iterator[tuple[bytes, bytes]]:
        try:
            with open_regular(path) as file:
                info = os.fstat(file.fileno())
                if (info.st_dev, info.st_ino) not in seen:
                    seen.add((info.st_dev, info.st_ino))
                    yield from self._backwards(file.fileno(), info.st_size)
        except OSError as error:
            self._unreadable(path, error)

    def _backwards(self, descriptor: int, position: int) -> Iterator[tuple[bytes, bytes]]:
        """Each banner with its ad. What follows the last banner is still being written."""
        rest = b""
        while position:
            self._check_time()
            if not (size := min(PIECE_BYTES, position, self._left)):
                limit = f"{MAX_BYTES >> 20} MiB"
                raise _BoundError(f"the search of the history ended at its limit of {limit}")
            position, self._left = position - size, self._left - size
            data = os.pread(descriptor, size, position) + rest
            parts = _BANNER.split(data if position else b"\n" + data)
            # The first ad may begin in the piece before this one.
            for place in range(len(parts) - 2, 1 if position else 0, -2):
                yield parts[place], parts[place - 1]
            rest = b"\n".join(parts[:2]) + b"\n" if len(parts) > 1 else data
            if position and len(rest) > MAX_AD_BYTES:
                self.incomplete = f"an ad of over {MAX_AD_BYTES >> 20} MiB was passed over"
                rest = b""
