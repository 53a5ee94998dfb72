"""An agent for unit tests, which is its own console."""

import functools
import signal
import sys
import time
from collections.abc import Callable
from concurrent.futures import Future
from fnmatch import fnmatchcase
from typing import Any, TypeVar, cast, overload

import trio

from .._errors import OutcomeUnknownError
from .._hosting.agent import Agent
from .._hosting.loops import HostLoop
from .._journal.ring import Ring
from .._protocol.events import read_events
from .._protocol.messages import Answer, Call, Page, Query, Request, Write
from .._protocol.packing import unpack
from .._runtime.hostcode import Host
from .._runtime.options import agent_settings
from .._runtime.recorder import Losses, Recorder
from .._schema.classes import Event, Managed
from .._schema.model import SEVERITIES
from .._threads import spawn, wait_for_result
from ..console._base import SchemaName, Values, name_of
from ..console._operations import plain_map, result_of
from ..console._records import EventRecord, Record
from ._desk import STREAM, USER, Desk, PromptLog

M = TypeVar("M", bound=Managed)
E = TypeVar("E", bound=Event)
T = TypeVar("T")

#: Sends a request, and returns its page or its result.
_Ask = Callable[[Request], Any]
_HEAD = "memory", "1", STREAM


class _Tape:
    """Takes a ring's place. None marks the number of a dropped event."""

    capacity = sys.maxsize

    def __init__(self) -> None:
        self.payloads: list[bytes | None] = []

    def append(self, payload: bytes) -> bool:
        self.payloads.append(payload)
        return True

    def skip(self) -> bool:
        self.payloads.append(None)
        return False


class MemoryAgent(Agent):
    """An `Agent` with no broker, socket or state folder. Give it to the code under test.

    `get`, `call` and `set` are like a console's, with no agent to name, and raise its
    errors. Values pass through the real checks and the wire format, and the caller is an operator.
    A request that takes over *timeout* seconds raises OutcomeUnknownError.
    """

    def __init__(self, name: str = "test", *, timeout: float = 10.0) -> None:
        super().__init__(None)
        self._options = agent_settings("amqp+unix:///", {"name": name, "operators": [USER]})
        self._timeout = timeout
        self._tape, self._losses = _Tape(), Losses(PromptLog())
        self._recorder = Recorder(
            cast(Ring, self._tape), self._registry, self._losses, lambda: None
        )

    @property
    def name(self) -> str:
        return self._options.name

    @property
    def losses(self) -> dict[str, int]:
        """What was dropped, by reason, such as an event with a value that does not fit."""
        return self._losses.snapshot()

    def add(self, target: M) -> M:
        self._registry.add(target)
        return target

    def close(self) -> None:
        """Later events are dropped. What it holds can still be read."""
        self._recorder = None

    def __repr__(self) -> str:
        return f"<staysail.testing.MemoryAgent {self.name}>"

    @overload
    def events(self, schema: type[E]) -> list[E]: ...
    @overload
    def events(self, schema: str = "*") -> list[EventRecord]: ...
    def events(self, schema: type[Event] | str = "*") -> list[Any]:
        """All so far, in order: instances of a class, or the records that match a glob."""
        pattern, records = name_of(schema), []
        for seq, payload in enumerate(self._tape.payloads[:], 1):
            if payload is not None and (event := next(read_events([unpack(payload)]))):
                name, level, at, values = event
                if fnmatchcase(name, pattern):
                    severity = SEVERITIES[level]
                    records.append(EventRecord(self.name, STREAM, seq, at, name, severity, values))
        return records if isinstance(schema, str) else [record.to(schema) for record in records]

    def get(self, schema: SchemaName, *, key: Values = None) -> list[Record]:
        """The objects of a class, oldest first, with their gauges."""
        return self._run_blocking(functools.partial(self._get, schema, key))

    def call(
        self, schema: SchemaName, method: str, arguments: Values = None, *, key: Values = None
    ) -> Any:
        """Run a remote method, and return its result."""
        return self._run_blocking(functools.partial(self._call, schema, method, arguments, key))

    def set(self, schema: SchemaName, values: Values, *, key: Values = None) -> None:
        """Write all of these properties, or none."""
        given, parts = plain_map(values, "arguments"), plain_map(key, "key")
        request = Write(*_HEAD, self._deadline(), name_of(schema), given, parts)
        self._run_blocking(lambda ask: ask(request))

    async def aget(self, schema: SchemaName, *, key: Values = None) -> list[Record]:
        """`get` for trio and asyncio. Async gauges run on the caller's loop."""
        return await self._run_on_loop(functools.partial(self._get, schema, key))

    async def acall(
        self, schema: SchemaName, method: str, arguments: Values = None, *, key: Values = None
    ) -> Any:
        """`call` for trio and asyncio. An async method runs on the caller's loop."""
        work = functools.partial(self._call, schema, method, arguments, key)
        return await self._run_on_loop(work)

    def _announce(self, event: Event, severity: str) -> None:
        self.emit(event, severity=severity)

    def _deadline(self) -> float:
        return time.monotonic() + self._timeout

    def _get(self, schema: SchemaName, key: Values, ask: _Ask) -> list[Record]:
        name, parts = name_of(schema), plain_map(key, "key")
        records: list[Record] = []
        after: int | None = 0
        while after is not None:
            page = ask(Query(*_HEAD, name, parts, None, after))
            for row in page.rows:
                fields = row._replace(errors=dict(row.errors))._asdict()
                records.append(Record(agent=self.name, schema=name, **fields))
            after = page.after
        return records

    def _call(
        self, schema: SchemaName, method: str, arguments: Values, key: Values, ask: _Ask
    ) -> Any:
        given, parts = plain_map(arguments, "arguments"), plain_map(key, "key")
        return ask(Call(*_HEAD, self._deadline(), name_of(schema), method, parts, given))

    def _ask(self, host: Host, request: Request) -> Any:
        desk = Desk(self._options, self._registry, self._losses, self.emit)
        reply = trio.run(desk.serve, request, host, self._timeout)
        if not isinstance(reply, Page | Answer):
            raise OutcomeUnknownError("no-answer", f"there was no answer in {self._timeout:g} s")
        return result_of(reply) if isinstance(reply, Answer) else reply

    def _begin(self, work: Callable[[_Ask], T], loop: HostLoop | None) -> Future[T]:
        """On another thread, as in a real agent, so that the caller may be inside any loop."""
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, ())
        host = Host(self._options.workers, None, loop.submit if loop else None, mask)
        outcome = Future[T]()

        def serve() -> None:
            try:
                outcome.set_result(work(functools.partial(self._ask, host)))
            except Exception as error:
                outcome.set_exception(error)

        spawn("memory", serve)
        return outcome

    def _run_blocking(self, work: Callable[[_Ask], T]) -> T:
        return self._begin(work, None).result()

    async def _run_on_loop(self, work: Callable[[_Ask], T]) -> T:
        loop = HostLoop()
        outcome = self._begin(work, loop)
        try:
            await wait_for_result(outcome.add_done_callback)
        finally:
            loop.close()
        return outcome.result()
