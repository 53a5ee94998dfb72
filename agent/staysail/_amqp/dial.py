"""From a broker's address to a stream that is encrypted and logged in.

Files are read at every connect, so that they can rotate, and on errands, because they may hang.
OpenSSL runs only on the calling thread, in short steps. That thread is joined at exit; an
abandoned one could still be inside OpenSSL while the process tears it down.
"""

import contextlib
import functools
import os
import re
import socket
import ssl
import struct
from collections import defaultdict
from collections.abc import AsyncIterator
from typing import Any, NamedTuple

import trio

from .._descriptors import track
from .._errors import LinkError
from .._threads import Errands
from .files import in_memory, read_password, read_pem
from .pump import STREAM_ERRORS, explain
from .sasl import log_in
from .url import UNIX, Broker, Secret


class Credentials(NamedTuple):
    password: Secret | None = None
    password_file: str = ""
    ca_file: str = ""
    cert_file: str = ""
    key_file: str = ""
    tls_verify: bool = True


def peer_uid(sock: Any) -> int:
    """The user at the other end of a Unix socket."""
    raw = sock.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, struct.calcsize("iII"))
    return int(struct.unpack("iII", raw)[1])


class _TlsFiles(NamedTuple):
    trusted: list[str]
    chain: list[str]
    key: Secret | None

    def same_as(self, other: "_TlsFiles") -> bool:
        keys = {files.key and files.key.reveal() for files in (self, other)}
        return self[:2] == other[:2] and len(keys) == 1


def _no_passphrase() -> str:
    # Without this callback OpenSSL would prompt on the host's terminal.
    raise LinkError("the client key is encrypted; give one without a passphrase", lasting=True)


