"""Following a log file through rotation and truncation. It blocks, so give it a thread."""

import contextlib
import io
import os
import time
from collections.abc import Iterator

from .files import decode, explain, open_regular

#: The rest of a longer line is dropped, and "…" marks the cut.
MAX_LINE = 8192
#: A daemon writes to a renamed log until it is told to reopen it.
LINGER = 60.0
_CHUNK = 64 * 1024
_MARK = 256
_MAX_RETIRED = 4


class _Reader:
    def __init__(self, file: io.FileIO, at_end: bool) -> None:
        self.file = file
        self.last_data = time.monotonic()
        info = os.fstat(file.fileno())
        self.inode = info.st_dev, info.st_ino
        self._offset = info.st_size if at_end else 0
        # The first and the last bytes before the offset. If either changes, the file was truncated
        # and has grown again. One is not enough, as logs repeat both their banners and their lines.
        self._head = os.pread(file.fileno(), min(_MARK, self._offset), 0)
        self._mark = self._before(file.fileno(), _MARK)
        self._partial = b""
        if self._mark and not self._mark.endswith(b"\n"):
            self._partial = self._before(file.fileno(), MAX_LINE).rpartition(b"\n")[2]

    def _before(self, descriptor: int, size: int) -> bytes:
        size = min(size, self._offset)
        return os.pread(descriptor, size, self._offset - size)

    def _same_head(self, file: io.FileIO) -> bool:
        return os.pread(file.fileno(), len(self._head), 0) == self._head

    def lines(self, path: str) -> Iterator[str]:
        while True:
            kept = len(self._mark)
            data = os.pread(self.file.fileno(), kept + _CHUNK, self._offset - kept)
            if not (data.startswith(self._mark) and self._same_head(self.file)):
                yield from self._from_copy(path)
                yield from self.rest()
                self._offset, self._head, self._mark = 0, b"", b""
                continue
            yield from self._split(data[kept:])
            if len(data) < kept + _CHUNK:
                return

    def _from_copy(self, path: str) -> Iterator[str]:
        """After logrotate's copytruncate, what we had not read yet is in the copy."""
        for suffix in (".1", ".0", ".old", time.strftime("-%Y%m%d")):
            with contextlib.suppress(OSError), open_regular(path + suffix) as copy:
                if self._same_head(copy) and self._before(copy.fileno(), _MARK) == self._mark:
                    while data := os.pread(copy.fileno(), _CHUNK, self._offset):
                        yield from self._split(data)
                    return

    def _split(self, data: bytes) -> Iterator[str]:
        if not data:
            return
        self.last_data = time.monotonic()
        self._offset += len(data)
        self._head += data[: _MARK - len(self._head)]
        self._mark = (self._mark + data[-_MARK:])[-_MARK:]
        *whole, partial = (self._partial + data).split(b"\n")
        self._partial = partial.lstrip(b"\0")[: MAX_LINE + 1]
        yield from map(_text, whole)

    def rest(self) -> Iterator[str]:
        """A last line that will never get its newline."""
        partial, self._partial = self._partial, b""
        if partial:
            yield _text(partial)


def _text(line: bytes) -> str:
    line = line.lstrip(b"\0")
    return decode(line[:MAX_LINE]) + "…" * (len(line) > MAX_LINE)


class Follower:
    """Lines that are written after the first ``poll``. A file that appears later is read whole."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._current: _Reader | None = None
        self._retired: list[_Reader] = []
        self._skip_history = True
        #: Why the last poll failed, if it did.
        self.error: OSError | None = None

    @property
    def problem(self) -> str | None:
        return explain(self.error) if self.error else None

    def poll(self) -> Iterator[str]:
        """The lines that are new. It raises nothing."""
        self.error = None
        try:
            self._reopen()
        except OSError as error:
            self.error = error
            self._skip_history &= not isinstance(error, FileNotFoundError)
        for reader in self._retired[:]:
            with contextlib.suppress(OSError):  # NFS forgets a file that was deleted elsewhere
                yield from reader.lines(self._path)
            if time.monotonic() - reader.last_data > LINGER or len(self._retired) > _MAX_RETIRED:
                yield from reader.rest()
                self._retired.remove(reader)
                reader.file.close()
        try:
            if self._current:
                yield from self._current.lines(self._path)
        except OSError as error:
            self.error = error

    def _reopen(self) -> None:
        info = os.stat(self._path)
        inode = info.st_dev, info.st_ino
        if self._current and self._current.inode == inode:
            return
        if reader := next((each for each in self._retired if each.inode == inode), None):
            self._retired.remove(reader)
        else:
            with contextlib.ExitStack() as stack:
                reader = _Reader(stack.enter_context(open_regular(self._path)), self._skip_history)
                stack.pop_all()
        if self._current:
            self._current.last_data = time.monotonic()
            self._retired.append(self._current)
        self._current, self._skip_history = reader, False

    def close(self) -> None:
        for reader in filter(None, [*self._retired, self._current]):
            reader.file.close()
