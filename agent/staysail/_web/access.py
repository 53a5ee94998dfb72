"""Who may read and who may act: the token, the session cookie, and the names that we answer to."""

import hashlib
import hmac
import ipaddress
import os
import re
import time
from collections.abc import Iterable
from dataclasses import dataclass, field

from .._errors import ConfigError

TOKEN_VARIABLE = "STAYSAIL_WEB_TOKEN"
SESSION_SECONDS = 12 * 3600
_TOKEN = re.compile(r"[!-~]{16,512}")
_HOST = re.compile(r"(?:\[([0-9a-f:.]+)\]|([a-z0-9_.-]{1,253}))(?::[0-9]{1,5})?")


def read_token(path: str | None) -> str:
    """From the file, or else the environment. Empty if there is none. Raises ConfigError."""
    if path is None:
        if TOKEN_VARIABLE not in os.environ:
            return ""
        source, text = TOKEN_VARIABLE, os.environ[TOKEN_VARIABLE]
    else:
        source = path
        try:
            with open(path, encoding="utf-8-sig", errors="replace") as file:
                text = file.read(4096)
        except OSError as error:
            raise ConfigError(f"cannot read the token in {path}: {error.strerror}") from None
    if not _TOKEN.fullmatch(token := text.strip()):
        raise ConfigError(
            f"the token in {source} must be one word of 16 to 512 ASCII characters; "
            "`openssl rand -hex 24` makes one"
        )
    return token


def host_name(header: str) -> str:
    """The name or address in a Host header. Empty if it is malformed."""
    match = _HOST.fullmatch(header.lower())
    return (match[1] or match[2].removesuffix(".")) if match else ""


def _address(name: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(name)
    except ValueError:
        return None


def _same(given: str, wanted: str) -> bool:
    # Digests, so that not even the length leaks.
    one, other = (hashlib.sha256(x.encode(errors="replace")).digest() for x in (given, wanted))
    return hmac.compare_digest(one, other)


@dataclass(frozen=True, kw_only=True)
class Access:
    token: str = field(default="", repr=False)
    actions: bool = False
    anonymous_read: bool = False
    hosts: frozenset[str] = frozenset()

    def check(self, addresses: Iterable[str]) -> None:
        """Raises ConfigError unless it is safe to listen on these addresses."""
        advice = f"give --token-file FILE or set {TOKEN_VARIABLE}"
        if self.actions and not self.token:
            raise ConfigError(f"--allow-actions needs a token; {advice}")
        for each in addresses:
            if each == "localhost" or ((address := _address(each)) and address.is_loopback):
                continue
            if not self.token:
                raise ConfigError(f"listening on {each}, beyond loopback, needs a token; {advice}")
            if self.anonymous_read:
                raise ConfigError(f"--anonymous-read is for loopback only, and {each} is not")

    @property
    def open_to_read(self) -> bool:
        return not self.token or self.anonymous_read

    def answers_to(self, header: str) -> bool:
        # DNS rebinding needs a name that the attacker owns, so a bare address is always safe.
        name = host_name(header)
        return name == "localhost" or name in self.hosts or _address(name) is not None

    def is_token(self, given: str) -> bool:
        return bool(self.token) and _same(given, self.token)

    def new_session(self) -> str:
        """A cookie that does not reveal the token, outlives a restart and dies with the token."""
        return self._session(str(int(time.time()) + SESSION_SECONDS))

    def is_session(self, cookie: str) -> bool:
        expiry = cookie.partition(".")[0]
        genuine = bool(self.token) and _same(cookie, self._session(expiry))
        return genuine and int(expiry) > time.time()

    def _session(self, expiry: str) -> str:
        signed = f"staysail session 1 {expiry}".encode(errors="replace")
        return f"{expiry}.{hmac.new(self.token.encode(), signed, 'sha256').hexdigest()}"
