"""Finds the plugin that a URL's scheme names."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from importlib.metadata import EntryPoint, entry_points
from typing import Any

from .._errors import ConfigError
from .translated import Local, Translator
from .wire import Wire

GROUP = "staysail.dialects"


@dataclass(frozen=True, kw_only=True)
class Dialect:
    """What an entry point in ``staysail.dialects`` refers to. The entry's name is the scheme."""

    name: str
    port: int
    tls: bool
    for_agent: Callable[[Wire, Local], Translator]
    for_console: Callable[[Wire, Local], Translator]


@functools.cache
def installed() -> dict[str, EntryPoint]:
    return {entry.name: entry for entry in sorted(entry_points(group=GROUP), key=lambda e: e.name)}


def load(scheme: str) -> Dialect | None:
    """Raises ConfigError if the dialect is installed and broken."""
    if scheme not in installed():
        return None
    try:
        found: Any = installed()[scheme].load()
    except Exception as error:
        raise ConfigError(f"the plugin for {scheme}:// cannot be loaded: {error!r}") from error
    if not isinstance(found, Dialect):
        raise ConfigError(f"the plugin for {scheme}:// is not a staysail.dialect.Dialect")
    return found
