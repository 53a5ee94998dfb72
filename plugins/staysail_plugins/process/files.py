"""Opening files that somebody else controls. All of it may hang, on a dead mount."""

import errno
import io
import os
import stat

MAX_TAIL_LINES = 1000
#: Even as escapes, this fits in one reply.
MAX_TAIL_BYTES = 128 * 1024


def open_regular(path: str) -> io.FileIO:
    """Raises OSError for anything else: reading a FIFO would take data from its real reader."""
    # Before, since merely opening a FIFO wakes its writer; after, since the name can be swapped.
    if stat.S_ISREG(os.stat(path).st_mode):
        file = io.FileIO(os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY))
        if stat.S_ISREG(os.fstat(file.fileno()).st_mode):
            return file
        file.close()
    raise OSError(errno.EINVAL, "Not a regular file", path)


def explain(error: Exception) -> str:
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    return str(error) or type(error).__name__


def decode(line: bytes) -> str:
    # A writer without O_APPEND leaves a hole of NULs when its file is truncated.
    return line.lstrip(b"\0").removesuffix(b"\r").decode(errors="backslashreplace")


def tail(path: str, lines: int) -> list[str]:
    with open_regular(path) as file:
        start = max(0, os.fstat(file.fileno()).st_size - MAX_TAIL_BYTES)
        data = os.pread(file.fileno(), MAX_TAIL_BYTES, start)
    found = data.removesuffix(b"\n").split(b"\n") if data else []
    if start and found:
        found[0] = "…".encode() + found[0].lstrip(b"\0")
    return [decode(line) for line in found[-lines:]]
