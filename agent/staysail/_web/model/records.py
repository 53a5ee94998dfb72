"""The observatory's settings, and what it says of the fleet. Times are aware, and in UTC."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime

from ..._errors import ConfigError
from ...console import AgentInfo, Record, Schema

_LEAST = {
    "history_age": 60,
    "history_bytes": 2_000_000,
    "forget_after": 1,
    "sample_interval": 0.1,
    "max_series": 1,
    "object_bytes": 1,
}


@dataclass(frozen=True, kw_only=True)
class Settings:
    """Durations are in seconds. Raises ConfigError."""

    history_age: float = 30 * 86400.0
    history_bytes: int = 2 * 10**9
    forget_after: float = 7 * 86400.0  # how long an agent that is gone stays visible
    sample_interval: float = 15.0
    max_series: int = 50_000  # of objects, in /metrics
    object_bytes: int = 64 * 10**6  # packed, in memory

    def __post_init__(self) -> None:
        for name, least in _LEAST.items():
            if not least <= getattr(self, name) < 10**15:
                raise ConfigError(f"--{name.replace('_', '-')} must be from {least:,} to 10^15")


@dataclass(frozen=True, kw_only=True)
class Status:
    """Our own health. ``since`` is when the link came or went.

    ``ready`` is set once the agents have answered a roll call on this link. ``problems`` are
    sentences for a banner: a full disk, a damaged file, a limit that was reached.
    """

    connected: bool
    ready: bool
    since: datetime
    broker: str
    user: str
    last_error: str
    problems: tuple[str, ...]
    stored_events: int
    stored_bytes: int
    sample_interval: float  # the setting, or longer for a large fleet


@dataclass(frozen=True, kw_only=True)
class Agent(AgentInfo):
    """``since`` is when it entered its state, as far as we know."""

    since: datetime


@dataclass(frozen=True, kw_only=True)
class Finding:
    """An open finding. It is ``stale`` if its agent cannot confirm it now."""

    agent: str
    code: str
    subject: str
    severity: str
    summary: str
    since: datetime
    evidence: tuple[str, ...]
    advice: str
    stale: bool


@dataclass(frozen=True, kw_only=True)
class SeenObject(Record):
    """``received`` and ``age`` say when these values were last known to hold."""

    stale: bool = False


@dataclass(frozen=True, kw_only=True)
class ClassCount:
    """A class of objects. ``count`` is None if it is served, and so only known by asking."""

    name: str
    count: int | None
    agents: int


@dataclass(frozen=True, kw_only=True)
class ObjectPage:
    """``total`` counts all that matched. If ``truncated``, there may be more that were not read.

    ``failures`` says why an agent's part is missing or old. ``schema`` has the fields of every
    version concerned, and is None if no agent has described it yet.
    """

    rows: list[SeenObject]
    total: int
    schema: Schema | None
    truncated: bool = False
    failures: Mapping[str, str] = field(default_factory=dict)
