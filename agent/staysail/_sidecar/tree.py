"""The command's processes. For the main thread only.

As a subreaper we inherit every orphan below us, and the kernel hands them to the main thread.
Plugins start their programs from other threads, so ``__WNOTHREAD`` keeps the two kinds apart.
"""

import contextlib
import ctypes
import os
from collections import defaultdict
from collections.abc import Iterator

_WNOTHREAD = 0x20000000
_PEEK = os.WEXITED | os.WNOHANG | os.WNOWAIT | _WNOTHREAD
_PR_SET_CHILD_SUBREAPER = 36


def proc_is_ours() -> bool:
    """False if /proc is missing, or has the pids of another namespace."""
    try:
        return os.readlink("/proc/self") == str(os.getpid())
    except OSError:
        return False


def parent_of(pid: int) -> int | None:
    try:
        with open(f"/proc/{pid}/stat", "rb", buffering=0) as file:
            return int(file.read(4096).rpartition(b")")[2].split()[1])
    except (OSError, IndexError):
        return None


def _has_child(pid: int | None = None) -> bool:
    try:
        os.waitid(os.P_PID if pid else os.P_ALL, pid or 0, _PEEK)
    except ChildProcessError:
        return False
    return True


class Tree:
    def __init__(self) -> None:
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0)))
        # What a script started before it became us, such as the logger of our own output.
        self._bystanders: set[int] = set()
        self._bystanders = {pid for pid in self.members() if _has_child(pid)}

    def reap(self) -> Iterator[tuple[int, int]]:
        """The pid and wait status of each child that has ended."""
        with contextlib.suppress(ChildProcessError):
            while (ended := os.waitpid(-1, os.WNOHANG | _WNOTHREAD))[0]:
                self._bystanders.discard(ended[0])
                yield ended

    def _is_root(self, pid: int) -> bool:
        return pid not in self._bystanders and _has_child(pid)

    def members(self) -> list[int]:
        if not (_has_child() and proc_is_ours()):
            return []
        children: defaultdict[int | None, list[int]] = defaultdict(list)
        for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
            children[parent_of(pid)].append(pid)
        found = list(filter(self._is_root, children.pop(os.getpid(), [])))
        for pid in found:
            found.extend(children.pop(pid, []))
        return found

    def is_empty(self) -> bool:
        if self._bystanders:
            return not self.members()
        return not _has_child()

    def __contains__(self, pid: int) -> bool:
        current: int | None = pid
        for _ in range(1000):
            if not current or self._is_root(current):
                return bool(current)
            current = parent_of(current) if proc_is_ours() else None
        return False

    def signal_all(self, group: int | None, *numbers: int) -> None:
        """``group`` is the command's own process group, which must do if /proc cannot be used."""
        targets = self.members()
        if not proc_is_ours():
            targets = [-1] if os.getpid() == 1 else [-group] if group else []
        for pid in targets:
            for number in numbers:
                with contextlib.suppress(ProcessLookupError, PermissionError):
                    os.kill(pid, number)