class Dialer:
    def __init__(self, credentials: Credentials) -> None:
        self._credentials = credentials
        self._errands = Errands()
        # One set for each name, so that a look-up that hangs cannot starve the other brokers'.
        self._look_ups: defaultdict[str, Errands] = defaultdict(Errands)
        self._tls: tuple[_TlsFiles, ssl.SSLContext] | None = None
        self._password: Secret | None = None
        #: What the current attempt is doing, for the message if it runs out of time.
        self.stage = ""

    def scrub(self, text: str) -> str:
        """Remove our password from text that the peer wrote."""
        secret = self._password.reveal() if self._password else ""
        return text.replace(secret, "<secret>") if secret else text

    @contextlib.asynccontextmanager
    async def dial(self, broker: Broker) -> AsyncIterator[tuple[trio.abc.Stream, str]]:
        """Gives the stream and our user. Raises LinkError. Leaving the block never waits."""
        credentials = self._credentials
        self.stage = "reading the password and certificate files"
        with contextlib.ExitStack() as sockets:
            try:
                self._password = await self._find_password(broker)
                context = await self._context() if broker.tls else None
                stream: trio.abc.Stream = trio.SocketStream(await self._connect(broker, sockets))
                if context:
                    self.stage = "in the TLS handshake"
                    stream = trio.SSLStream(
                        stream, context, server_hostname=broker.host, https_compatible=True
                    )
                    await stream.do_handshake()
                self.stage = "logging in"
                external = broker.scheme == UNIX or bool(context and credentials.cert_file)
                user = await log_in(stream, broker.user, self._password, external=external)
            except STREAM_ERRORS as error:
                raise self._translate(error) from None
            self.stage = "opening the connection"
            yield stream, user

    def _translate(self, error: Exception) -> LinkError:
        cause = error.__cause__ or error
        if isinstance(cause, ssl.SSLCertVerificationError):
            return LinkError(
                f"its TLS certificate was not accepted: {cause.verify_message}; "
                "check the host name and the CA file (STAYSAIL_CA_FILE)",
                lasting=True,
            )
        words = explain(error)
        if isinstance(cause, ssl.SSLError) and re.search(r"alert.*(certificate|ca)\b", words):
            return LinkError(f"it refused our client certificate: {words}", lasting=True)
        if self.stage == "in the TLS handshake":
            return LinkError(f"TLS failed: {words}; check that this port speaks TLS")
        if isinstance(cause, ConnectionRefusedError):
            return LinkError(f"{words}; check that the broker is running, and its port")
        return LinkError(f"{words} while {self.stage}")

    async def _find_password(self, broker: Broker) -> Secret | None:
        if broker.password or not broker.user:
            return broker.password
        if path := self._credentials.password_file:
            return await self._errands.run(functools.partial(read_password, path))
        return self._credentials.password

    def _read_tls_files(self) -> _TlsFiles:
        settings = self._credentials
        trusted: list[str] = []
        if settings.tls_verify and settings.ca_file:
            trusted = read_pem("CA file", settings.ca_file, "CERTIFICATE")
        elif settings.tls_verify and (system := ssl.get_default_verify_paths().cafile):
            # It may be empty where the system keeps its CAs in a folder.
            trusted = read_pem("CA file", system, "CERTIFICATE") if os.path.getsize(system) else []
        if not settings.cert_file:
            return _TlsFiles(trusted, [], None)
        chain = read_pem("client certificate", settings.cert_file, "CERTIFICATE")
        key_file = settings.key_file or settings.cert_file
        return _TlsFiles(trusted, chain, Secret(read_pem("client key", key_file, "PRIVATE KEY")[0]))

    async def _context(self) -> ssl.SSLContext:
        settings = self._credentials
        files = await self._errands.run(self._read_tls_files)
        if self._tls and self._tls[0].same_as(files):
            return self._tls[1]
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        what = f"the CA file {settings.ca_file or 'of the system'}"
        try:
            if settings.tls_verify:
                await self._trust(context, files.trusted)
            else:
                context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
            if files.key:
                what = f"the client certificate {settings.cert_file} or its key"
                # OpenSSL takes only a path, and reading the originals again could hang this thread.
                with in_memory("".join(files.chain) + files.key.reveal()) as path:
                    key_file = path or settings.key_file or None
                    context.load_cert_chain(path or settings.cert_file, key_file, _no_passphrase)
        except (OSError, ValueError) as error:
            raise LinkError(f"{what} is not usable: {explain(error)}", lasting=True) from None
        self._tls = files, context
        return context

    async def _trust(self, context: ssl.SSLContext, certificates: list[str]) -> None:
        if not self._credentials.ca_file and (folder := ssl.get_default_verify_paths().capath):
            context.load_verify_locations(capath=folder)
        # One at a time: a system's whole bundle takes longer to load than exit may wait.
        for certificate in certificates:
            context.load_verify_locations(cadata=certificate)
            await trio.lowlevel.checkpoint()

    async def _addresses(self, broker: Broker) -> list[tuple[int, Any]]:
        if broker.scheme == UNIX:
            return [(socket.AF_UNIX, broker.path)]
        for family in (socket.AF_INET, socket.AF_INET6):
            with contextlib.suppress(OSError):
                socket.inet_pton(family, broker.host)
                return [(family, (broker.host, broker.port))]
        self.stage = f"looking up {broker.host}"
        try:
            found = await self._look_ups[broker.host].run(
                lambda: socket.getaddrinfo(broker.host, broker.port, type=socket.SOCK_STREAM)
            )
        except UnicodeError:
            raise LinkError(f"{broker.host} is not a valid host name", lasting=True) from None
        return [(entry[0], entry[4]) for entry in found]

    async def _connect(self, broker: Broker, sockets: contextlib.ExitStack) -> Any:
        addresses = await self._addresses(broker)
        self.stage = "connecting"
        failure = OSError("no address answered")
        for index, (family, address) in enumerate(addresses):
            share = (trio.current_effective_deadline() - trio.current_time()) / 2
            try:
                sock = trio.socket.from_stdlib_socket(track(socket.socket(family)))
                sockets.callback(sock.close)
                with trio.move_on_after(max(share, 0) if addresses[index + 1 :] else float("inf")):
                    await sock.connect(address)
                    if broker.scheme == UNIX and peer_uid(sock) != os.geteuid():
                        raise LinkError("the socket belongs to another user's hub", lasting=True)
                    return sock
                sock.close()
            except (FileNotFoundError, ConnectionRefusedError) as error:
                if broker.scheme == UNIX:
                    raise LinkError("no hub is running there; start `staysail hub`") from None
                failure = error
            except OSError as error:
                failure = error
        raise failure
