"""The built-in object about the host's process. It costs nothing until somebody asks."""

import gc
import logging
import os
import platform
import sys
import time
from datetime import timedelta

from .._protocol.packing import MAX_VALUE_BYTES
from .._schema.classes import Managed
from .._schema.markers import gauge, method
from .stacks import stack_of, thread_name


def _stat(field: int) -> int:
    """A field of /proc/self/stat, numbered as in proc(5)."""
    with open("/proc/self/stat", "rb") as file:
        return int(file.read().rpartition(b")")[2].split()[field - 3])


class Process(Managed, schema="staysail.process"):
    """The process and the interpreter that the agent lives in."""

    @gauge
    def pid(self) -> int:
        return os.getpid()

    @gauge
    def python(self) -> str:
        return platform.python_version()

    @gauge
    def uptime(self) -> timedelta:
        started = _stat(22) / os.sysconf("SC_CLK_TCK")
        return timedelta(seconds=round(time.clock_gettime(time.CLOCK_BOOTTIME) - started, 2))

    @gauge(unit="s")
    def cpu(self) -> float:
        """User and system time so far."""
        return round(time.process_time(), 3)

    @gauge(unit="bytes")
    def memory(self) -> int:
        """Resident."""
        return _stat(24) * os.sysconf("SC_PAGE_SIZE")

    @gauge
    def threads(self) -> int:
        return _stat(20)

    @gauge
    def descriptors(self) -> int:
        return len(os.listdir("/proc/self/fd")) - 1  # less the listing's own

    @gauge
    def allocated_blocks(self) -> int:
        """Held by Python's allocator. A steady rise is a leak."""
        return sys.getallocatedblocks()

    @gauge
    def gc_collections(self) -> int:
        return sum(generation["collections"] for generation in gc.get_stats())

    @method
    def stacks(self) -> dict[str, list[str]]:
        """Every thread's stack, with the innermost call last."""
        found: dict[str, list[str]] = {}
        idents, room = list(sys._current_frames())[::-1], MAX_VALUE_BYTES // 2
        for done, ident in enumerate(idents):
            stack = stack_of(ident)
            if (room := room - len(ascii(stack))) < 0:
                found["left out"] = [f"{len(idents) - done} more threads"]
                break
            name = thread_name(ident)
            found[f"{name} ({ident})" if name in found else name] = stack
        return found

    @method
    def set_log_level(self, level: str, logger: str = "") -> str:
        """Set a logger's level, by default the root's, and return the one that it had."""
        levels = logging.getLevelNamesMapping()
        if level.upper() not in levels and not level.isdecimal():
            raise ValueError(f"{level!r} is not a level; use {', '.join(levels).lower()}")
        # Asking for an unknown logger would make one, and a typing mistake would pass for done.
        if logger not in ("", "root") and logger not in logging.root.manager.loggerDict:
            raise ValueError(f"this process has no logger {logger!r}")
        target = logging.getLogger(logger)
        before = logging.getLevelName(target.level).removeprefix("Level ").lower()
        target.setLevel(int(level) if level.isdecimal() else levels[level.upper()])
        return before
