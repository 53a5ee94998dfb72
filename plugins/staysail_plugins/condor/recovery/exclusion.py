"""Proves that no schedd has the queue or is about to, and keeps it so while a repair is written.

    who might start one     the proof                        what keeps it out
    a master that starts    nobody has its instance lock     we take that lock
    the running master      it says "Hold", with no pid      the lease
    an HA standby           there is no HA lock              we take that lock
    anybody, by hand        nobody writes to the queue       the lease

The lease is the kernel's: it is refused while a process has the file open for writing, and one
that opens it later waits for us, and is noticed. Where there are no leases, as on NFS, the
processes' descriptors are searched before and after the write.
"""

import contextlib
import errno
import fcntl
import glob
import os
import signal
import time
from collections.abc import Iterator

from staysail import FailedError

from .. import instance_lock, knobs
from . import files
from .tools import Tools

#: If we are killed, the standbys wait this long.
_HA_SECONDS = 600
_OFF = "condor_off -fast -daemon schedd"


def master_lock(tools: Tools) -> str:
    return knobs.instance_lock(tools.values(*knobs.INSTANCE_LOCK, master=True))


def master_pid(lock: str) -> int | None:
    try:
        pid = instance_lock.holder(lock)
    except OSError as error:
        message = f"cannot examine {lock}: {error.strerror}; run this as root"
        raise FailedError("no-access", message) from None
    if pid == 0:
        raise FailedError("busy", f"a repair, or a master that cannot be seen, has locked {lock}")
    return pid


def ha_lock(tools: Tools) -> str | None:
    """None only if the schedd is not highly available."""
    config = tools.values(*knobs.HA_LOCK, master=True)
    lock = knobs.ha_lock(config)
    if knobs.is_highly_available(config) and not (lock and os.path.isdir(os.path.dirname(lock))):
        message = "the schedd is highly available, but HA_LOCK_URL names no folder on this host"
        raise FailedError("ha-lock", message)
    return lock


def _writer(path: str) -> int | None:
    for link in glob.iglob("/proc/[0-9]*/fd/*"):
        # By name, since a stat of some other process's file can hang on a dead mount.
        with contextlib.suppress(OSError):
            if os.readlink(link) == path and os.lstat(link).st_mode & 0o200:
                return int(link.split("/")[2])
    return None


def _is_on_nfs(descriptor: int) -> bool:
    device = os.fstat(descriptor).st_dev
    with open("/proc/self/mountinfo", errors="replace") as mounts:
        wanted = f"{os.major(device)}:{os.minor(device)}"
        return any(line.split()[2] == wanted and " - nfs" in line for line in mounts)


class Lease:
    """On a descriptor that is open for reading. It ends when that is closed."""

    def __init__(self, descriptor: int, path: str) -> None:
        self._descriptor, self._path, self._held = descriptor, path, True
        try:
            # The usual notice of a break is SIGIO, which would kill us.
            fcntl.fcntl(descriptor, fcntl.F_SETSIG, signal.SIGURG)
            fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_RDLCK)
        except OSError as error:
            self._held = False
            # NFS 4 says EAGAIN whenever it has no delegation.
            pid = _writer(path)
            if pid or (error.errno == errno.EAGAIN and not _is_on_nfs(descriptor)):
                who = f"process {pid}" if pid else "a process"
                message = f"{who} has {path} open for writing; if it is a schedd, stop it"
                raise FailedError("schedd-running", message) from None

    @property
    def broken(self) -> bool:
        """Whether somebody has opened the file for writing since, or is waiting to."""
        if self._held:
            return fcntl.fcntl(self._descriptor, fcntl.F_GETLEASE) != fcntl.F_RDLCK
        return _writer(self._path) is not None


class Guard:
    """Its methods raise FailedError, with the way to a schedd that is down and stays down."""

    def __init__(self, tools: Tools) -> None:
        self._tools = tools
        self._instance_lock, self._ha_lock = master_lock(tools), ha_lock(tools)
        self._no_master = False
        self._ha_until: float | None = None

    def prove(self) -> None:
        if not self._no_master and (master := master_pid(self._instance_lock)):
            self._prove_held(master)
        if self._ha_lock:
            self._prove_no_standby(self._ha_lock)

    def _prove_held(self, master: int) -> None:
        state, pid = self._tools.schedd(master)
        standbys = " on each standby and then here" * bool(self._ha_lock)
        if pid:
            raise FailedError(
                "schedd-running",
                f"the schedd is running (pid {pid}); run `{_OFF}`{standbys}, "
                f"and if it is wedged and stays, `kill -9 {pid}` after that",
            )
        if state not in ("Hold", ""):
            raise FailedError(
                "schedd-due",
                f"the schedd is down, but the master (pid {master}) will start it again; "
                f"run `{_OFF}`{standbys}",
            )

    def _prove_no_standby(self, lock: str) -> None:
        try:
            expiry = os.stat(lock).st_mtime
        except FileNotFoundError:
            expiry = None
        if expiry == self._ha_until and (expiry is None or time.time() < expiry - 60):
            return
        # One that has expired proves nothing: a frozen master's schedd goes on running.
        raise FailedError(
            "ha-lock",
            f"the HA lock {lock} is taken, so a schedd may be running on another host; run "
            f"`{_OFF}` on every host that shares it, and remove it only if it outlives them all",
        )

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        """Keep masters and standbys out. Raises OSError too."""
        self.prove()
        with contextlib.ExitStack() as stack:
            self._lock_out_masters(stack)
            if self._ha_lock:
                self._lock_out_standbys(stack, self._ha_lock)
            yield

    def _lock_out_masters(self, stack: contextlib.ExitStack) -> None:
        folder = os.path.dirname(self._instance_lock)
        if not os.path.isdir(folder):  # not since the last boot; the lease will have to do
            return
        if not os.path.exists(self._instance_lock):
            # The master opens it as the user condor, so it must never be seen as root's.
            with files.staged(self._instance_lock, [], None) as temporary:
                os.chown(temporary, os.stat(folder).st_uid, os.stat(folder).st_gid)
                os.chmod(temporary, 0o600)
                with contextlib.suppress(FileExistsError):
                    os.link(temporary, self._instance_lock)
        descriptor = os.open(self._instance_lock, os.O_WRONLY)
        stack.callback(os.close, descriptor)
        if instance_lock.take(descriptor):  # or else the running master has it
            self._no_master = True
            stack.callback(setattr, self, "_no_master", False)

    def _lock_out_standbys(self, stack: contextlib.ExitStack, lock: str) -> None:
        """As a master does: by a hard link to a file whose mtime is the expiry."""
        until = int(time.time()) + _HA_SECONDS
        with files.staged(lock, [], None) as temporary:
            os.utime(temporary, (until, until))
            try:
                os.link(temporary, lock)
            except FileExistsError:
                raise FailedError("ha-lock", f"a standby has just taken {lock}") from None
        self._ha_until = until
        stack.callback(self._let_in_standbys, lock)

    def _let_in_standbys(self, lock: str) -> None:
        until, self._ha_until = self._ha_until, None
        with contextlib.suppress(FileNotFoundError):
            if os.stat(lock).st_mtime == until:
                os.unlink(lock)
