"""Health probes: command, TCP, HTTP and file age."""

import base64
import contextlib
import functools
import os
import re
import socket
import ssl
import time
from collections.abc import AsyncIterator
from typing import Any
from urllib.parse import quote, unquote_to_bytes, urlsplit

import trio

from .files import decode, explain
from .identity import signal_name
from .lanes import Lane, Offload
from .masking import mask_text
from .settings import ProbeSettings, address
from .spawning import Spawner

_MAX_HEAD = 16 * 1024
#: The status line, after any interim responses.
_STATUS = re.compile(rb"(?>HTTP/1\.\d 1\d\d.*?\n\r?\n)*HTTP/1\.\d ([2-9]\d\d)[^\n]*\n", re.DOTALL)


class Probe:
    """One probe. However often it hangs, it holds at most one thread or process."""

    def __init__(self, settings: ProbeSettings, offload: Offload) -> None:
        self._settings = settings
        self._lane, self._spawner = Lane(offload), Spawner()

    async def check(self, timeout: float) -> str | None:
        """Why it failed, or None."""
        settings = self._settings
        with trio.move_on_after(timeout):
            try:
                if settings.command is not None:
                    return await self._command(settings.command)
                if settings.http is not None:
                    return await self._http(settings.http)
                if settings.file is not None:
                    return await self._file(settings.file, settings.max_age or 0)
                async with self._connect(*address(f"//{settings.tcp}")):
                    return None
            except trio.BrokenResourceError as error:
                cause = error.__cause__
                return explain(cause if isinstance(cause, Exception) else error)
            except OSError as error:
                return explain(error)
        return f"no answer in {timeout:g} s"

    async def _command(self, command: str | tuple[str, ...]) -> str | None:
        argv = ("/bin/sh", "-c", command) if isinstance(command, str) else command
        code, output = await self._spawner.run(argv)
        if code == 0:
            return None
        ending = f"exit status {code}" if code > 0 else f"killed by {signal_name(-code)}"
        last = mask_text(decode(output.strip().rpartition(b"\n")[2]))[:300]
        return f"{ending}: {last}" if last else ending

    async def _file(self, path: str, max_age: float) -> str | None:
        age = time.time() - (await self._lane.run(os.stat, path)).st_mtime
        return f"last changed {age:.1f} s ago, over {max_age:g} s" if age > max_age else None

    @contextlib.asynccontextmanager
    async def _connect(self, host: str, port: int) -> AsyncIterator[trio.SocketStream]:
        look_up = functools.partial(socket.getaddrinfo, host, port, type=socket.SOCK_STREAM)
        try:
            places: list[Any] = look_up(flags=socket.AI_NUMERICHOST)
        except socket.gaierror:
            places = await self._lane.run(look_up)
        failure = OSError(f"{host} has no address")
        for family, kind, _, _, place in places:
            with contextlib.ExitStack() as stack:
                try:
                    connection = stack.enter_context(trio.socket.socket(family, kind))
                    await connection.connect(place)
                except OSError as error:
                    failure = OSError(os.strerror(error.errno)) if error.errno else error
                    continue
                yield trio.SocketStream(connection)
                return
        raise failure

    async def _http(self, url: str) -> str | None:
        secure = urlsplit(url).scheme == "https"
        host, port = address(url, 443 if secure else 80)
        settings, context = self._settings, None
        if secure:
            context = await self._lane.run(_tls, settings.ca_file, settings.tls_verify)
        async with self._connect(host, port) as plain:
            stream: trio.abc.Stream = plain
            if context:
                stream = trio.SSLStream(plain, context, server_hostname=host, https_compatible=True)
            await stream.send_all(_request(url, host))
            head = b""
            while not (status := _STATUS.match(head)):
                more = await stream.receive_some(4096)
                head += more
                if not more or len(head) > _MAX_HEAD or not b"HTTP/1.".startswith(head[:7]):
                    return "the answer is not HTTP" if head else "closed with no answer"
            # Hanging up on a server that is still writing would fill its log with errors.
            with trio.move_on_after(0.02), contextlib.suppress(trio.BrokenResourceError):
                while await stream.receive_some():
                    pass
        return None if int(status[1]) < 400 else f"HTTP status {int(status[1])}"


def _tls(ca_file: str | None, verify: bool) -> ssl.SSLContext:
    try:
        return _context(ca_file, ca_file and os.stat(ca_file).st_mtime_ns, verify)
    except ssl.SSLError as error:
        raise OSError(f"{ca_file}: no certificate can be read from it") from error


@functools.lru_cache(32)
def _context(ca_file: str | None, version: object, verify: bool) -> ssl.SSLContext:
    """Loading the system's authorities takes tens of milliseconds and a megabyte."""
    if verify:
        return ssl.create_default_context(cafile=ca_file)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    return context


def _request(url: str, host: str) -> bytes:
    parts = urlsplit(url)
    target = (parts.path or "/") + (f"?{parts.query}" if parts.query else "")
    authority = (f"[{host}]" if ":" in host else host) + (f":{parts.port}" if parts.port else "")
    lines = [
        f"GET {quote(target, safe='%/?&=:@!$()*+,;')} HTTP/1.1",
        f"Host: {authority}",
        "User-Agent: staysail",
        "Accept: */*",
        "Connection: close",
    ]
    if parts.username is not None:
        login = unquote_to_bytes(f"{parts.username}:{parts.password or ''}")
        lines.append(f"Authorization: Basic {base64.b64encode(login).decode()}")
    return "\r\n".join([*lines, "", ""]).encode()
