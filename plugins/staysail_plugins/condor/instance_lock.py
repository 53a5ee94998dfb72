"""The lock that keeps a second master out. It is a POSIX lock, so the kernel names its holder."""

import fcntl
import struct

from ..process.files import open_regular

_FLOCK = struct.Struct("hhqqi4x")
_WHOLE = _FLOCK.pack(fcntl.F_WRLCK, 0, 0, 0, 0)


def holder(path: str) -> int | None:
    """None if it is free, and 0 for a repair or a process that cannot be seen. Raises OSError."""
    try:
        with open_regular(path) as file:
            kind, *_, pid = _FLOCK.unpack(fcntl.fcntl(file, fcntl.F_GETLK, _WHOLE))
    except FileNotFoundError:
        return None
    return None if kind == fcntl.F_UNLCK else max(int(pid), 0)


def take(descriptor: int) -> bool:
    """Hold it until this descriptor is closed, whatever others are. False if it is taken."""
    try:
        fcntl.fcntl(descriptor, fcntl.F_OFD_SETLK, _WHOLE)
    except (BlockingIOError, PermissionError):
        return False
    return True
