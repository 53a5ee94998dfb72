"""From addresses to listening sockets. Whatever is wrong with one raises ConfigError."""

import contextlib
import errno
import fcntl
import os
import re
import socket
import stat
from collections.abc import AsyncIterator
from typing import NamedTuple

import trio

from .._amqp.pump import explain
from .._amqp.url import hub_path, socket_url
from .._descriptors import track
from .._errors import ConfigError

_BACKLOG = 1024
_MAX_PATH_BYTES = 107
_ADDRESS = re.compile(
    r"(?:(?:\[(?P<v6>[^\]\0]+)\]|(?P<host>[\w.-]*)):)?(?P<port>[0-9]{1,5})", re.ASCII
)


class Listener(NamedTuple):
    socket: socket.socket
    url: str


async def listen_on(address: str, cleanup: contextlib.ExitStack) -> list[Listener]:
    """``cleanup`` is given all that must be undone."""
    try:
        if address.startswith("/") and "\0" not in address:
            return [await listen_unix(address, cleanup, "hub")]
        return await _tcp(address, cleanup)
    except (OSError, UnicodeError) as error:
        advice = {
            errno.EADDRINUSE: "stop what is using it, or choose another",
            errno.EACCES: "choose a port above 1023, or a folder that you can write to",
            errno.ENOENT: "create its folder first",
        }.get(getattr(error, "errno", 0), "give an address of this host")
        raise ConfigError(f"cannot listen on {address}: {explain(error)}; {advice}") from error


async def _tcp(address: str, cleanup: contextlib.ExitStack) -> list[Listener]:
    match = _ADDRESS.fullmatch(address)
    if match is None or (port := int(match["port"])) > 65535:
        raise ConfigError(
            f"cannot listen on {address!r}; give HOST:PORT, [IPV6]:PORT, a port up to 65535 "
            "or the absolute path of a socket"
        )
    host = match["v6"] or match["host"] or "127.0.0.1"
    found = await trio.socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
    listeners: list[Listener] = []
    absent = OSError("it has no address")
    for family, place in dict.fromkeys((entry[0], entry[4]) for entry in found):
        try:
            sock = track(socket.create_server((place[0], port, *place[2:]), family=family))
        except OSError as error:
            # "localhost" often names ::1 on a host that has no IPv6.
            if error.errno not in (errno.EADDRNOTAVAIL, errno.EAFNOSUPPORT):
                raise OSError(error.errno, os.strerror(error.errno or 0)) from None
            absent = OSError(error.errno, os.strerror(error.errno))
            continue
        cleanup.callback(sock.close)
        sock.listen(_BACKLOG)
        bound, port = sock.getsockname()[:2]
        shown = f"[{bound}]" if family == socket.AF_INET6 else bound
        listeners.append(Listener(sock, f"amqp://{shown}:{port}"))
    if not listeners:
        raise absent
    return listeners


async def listen_unix(
    path: str, cleanup: contextlib.ExitStack, server: str, mode: int = 0o600
) -> Listener:
    """``server`` says what listens, for errors. Raises OSError or ConfigError."""
    if len(os.fsencode(path)) > _MAX_PATH_BYTES:
        raise ConfigError(f"the socket path {path} is over {_MAX_PATH_BYTES} bytes; shorten it")
    folder = os.path.dirname(path)
    if folder == os.path.dirname(hub_path()):
        _make_private(folder)
    sock = track(socket.socket(socket.AF_UNIX))
    cleanup.callback(sock.close)
    async with _locked(folder):
        _remove_stale(path, server)
        # Linux gives the file the socket's own mode. A umask would affect every thread.
        os.fchmod(sock.fileno(), 0o600)
        sock.bind(path)
        cleanup.callback(_remove_own, path, os.lstat(path))
        if mode != 0o600:
            os.chmod(path, mode)
        sock.listen(_BACKLOG)
    return Listener(sock, socket_url(path))


def _make_private(folder: str) -> None:
    with contextlib.suppress(FileExistsError):
        os.mkdir(folder, 0o700)
    found = os.lstat(folder)
    if not stat.S_ISDIR(found.st_mode) or found.st_uid != os.geteuid():
        raise ConfigError(
            f"{folder} is not a folder of your own, so somebody else could pose as the hub; "
            "remove it, or point XDG_RUNTIME_DIR at a private folder"
        )
    os.chmod(folder, 0o700)


@contextlib.asynccontextmanager
async def _locked(folder: str) -> AsyncIterator[None]:
    """Keeps two hubs that start together from each taking the other's socket for stale."""
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        # Anybody can lock a shared folder, so in the end we go on without.
        with trio.move_on_after(1), contextlib.suppress(OSError):
            while True:
                try:
                    fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    break
                except BlockingIOError:
                    await trio.sleep(0.01)
        yield
    finally:
        os.close(descriptor)


def _remove_stale(path: str, server: str) -> None:
    try:
        found = os.lstat(path)
    except FileNotFoundError:
        return
    if not stat.S_ISSOCK(found.st_mode):
        raise ConfigError(f"{path} exists and is not a socket; move it, or choose another path")
    with socket.socket(socket.AF_UNIX) as probe:
        probe.setblocking(False)  # a frozen hub's backlog may be full
        result = probe.connect_ex(path)
    if result in (0, errno.EAGAIN):
        raise ConfigError(f"a {server} is already running on {path}; use it, or stop it first")
    if result != errno.ECONNREFUSED:
        raise OSError(result, os.strerror(result))
    os.unlink(path)


def _remove_own(path: str, ours: os.stat_result) -> None:
    with contextlib.suppress(OSError):
        if os.path.samestat(os.lstat(path), ours):
            os.unlink(path)
