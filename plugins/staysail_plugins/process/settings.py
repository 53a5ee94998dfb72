"""What to watch. Everything is checked here, and nothing here touches a file or the network."""

import os
import re
from collections.abc import Iterable
from typing import Literal
from urllib.parse import urlsplit

from staysail.settings import Seconds, Section

from .masking import mask_text

#: Probes and logs of one daemon. Each may hold a thread, and all must fit in one ``offload``.
MAX_EACH = 16
MIN_INTERVAL = 0.05
_MAX_PID = 2**22


def _one_of(section: Section, *keys: str) -> None:
    given = [key for key in keys if getattr(section, key) is not None]
    if len(given) != 1:
        found = f", not {' and '.join(given)}" if given else ""
        raise ValueError(f"give one of {', '.join(keys[:-1])} or {keys[-1]}{found}")


def _texts(section: Section, *keys: str) -> None:
    for key in keys:
        text = getattr(section, key)
        if text is not None and (not text.strip() or "\0" in text):
            raise ValueError(f"{key} cannot be empty or hold a NUL")


def _distinct(kind: str, names: Iterable[str]) -> None:
    seen = set()
    for name in names:
        if name in seen:
            raise ValueError(f"two {kind} are named {name!r}; give each a name of its own")
        seen.add(name)


def _period(interval: float | None) -> None:
    if interval is not None and interval < MIN_INTERVAL:
        raise ValueError(f"interval is at least {MIN_INTERVAL} s, not {interval:g}")


def address(url: str, default_port: int | None = None) -> tuple[str, int]:
    """The host and port of a URL. Raises ValueError."""
    parts = urlsplit(url)
    port = default_port if parts.port is None else parts.port
    if not parts.hostname or not port or re.search(r"[\x00-\x20\x7f]", url):
        raise ValueError("no host or port")
    return parts.hostname.encode("idna").decode(), port


class ProbeSettings(Section, frozen=True, kw_only=True):
    name: str | None = None
    command: str | tuple[str, ...] | None = None
    tcp: str | None = None
    http: str | None = None
    file: str | None = None
    max_age: Seconds | None = None
    ca_file: str | None = None
    tls_verify: bool = True
    interval: Seconds | None = None
    timeout: Seconds | None = None
    failures: int = 1

    def __post_init__(self) -> None:
        _one_of(self, "command", "tcp", "http", "file")
        _texts(self, "name", "file", "ca_file")
        _period(self.interval)
        if self.failures < 1:
            raise ValueError(f"failures is at least 1, not {self.failures}")
        if (self.file is None) != (self.max_age is None):
            raise ValueError("file and max_age go together")
        if self.command is not None:
            words = [self.command] if isinstance(self.command, str) else self.command
            if not words or not words[0].strip() or "\0" in "".join(words):
                raise ValueError("command cannot be empty or hold a NUL")
        if self.tcp is not None:
            try:
                address(f"//{self.tcp}")
                if re.search(r"[/@?#]", self.tcp):
                    raise ValueError
            except ValueError:
                shown = mask_text(self.tcp)
                raise ValueError(f'tcp is "HOST:PORT" or "[::1]:PORT", not {shown!r}') from None
        scheme = (self.http or "").partition("://")[0].lower()
        if self.http is not None:
            try:
                address(self.http, 80)
                if scheme not in ("http", "https"):
                    raise ValueError
            except ValueError:
                shown = mask_text(self.http)
                raise ValueError(f"http is an http:// or https:// URL, not {shown!r}") from None
        if scheme != "https" and (self.ca_file or not self.tls_verify):
            raise ValueError("ca_file and tls_verify need an https:// URL")

    @property
    def label(self) -> str:
        """Its name, or else what it does, with no password."""
        if self.name:
            return self.name
        if isinstance(self.command, tuple):
            return f"command {os.path.basename(self.command[0])}"
        kind = next(key for key in ("command", "tcp", "http", "file") if getattr(self, key))
        return f"{kind} {mask_text(getattr(self, kind))}"


class PatternSettings(Section, frozen=True, kw_only=True):
    name: str
    regex: str
    severity: Literal["debug", "info", "notice", "warning", "error", "critical"] = "warning"

    def __post_init__(self) -> None:
        _texts(self, "name")
        try:
            re.compile(self.regex)
        except (re.error, OverflowError, RecursionError) as error:
            raise ValueError(f"regex {self.regex!r} is not valid: {error}") from None


class LogSettings(Section, frozen=True, kw_only=True):
    path: str
    name: str | None = None
    pattern: tuple[PatternSettings, ...] = ()
    rate: float = 100
    burst: int = 1000

    def __post_init__(self) -> None:
        _texts(self, "path", "name")
        _distinct("patterns", (pattern.name for pattern in self.pattern))
        if not (0 < self.rate <= 10**6 and 1 <= self.burst <= 10**6):
            raise ValueError("rate and burst are above 0, and at most 1,000,000")

    @property
    def label(self) -> str:
        return self.name or os.path.basename(self.path)


class WatchSettings(Section, frozen=True, kw_only=True):
    """How a daemon is watched, whoever started it."""

    probe: tuple[ProbeSettings, ...] = ()
    log: tuple[LogSettings, ...] = ()
    interval: Seconds = Seconds(5)
    stuck_after: Seconds = Seconds(30)
    start_grace: Seconds = Seconds(10)

    def __post_init__(self) -> None:
        _period(self.interval)
        if max(len(self.probe), len(self.log)) > MAX_EACH:
            raise ValueError(f"a daemon has at most {MAX_EACH} probes and {MAX_EACH} logs")
        _distinct("probes", (probe.label for probe in self.probe))
        _distinct("logs", (log.label for log in self.log))


class DaemonSettings(WatchSettings, frozen=True, kw_only=True):
    """A daemon that something else starts."""

    name: str
    pid: int | None = None
    pid_file: str | None = None
    process: str | None = None
    down_after: Seconds = Seconds(5)

    def __post_init__(self) -> None:
        super().__post_init__()
        _one_of(self, "pid", "pid_file", "process")
        _texts(self, "name", "pid_file", "process")
        if self.pid is not None and not 0 < self.pid <= _MAX_PID:
            raise ValueError(f"pid is from 1 to {_MAX_PID}, not {self.pid}")
        if self.process and self.process.startswith("/"):
            name = os.path.basename(self.process)
            raise ValueError(f"process is a name such as {name!r}, not a path")


class Settings(Section, frozen=True, kw_only=True):
    daemon: tuple[DaemonSettings, ...] = ()

    def __post_init__(self) -> None:
        _distinct("daemons", (daemon.name for daemon in self.daemon))
