"""What a console returns."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import Any, Generic, NamedTuple, TypeVar

from .._errors import InvalidValueError, RequestError
from .._protocol.directory import State
from .._schema.classes import Event, Managed, rebuild
from .._schema.model import Schema

T = TypeVar("T")
M = TypeVar("M", bound=Managed)
E = TypeVar("E", bound=Event)

_EPOCH = datetime.fromtimestamp(0, UTC)


@dataclass(frozen=True, kw_only=True)
class AgentInfo:
    """One agent. ``last_seen`` is on this machine's clock; ``problem`` is empty if all is well."""

    name: str
    state: State
    epoch: int = 0
    user: str = ""
    stream: str = ""
    labels: Mapping[str, str] = field(default_factory=dict)
    host: str = ""
    pid: int = 0
    software: str = ""
    last_seen: datetime | None = None
    uptime: float = 0.0
    backlog: int = 0
    schemas: tuple[str, ...] = ()
    problem: str = ""


class SchemaInfo(NamedTuple):
    """One version of a schema, and the agents that have it."""

    schema: Schema
    agents: tuple[str, ...]


def _check_class(cls: type[Managed] | type[Event], schema: str) -> None:
    if cls.__staysail_name__ != schema:
        raise InvalidValueError(
            f"this is a {schema}, and {cls.__name__} is {cls.__staysail_name__}"
        )


@dataclass(frozen=True, kw_only=True)
class Record:
    """One object. ``values`` holds the key's fields too, and nothing for a secret.

    ``errors`` says why a field has no value. ``received`` is on this machine's clock.
    """

    agent: str
    schema: str
    version: str
    key: Mapping[str, Any]
    values: Mapping[str, Any]
    errors: Mapping[str, str] = field(default_factory=dict)
    received: datetime = field(default_factory=lambda: datetime.now(UTC), compare=False)
    deleted: bool = False

    @property
    def age(self) -> float:
        """Seconds since these values arrived."""
        return max(0.0, time.time() - self.received.timestamp())

    def to(self, cls: type[M]) -> M:
        """A detached, typed copy. Raises InvalidValueError if the agent's version does not fit."""
        _check_class(cls, self.schema)
        return rebuild(cls, self.values)


@dataclass(frozen=True)
class Results(Generic[T]):
    """A fleet's answer. ``failures`` names each agent whose part is missing or in doubt."""

    items: list[T]
    failures: dict[str, RequestError]


class EventRecord(NamedTuple):
    """One event. ``relay`` names the agent that delivered it, if not the one that emitted it."""

    agent: str
    stream: str
    seq: int
    time_ns: int
    schema: str
    severity: str
    values: Mapping[str, Any]
    relay: str = ""

    @property
    def time(self) -> datetime:
        """When it was emitted, on the agent's clock."""
        return _EPOCH + timedelta(microseconds=self.time_ns // 1000)

    def to(self, cls: type[E]) -> E:
        """A typed copy. Raises InvalidValueError if the agent's version does not fit."""
        _check_class(cls, self.schema)
        return rebuild(cls, self.values)


@dataclass(frozen=True)
class Gap:
    """Events that will never arrive, from number ``first``. ``count`` is None if nobody knows."""

    agent: str
    stream: str
    first: int
    count: int | None
    reason: str


class LinkStatus(NamedTuple):
    """A console's own link. ``dropped`` counts the messages that it refused, by reason."""

    connected: bool
    broker: str
    user: str
    last_error: str
    dropped: Mapping[str, int]
