"""The hub's task tree: accepting clients, admitting them, and keeping each one's faults its own."""

import contextlib
import logging
import math
import os
import pwd
import resource
import socket
from collections import Counter
from collections.abc import AsyncIterator, Sequence
from typing import NamedTuple

import trio

from .._amqp import sasl
from .._amqp.dial import peer_uid
from .._amqp.engine import Condition
from .._amqp.pump import STREAM_ERRORS, explain
from .._amqp.url import hub_path
from .._errors import LinkError
from .._protocol.keys import NOBODY
from .._schema.text import printable
from .limits import FULL, Limits
from .listening import Listener, listen_on
from .peer import Peer
from .router import Client, Router

_log = logging.getLogger("staysail.hub")

# This many clients over the limit are told why they are turned away. Any more are just cut off.
_LOBBY = 32
_EXPIRY_INTERVAL = 0.25
_DEFAULT_LIMITS = Limits()


class Stats(NamedTuple):
    connections: int
    queues: int
    #: Waiting or unsettled, counting a message once for each queue that holds it.
    queued_bytes: int
    #: Pushed out of a full queue, or rejected on arrival.
    dropped_messages: int


class Hub:
    """A running hub. ``urls`` are the addresses that clients can use, in the order given."""

    def __init__(self, urls: list[str], limits: Limits) -> None:
        self.urls = urls
        self._limits = limits
        self._router = Router(limits, trio.current_time)
        self._owner = _login_name()
        self._connections: Counter[str] = Counter()

    @property
    def stats(self) -> Stats:
        accounts = self._router.accounts.values()
        return Stats(
            self._connections.total(),
            len(self._router.queues),
            sum(account.bytes for account in accounts),
            sum(account.dropped for account in accounts),
        )

    async def _expire(self) -> None:
        while True:
            await trio.sleep(_EXPIRY_INTERVAL)
            self._router.expire()

    async def _accept(self, listener: Listener, nursery: trio.Nursery) -> None:
        source = trio.socket.from_stdlib_socket(listener.socket)
        quiet_until = -math.inf
        while True:
            try:
                sock, _ = await source.accept()
            except OSError as error:
                # Out of descriptors, most likely. New clients wait in the backlog meanwhile.
                if trio.current_time() >= quiet_until:
                    quiet_until = trio.current_time() + 60
                    _log.warning("cannot accept clients on %s: %s", listener.url, explain(error))
                await trio.sleep(0.1)
            else:
                nursery.start_soon(self._serve, sock)

    async def _serve(self, sock: trio.socket.SocketType) -> None:
        try:
            with sock:
                reason = await self._admit(sock)
        except (LinkError, *STREAM_ERRORS) as error:
            reason = explain(error)
        except Exception:
            _log.exception("a client was cut off by a fault in the hub")
            return
        _log.debug("a client left: %s", printable(reason, 300))

    async def _admit(self, sock: trio.socket.SocketType) -> str:
        known_as, limits = "", self._limits
        if sock.family == socket.AF_UNIX:
            # The file's mode is not enough: root passes it, and somebody may have changed it.
            if peer_uid(sock) != os.geteuid():
                return "it belongs to another user"
            known_as = self._owner
        excess = self._connections[known_as] - limits.connections
        full = Condition(FULL, f"the hub is at its limit of {limits.connections} connections")
        if excess >= _LOBBY:
            return full.description
        self._connections[known_as] += 1
        try:
            with trio.move_on_after(limits.handshake) as handshake:
                stream = trio.SocketStream(sock)
                peer = Peer(
                    stream,
                    Client(await sasl.admit(stream, known_as)),
                    self._router,
                    limits,
                    handshake=handshake,
                    turn_away=full if excess >= 0 else None,
                )
                return str(await peer.run())
            return "it did not finish its handshake in time"
        finally:
            self._connections[known_as] -= 1


def _login_name() -> str:
    try:
        name = pwd.getpwuid(os.geteuid()).pw_name
    except KeyError:  # usual in a container
        name = ""
    return name if name not in ("", NOBODY) and name.isprintable() else str(os.geteuid())


def _allow_descriptors(wanted: int) -> None:
    # The usual soft limit of 1,024 is there for select(), which trio does not use.
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if hard != resource.RLIM_INFINITY:
        wanted = min(wanted, hard)
    if soft != resource.RLIM_INFINITY and soft < wanted:
        with contextlib.suppress(OSError, ValueError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


@contextlib.asynccontextmanager
async def open_hub(
    listen: Sequence[str] = (), *, limits: Limits = _DEFAULT_LIMITS
) -> AsyncIterator[Hub]:
    """Serve until the block ends. Raises ConfigError if an address cannot be listened on.

    Each address is ``HOST:PORT``, a port on loopback or a socket's absolute path. With none, the
    hub listens where agents look by default. The process's soft limit on descriptors is raised to
    fit ``limits``.
    """
    addresses = [listen] if isinstance(listen, str) else listen
    _allow_descriptors(2 * (limits.connections + _LOBBY) + 256)
    with contextlib.ExitStack() as cleanup:
        listeners: list[Listener] = []
        for address in addresses or [hub_path()]:
            listeners += await listen_on(address, cleanup)
        hub = Hub([listener.url for listener in listeners], limits)
        try:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(hub._expire)
                for listener in listeners:
                    nursery.start_soon(hub._accept, listener, nursery)
                yield hub
                nursery.cancel_scope.cancel()
            return
        except BaseExceptionGroup as group:
            if len(group.exceptions) > 1:
                raise
            error = group.exceptions[0]
        raise error  # the caller's own, which it expects unwrapped
