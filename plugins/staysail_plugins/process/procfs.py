"""Reading /proc. Everything raises OSError for a process that has gone.

``status``, ``wchan`` and ``comm`` take no lock that the process can hold, so a loop may read them.
``stat`` waits for an exec and ``cmdline`` for a page fault, and either can be on a dead mount.
"""

import contextlib
import os
import pwd
import re
import time
from typing import NamedTuple

TICKS = os.sysconf("SC_CLK_TCK")
STATES = {
    "R": "running",
    "S": "sleeping",
    "D": "uninterruptible",
    "T": "stopped",
    "t": "traced",
    "Z": "zombie",
    "X": "zombie",
    "I": "sleeping",
}
_MAX_COMMAND = 32 * 1024
_MAX_THREADS = 1024
_FIELD = re.compile(
    rb"^(Name|State|Tgid|Uid|VmRSS|Threads|(?:non)?voluntary_ctxt_switches):\s(.*)", re.MULTILINE
)


class Status(NamedTuple):
    name: bytes
    state: str
    #: The process that a thread belongs to.
    process: int
    uid: int
    effective_uid: int
    memory: int
    threads: int
    #: Changes whenever the thread has run.
    switches: int

    @property
    def dead(self) -> bool:
        """A main thread that has ended before the others is a zombie too, but its process lives."""
        return self.state == "zombie" and self.threads <= 1


class Stat(NamedTuple):
    #: Clock ticks from boot. With the pid, it identifies a process.
    start: int
    cpu: float

    @property
    def age(self) -> float:
        return time.clock_gettime(time.CLOCK_BOOTTIME) - self.start / TICKS


def read(pid: int | str, name: str, limit: int = 65536) -> bytes:
    descriptor = os.open(f"/proc/{pid}/{name}", os.O_RDONLY)
    try:
        data = b""
        while len(data) < limit and (more := os.read(descriptor, limit - len(data))):
            data += more
        return data
    finally:
        os.close(descriptor)


def parse_status(data: bytes) -> Status:
    fields = dict(_FIELD.findall(data))
    if b"Threads" not in fields:
        raise ProcessLookupError("the process has gone")
    uids = fields[b"Uid"].split()
    return Status(
        fields[b"Name"],
        STATES.get(fields[b"State"][:1].decode(), "sleeping"),
        int(fields[b"Tgid"]),
        int(uids[0]),
        int(uids[1]),
        int(fields.get(b"VmRSS", b"0").split()[0]) * 1024,
        int(fields[b"Threads"]),
        sum(int(fields.get(kind + b"voluntary_ctxt_switches", 0)) for kind in (b"", b"non")),
    )


def status(pid: int | str) -> Status:
    return parse_status(read(pid, "status"))


def stat(pid: int) -> Stat:
    # The name before the fields may hold spaces and brackets.
    fields = read(pid, "stat").rpartition(b") ")[2].split()
    if not fields:
        raise ProcessLookupError("the process has gone")
    return Stat(int(fields[19]), (int(fields[11]) + int(fields[12])) / TICKS)


def command(pid: int) -> list[str]:
    """The arguments, not masked."""
    data = read(pid, "cmdline", _MAX_COMMAND)
    words = data.rstrip(b"\0").split(b"\0") if data else []
    if len(data) == _MAX_COMMAND:
        words[-1] = "…".encode()  # half of a URL would not be recognised as holding a password
    return [word.decode(errors="backslashreplace") for word in words]


def threads(pid: int) -> list[int]:
    return sorted(map(int, os.listdir(f"/proc/{pid}/task")))[:_MAX_THREADS]


def thread_states(pid: int) -> dict[int, Status]:
    found = {}
    for thread in threads(pid):
        with contextlib.suppress(OSError):
            found[thread] = status(f"{pid}/task/{thread}")
    return found


def children(pid: int) -> list[int]:
    if not os.path.exists(f"/proc/self/task/{os.getpid()}/children"):
        return _children_by_scan(pid)
    found: list[int] = []
    for thread in threads(pid):
        with contextlib.suppress(OSError):
            found += map(int, read(pid, f"task/{thread}/children", 2**20).split())
    return sorted(found)


def _children_by_scan(pid: int) -> list[int]:
    """For kernels without CONFIG_PROC_CHILDREN."""
    found = []
    for other in pids():
        with contextlib.suppress(OSError):
            if b"\nPPid:\t%d\n" % pid in read(other, "status"):
                found.append(other)
    return found


def pids() -> list[int]:
    return sorted(int(name) for name in os.listdir("/proc") if name.isdigit())


def user_name(uid: int) -> str:
    """It may hang, on LDAP for instance."""
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        return str(uid)
