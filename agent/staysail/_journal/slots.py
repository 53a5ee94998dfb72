"""Names and slots in a state folder: ``STATE/NAME/SLOT/STREAM``.

``NAME/SLOT.lock`` is locked by the process that has the slot, and for a moment by one that adopts
what a dead one left. ``SLOT.alive`` is a second lock, which ``staysail status`` can probe without
pushing a starting daemon into the next slot.
"""

import contextlib
import fcntl
import io
import os
from urllib.parse import quote

from .stream import make_private, open_private

MAX_SLOTS = 4096


def name_folder(state_dir: str, name: str) -> str:
    # Only a slash and the escape itself are quoted, so a name of 128 bytes nearly always fits.
    return os.path.join(state_dir, "".join(quote(c, safe="") if c in "/%" else c for c in name))


def slot_name(name: str, number: int) -> str:
    return name if number == 1 else f"{name}#{number}"


def base_name(name: str) -> str:
    return name.partition("#")[0]


def slot_numbers(folder: str) -> list[int]:
    return sorted(int(name) for name in os.listdir(folder) if name.isascii() and name.isdigit())


def _lock(path: str, how: int, flags: int = os.O_WRONLY | os.O_CREAT) -> io.FileIO | None:
    file = open_private(path, flags)
    try:
        fcntl.flock(file, how)
    except OSError as error:
        file.close()
        if isinstance(error, BlockingIOError):
            return None
        raise
    return file


def is_running(folder: str, number: int) -> bool:
    try:
        file = _lock(f"{folder}/{number}.alive", fcntl.LOCK_SH | fcntl.LOCK_NB, os.O_RDONLY)
    except FileNotFoundError:
        return False
    if file:
        file.close()
    return file is None


class Slot:
    def __init__(self, folder: str, number: int, lock: io.FileIO) -> None:
        self.number = number
        self.path = os.path.join(folder, str(number))
        self._locks = [lock]

    @classmethod
    def take(cls, folder: str, number: int) -> "Slot | None":
        lock = _lock(f"{folder}/{number}.lock", fcntl.LOCK_EX | fcntl.LOCK_NB)
        return cls(folder, number, lock) if lock else None

    @classmethod
    def claim(cls, folder: str) -> "Slot":
        """Take the lowest free slot, to live in. Raises OSError."""
        make_private(folder)
        if os.stat(folder).st_uid != os.geteuid():
            raise PermissionError(f"{folder} belongs to another user")
        for number in range(1, MAX_SLOTS + 1):
            if slot := cls.take(folder, number):
                try:
                    make_private(slot.path)
                    slot._locks += filter(None, [_lock(f"{slot.path}.alive", fcntl.LOCK_EX)])
                except OSError:
                    slot.close()
                    raise
                return slot
        raise OSError(f"all {MAX_SLOTS} slots of {folder} are taken")

    def mend(self) -> None:
        """Put the folder and its locks back, if somebody deleted them under us."""
        if os.fstat(self._locks[0].fileno()).st_nlink == 0:
            folder = os.path.dirname(self.path)
            make_private(folder)
            again = self.take(folder, self.number)
            if again is None:
                raise OSError(f"{self.path} was deleted, and another process has taken it")
            self.close()
            self._locks = again._locks
            self._locks += filter(None, [_lock(f"{self.path}.alive", fcntl.LOCK_EX)])
        make_private(self.path)

    def close(self) -> None:
        for lock in reversed(self._locks):
            # Closing alone would not free it, if a fork were to copy it at that very moment.
            with contextlib.suppress(OSError, ValueError), lock:
                fcntl.flock(lock, fcntl.LOCK_UN)
