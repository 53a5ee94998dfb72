"""The sd_notify protocol: from the command to us, and from us to systemd."""

import contextlib
import os
import socket
import struct
import time
from collections.abc import Callable, Mapping

import trio

from .._runtime.log import logger
from .._schema.text import printable
from .tree import Tree, parent_of

_CREDENTIALS = struct.Struct("iII")


class Systemd:
    """Does nothing unless a service manager has asked. It never waits."""

    def __init__(self, environment: Mapping[str, str]) -> None:
        address = environment.get("NOTIFY_SOCKET", "")
        self._address = f"\0{address[1:]}" if address.startswith("@") else address
        interval, own = environment.get("WATCHDOG_USEC", ""), str(os.getpid())
        asked = interval.isdecimal() and environment.get("WATCHDOG_PID", own) == own
        self._interval = int(interval) / 1e6 if asked else 0.0
        self._ready = False

    def tell(self, **fields: object) -> None:
        if not self._address:
            return
        text = "".join(f"{name}={printable(str(value), 500)}\n" for name, value in fields.items())
        with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sock:
            sock.sendto(text.encode(), socket.MSG_DONTWAIT, self._address)

    def ready(self) -> None:
        self._ready = True
        self.tell(READY=1)

    def reloading(self, under_way: bool) -> None:
        if self._ready and under_way:
            self.tell(RELOADING=1, MONOTONIC_USEC=time.monotonic_ns() // 1000)
        elif self._ready:
            self.tell(READY=1)

    async def keep_alive(self) -> None:
        while self._interval:
            self.tell(WATCHDOG=1)
            await trio.sleep(max(0.01, self._interval / 3))


class Listener:
    """An abstract socket, which anybody can write to, so each message's sender is checked."""

    def __init__(self, tree: Tree) -> None:
        self._tree = tree
        self._socket = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_PASSCRED, 1)
        self._socket.setblocking(False)
        self.address = f"@staysail-{os.urandom(8).hex()}"
        self._socket.bind(f"\0{self.address[1:]}")
        self._complained = False

    def _trusts(self, pid: int, uid: int) -> bool:
        # A helper such as socat may be gone already. Our own user could as well signal us.
        return pid in self._tree or (pid > 0 and uid == os.getuid() and parent_of(pid) is None)

    async def listen(self, deliver: Callable[[dict[str, str]], None]) -> None:
        with self._socket:
            while True:
                await trio.lowlevel.wait_readable(self._socket)
                with contextlib.suppress(BlockingIOError):
                    self._receive(deliver)

    def _receive(self, deliver: Callable[[dict[str, str]], None]) -> None:
        # systemd-notify waits until a descriptor that it sends is closed, so that it is still
        # there to be checked. With room for the credentials alone, the kernel closes it.
        data, extras, _, _ = self._socket.recvmsg(4096, socket.CMSG_SPACE(_CREDENTIALS.size))
        pid, uid, _ = _CREDENTIALS.unpack(extras[0][2])
        if self._trusts(pid, uid):
            pairs = (line.partition("=") for line in data.decode(errors="replace").split("\n"))
            deliver({name: value for name, _, value in pairs})
        elif not self._complained:
            self._complained = True
            logger.warning("ignoring sd_notify from pid %d, which is not the command's", pid)
