"""Broker addresses. No text made here, errors included, ever holds a password."""

import ipaddress
import os
import re
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING
from urllib.parse import quote, unquote

from .._errors import ConfigError

if TYPE_CHECKING:
    from .dialects import Dialect

_PORTS = {"amqp": 5672, "amqps": 5671}
UNIX = "amqp+unix"
_HOST_AND_PORT = re.compile(r"(?:\[(?P<v6>[^\]]*)\]|(?P<host>[^:\[\]]*))(?::(?P<port>.*))?", re.S)
_ENCODE = "percent-encode any / ? # , or space in the user or password"


class Secret:
    """A password that does not show in a repr, or in a traceback that prints locals."""

    __slots__ = ("reveal",)

    def __init__(self, text: str) -> None:
        self.reveal: Callable[[], str] = lambda: text

    def __repr__(self) -> str:
        return "<secret>"


class Broker:
    """``amqp[s]://[user[:password]@]host[:port][/vhost]`` or ``amqp+unix:///path``.

    Any other scheme names a dialect, which is imported here, on the caller's thread.
    """

    def __init__(self, url: str) -> None:
        scheme, found, url = url.strip().partition("://")
        if not found:
            scheme, url = "amqp", scheme
        self.scheme = scheme.lower()
        self.host = self.user = self.vhost = self.path = ""
        self.port = 0
        self.password: Secret | None = None
        self.dialect: Dialect | None = None
        if self.scheme == UNIX:
            self.path = unquote(url, errors="surrogateescape")
            if not self.path.startswith("/") or "\0" in self.path:
                raise _bad(f"write a socket's address as {UNIX}:///absolute/path")
        elif self.scheme in _PORTS:
            self._parse_network(url)
        else:
            from . import dialects  # a host that speaks our own protocol does not pay for this

            self.dialect = dialects.load(self.scheme)
            if self.dialect is None:
                shown = f"{scheme!r} " if re.fullmatch(r"[\w+.-]{1,12}", scheme) else ""
                known = ", ".join([*_PORTS, *dialects.installed()])
                raise _bad(f"the scheme {shown}is not {known} or {UNIX}")
            self._parse_network(url)

    @property
    def tls(self) -> bool:
        return self.dialect.tls if self.dialect else self.scheme == "amqps"

    def _parse_network(self, rest: str) -> None:
        authority, _, path = rest.partition("/")
        if "@" in path or re.search(r"[?#\s]", rest):
            raise _bad(f"it has a query, a fragment, a space or a stray @; {_ENCODE}")
        login, _, address = authority.rpartition("@")
        user, has_password, password = login.partition(":")
        try:
            self.user, self.vhost = (unquote(part, errors="strict") for part in (user, path))
            self.password = Secret(unquote(password, errors="strict")) if has_password else None
            f"{self.user}{self.vhost}{password}".encode()
        except UnicodeError:
            raise _bad("it is not valid UTF-8") from None
        if self.password and not self.user:
            raise _bad("it has a password and no user")
        if len(self.user.encode()) > 120 or not (self.user + self.vhost).isprintable():
            raise _bad("the user is over 120 bytes, or it or the virtual host is not printable")
        match = _HOST_AND_PORT.fullmatch(address)
        if match is None or (address.count(":") > 1 and match["v6"] is None):
            raise _bad("put an IPv6 address in brackets, as in amqp://[::1]:5672")
        self.host = unquote(match["v6"]) if match["v6"] is not None else match["host"].lower()
        if match["v6"] is not None:
            try:
                ipaddress.IPv6Address(self.host)
            except ValueError:
                raise _bad("the text in brackets is not an IPv6 address") from None
        elif not re.fullmatch(r"([\w-]{1,63}\.)*[\w-]{1,63}\.?", self.host):
            raise _bad(
                "the host is missing or invalid; each broker in a list needs its own amqp://"
            )
        port = match["port"] or str(self.dialect.port if self.dialect else _PORTS[self.scheme])
        if not (port.isascii() and port.isdigit() and len(port) < 6 and 0 < int(port) < 65536):
            raise _bad(f"the port is not a number from 1 to 65535; {_ENCODE}")
        self.port = int(port)

    @property
    def place(self) -> str:
        """The address without the login."""
        if self.scheme == UNIX:
            return socket_url(self.path)
        host = f"[{self.host}]" if ":" in self.host else self.host
        vhost = f"/{quote(self.vhost, safe='')}" if self.vhost else ""
        return f"{self.scheme}://{host}:{self.port}{vhost}"

    def __str__(self) -> str:
        login = f"{quote(self.user, safe='')}@" if self.user else ""
        return self.place.replace("://", f"://{login}", 1)

    def __repr__(self) -> str:
        return f"Broker({str(self)!r})"


def _bad(cause: str) -> ConfigError:
    return ConfigError(f"bad broker URL: {cause}")


def parse_brokers(urls: str | Iterable[str]) -> list[Broker]:
    """Read one URL, a list, or URLs joined by commas or spaces."""
    if isinstance(urls, str):
        urls = re.split(r"[,\s]+(?=[A-Za-z][\w+.-]*://)", urls.strip(" ,\t\r\n"))
    elif not isinstance(urls, list | tuple) or not all(isinstance(url, str) for url in urls):
        raise _bad("give text, or a list of texts")
    if not urls:
        raise _bad("the list is empty")
    return [Broker(url) for url in urls]


def hub_path() -> str:
    """Where this user's hub listens by default."""
    uid = os.geteuid()
    # Daemons and cron jobs often lack the variable that the same user's shell has.
    for folder in (os.environ.get("XDG_RUNTIME_DIR"), f"/run/user/{uid}"):
        try:
            if folder and os.path.isabs(folder) and os.stat(folder).st_uid == uid:
                return os.path.join(folder, "staysail", "hub.sock")
        except OSError:
            continue
    return f"/tmp/staysail-{uid}/hub.sock"


def socket_url(path: str) -> str:
    return f"{UNIX}://{quote(path, errors='surrogateescape')}"


def hub_url() -> str:
    return socket_url(hub_path())
