"""What /proc can tell of a process that does not move. Any line of it may hang."""

import contextlib
import os
import platform
from collections.abc import Iterator

from . import procfs

_MAX_THREADS = 8
#: The calls that a process waits in: their numbers on x86-64 and on arm64 or RISC-V, and which
#: argument is a descriptor ("d") or a path ("p").
_CALLS: dict[str, tuple[int, int | None, str]] = {
    "read": (0, 63, "d0"),
    "write": (1, 64, "d0"),
    "open": (2, None, "p0"),
    "close": (3, 57, ""),
    "stat": (4, None, "p0"),
    "fstat": (5, 80, "d0"),
    "lstat": (6, None, "p0"),
    "poll": (7, None, ""),
    "ioctl": (16, 29, "d0"),
    "pread64": (17, 67, "d0"),
    "pwrite64": (18, 68, "d0"),
    "readv": (19, 65, "d0"),
    "writev": (20, 66, "d0"),
    "access": (21, None, "p0"),
    "select": (23, None, ""),
    "msync": (26, 227, ""),
    "pause": (34, None, ""),
    "nanosleep": (35, 101, ""),
    "sendfile": (40, 71, "d0"),
    "connect": (42, 203, "d0"),
    "accept": (43, 202, "d0"),
    "sendto": (44, 206, "d0"),
    "recvfrom": (45, 207, "d0"),
    "sendmsg": (46, 211, "d0"),
    "recvmsg": (47, 212, "d0"),
    "clone": (56, 220, ""),
    "vfork": (58, None, ""),
    "execve": (59, 221, "p0"),
    "wait4": (61, 260, ""),
    "fcntl": (72, 25, "d0"),
    "flock": (73, 32, "d0"),
    "fsync": (74, 82, "d0"),
    "fdatasync": (75, 83, "d0"),
    "ftruncate": (77, 46, "d0"),
    "chdir": (80, 49, "p0"),
    "rename": (82, None, "p0"),
    "mkdir": (83, None, "p0"),
    "unlink": (87, None, "p0"),
    "rt_sigtimedwait": (128, 137, ""),
    "rt_sigsuspend": (130, 133, ""),
    "statfs": (137, 43, "p0"),
    "sync": (162, 81, ""),
    "futex": (202, 98, ""),
    "getdents64": (217, 61, "d0"),
    "restart_syscall": (219, 128, ""),
    "clock_nanosleep": (230, 115, ""),
    "epoll_wait": (232, None, ""),
    "waitid": (247, 95, ""),
    "openat": (257, 56, "p1"),
    "mkdirat": (258, 34, "p1"),
    "newfstatat": (262, 79, "p1"),
    "unlinkat": (263, 35, "p1"),
    "renameat": (264, 38, "p1"),
    "faccessat": (269, 48, "p1"),
    "pselect6": (270, 72, ""),
    "ppoll": (271, 73, ""),
    "epoll_pwait": (281, 22, ""),
    "accept4": (288, 242, "d0"),
    "statx": (332, 291, "p1"),
    "io_uring_enter": (426, 426, ""),
    "clone3": (435, 435, ""),
    "openat2": (437, 437, "p1"),
}
_MACHINE = platform.machine()
_BY_NUMBER = {
    (x86 if _MACHINE == "x86_64" else generic): (name, subject)
    for name, (x86, generic, subject) in _CALLS.items()
    if _MACHINE in ("x86_64", "aarch64", "riscv64")
}
_AT_FDCWD = 2**32 - 100


def gather(pid: int) -> Iterator[str]:
    """Lines of evidence. Those least likely to hang come first, so keep each as it comes."""
    with contextlib.suppress(OSError):
        status = procfs.status(pid)
        yield f"state: {status.state}"
        yield f"effective uid: {status.effective_uid}"
        yield from _waiting(pid, pid)
        for thread, other in [
            (thread, other)
            for thread, other in procfs.thread_states(pid).items()
            if thread != pid and other.state == "uninterruptible"
        ][:_MAX_THREADS]:
            yield f"thread {thread}: state: {other.state}"
            yield from (f"thread {thread}: {line}" for line in _waiting(pid, thread))
        yield f"effective user: {procfs.user_name(status.effective_uid)}"


def wait_channel(pid: int, thread: int) -> str:
    """Empty if the thread is running, or the kernel does not say."""
    try:
        return procfs.read(pid, f"task/{thread}/wchan", 256).decode().strip().lstrip("0")
    except OSError:
        return ""


def _waiting(pid: int, thread: int) -> Iterator[str]:
    if channel := wait_channel(pid, thread):
        yield f"wait channel: {channel}"
    try:
        words = procfs.read(pid, f"task/{thread}/syscall").split()
    except PermissionError:
        yield "system call: not readable without the right to trace the process"
        return
    except OSError:
        return
    if len(words) < 7:  # running, or waiting outside any call
        return
    name, subject = _BY_NUMBER.get(int(words[0]), (f"number {int(words[0])}", ""))
    yield f"system call: {name}"
    arguments = [int(word, 16) for word in words[1:7]]
    with contextlib.suppress(OSError, OverflowError):
        if subject == "d0":
            descriptor = arguments[0] % 2**32
            yield f"descriptor: {descriptor}, {os.readlink(f'/proc/{pid}/fd/{descriptor}')}"
        elif subject:
            folder = arguments[0] % 2**32 if subject == "p1" else _AT_FDCWD
            path = _path(pid, folder, arguments[int(subject[1])])
            # If the call has ended, that memory may hold anything by now.
            if procfs.read(pid, f"task/{thread}/syscall").split() == words:
                yield f"file: {path}"


def _path(pid: int, folder: int, address: int) -> str:
    with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
        path = os.fsdecode(os.pread(memory.fileno(), 4096, address).partition(b"\0")[0])
    if path.startswith("/"):
        return path
    base = os.readlink(f"/proc/{pid}/" + ("cwd" if folder == _AT_FDCWD else f"fd/{folder}"))
    return os.path.join(base, path) if path else base
