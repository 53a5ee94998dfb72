"""The host's side of an event: check it, pack it, and append it to the ring.

This runs on the host's threads, in signal handlers and in finalisers. It takes no lock, waits for
nothing, and never raises.
"""

import logging
from collections import defaultdict
from collections.abc import Callable
from time import time_ns

from .._errors import InvalidValueError
from .._journal.ring import Ring
from .._protocol.events import Writer, compile_writer
from .._protocol.packing import MAX_VALUE_BYTES, pack
from .._schema.classes import Event
from .._schema.compile import Member
from .._schema.model import severity_number
from .._threads import from_signal_handler
from .log import Log
from .registry import Registry

_Plan = tuple[int, Writer]


def _published(cls: type[Event]) -> dict[str, Member]:
    return {name: m for name, m in cls.__staysail__.stored.items() if not m.field.secret}


class Losses:
    """Counts what is dropped, by reason. The first loss of each kind is logged."""

    def __init__(self, log: Log) -> None:
        self._log = log
        self._counts: defaultdict[str, int] = defaultdict(int)
        self._logged: set[tuple[str, str]] = set()

    def count(self, reason: str, text: str, *, number: int = 1, kind: str = "") -> None:
        self._counts[reason] += number
        if (reason, kind) not in self._logged and len(self._logged) < 1000:
            self._logged.add((reason, kind))
            self._log.note(logging.WARNING, f"{text} (counted from now on as {reason})")

    def snapshot(self) -> dict[str, int]:
        return dict(self._counts)


class Recorder:
    """Once the agent has set ``asleep``, ``wake`` is called when the head reaches ``wake_at``."""

    def __init__(
        self, ring: Ring, registry: Registry, losses: Losses, wake: Callable[[], None]
    ) -> None:
        self.ring = ring
        self.asleep, self.wake_at = False, 0
        #: Keeps naps short, where there is no host to spare.
        self.prompt = False
        self._registry, self._losses, self._wake = registry, losses, wake
        self._max_bytes = min(MAX_VALUE_BYTES, ring.capacity // 4)
        self._plans: dict[type, _Plan] = {}

    @classmethod
    def detached(cls, ring: Ring, registry: Registry) -> "Recorder":
        """For a ring that no agent is draining."""
        return cls(ring, registry, Losses(Log()), lambda: None)

    def emit(self, event: Event, as_severity: str | None = None) -> bool | None:
        """False if the event was dropped. None if the ring is sealed."""
        try:
            cls, plans = type(event), self._plans
            severity, write = plans[cls] if cls in plans else self._plan(cls)
            if as_severity is not None:
                severity = severity_number(as_severity)
            payload = pack(write(event.__dict__, severity))
        except Exception as error:
            if from_signal_handler(error):
                raise
            return self._drop(event, "invalid_event", self._explain(event, error))
        if len(payload) > self._max_bytes:
            cause = f"it packs to {len(payload)} bytes, and the limit is {self._max_bytes}"
            return self._drop(event, "oversized_event", cause)
        kept = self.ring.append(payload)
        if kept is False:
            self._losses.count("ring_full", "events are being dropped because the ring is full")
        if self.asleep and self.ring.head >= self.wake_at:
            try:
                self.asleep = False
                self._wake()
            except BaseException:  # from a signal handler; the next event tries again
                self.asleep = True
                raise
        return kept

    def _plan(self, cls: type[Event]) -> _Plan:
        if not issubclass(cls, Event):
            raise InvalidValueError("emit() takes an instance of a staysail.Event class")
        definition = self._registry.declare(cls)
        severity = severity_number(definition.schema.severity)
        plan = severity, compile_writer(definition.name, _published(cls), time_ns)
        self._plans[cls] = plan
        return plan

    def _explain(self, event: Event, error: Exception) -> str:
        for field, member in _published(type(event)).items() if type(event) in self._plans else ():
            try:
                member.codec.to_plain(event.__dict__[field])
            except InvalidValueError as invalid:
                return f"{field}: {invalid}"
            except Exception as other:
                return f"{field}: {type(other).__name__}"
        return str(error) if isinstance(error, InvalidValueError) else type(error).__name__

    def _drop(self, event: object, reason: str, cause: str) -> bool | None:
        kept = self.ring.skip()
        if kept is not None:
            kind = type(event).__name__
            self._losses.count(reason, f"a {kind} event was dropped: {cause}", kind=kind)
            self._wake()
        return kept
