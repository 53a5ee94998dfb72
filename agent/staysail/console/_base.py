"""What the async and the blocking console share: each operation, as work for the engine."""

import inspect
import os
from collections.abc import Callable, Mapping
from typing import Any, Generic, TypeVar

from .._errors import InvalidValueError
from .._schema.classes import Managed, stub
from ._engine import Engine, Work
from ._events import EventFeed, EventOptions
from ._fleet import Selector
from ._records import LinkStatus
from ._watch import WatchFeed

M = TypeVar("M", bound=Managed)

SchemaName = str | type[Managed]
Values = Mapping[str, Any] | None
Labels = Mapping[str, str] | None
Folder = str | os.PathLike[str] | None


def name_of(schema: Any) -> str:
    name = schema if isinstance(schema, str) else getattr(schema, "__staysail_name__", "")
    if not name:
        raise InvalidValueError("give a schema's name, or a class that has one")
    return name


class ConsoleBase:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    @property
    def status(self) -> LinkStatus:
        """This console's own link to the broker."""
        return self._engine.session.status()

    def _forget(self, pattern: str) -> Work[list[str]]:
        async def work() -> list[str]:
            await self._engine.operations.agents(Selector(pattern))
            return self._engine.fleet.forget(pattern)

        return work

    def _open_events(self, options: EventOptions) -> Work[EventFeed]:
        engine = self._engine
        return lambda: engine.open(lambda: EventFeed(engine.session, options))

    def _open_watch(self, schema: SchemaName, *options: Any) -> Work[WatchFeed]:
        engine = self._engine
        parts = engine.session, engine.fleet, engine.operations
        return lambda: engine.open(lambda: WatchFeed(*parts, name_of(schema), *options))


class RemoteBase(Generic[M]):
    def __init__(self, engine: Engine, agent: str, cls: type[M], key: Values, timeout: float):
        self._engine, self._agent, self._cls = engine, agent, cls
        self._key, self._timeout = key, timeout

    def _call(self, method: Callable[..., Any], args: Any, kwargs: Any) -> Work[Any]:
        definition = self._cls.__staysail__
        name = next((n for n in definition.methods if getattr(self._cls, n) is method), None)
        if name is None:
            raise InvalidValueError(f"{method!r} is not a remote method of {self._cls.__name__}")
        _, *arguments = inspect.signature(method).bind(None, *args, **kwargs).arguments.items()

        async def work() -> Any:
            result = await self._engine.operations.call(
                self._agent, definition.name, name, dict(arguments), self._key, self._timeout
            )
            try:
                return definition.methods[name].result.to_host(result, stub)
            except InvalidValueError as error:
                raise InvalidValueError(
                    f"{name} ran, but its result does not fit: {error}"
                ) from None

        return work
