"""Brokers, faults and an in-memory agent, for tests. ``docs/testing.md`` lists the fixtures."""

import importlib
import typing

if typing.TYPE_CHECKING:
    from ._faults import Fault
    from ._hub import Hub
    from ._memory import MemoryAgent
    from ._proxy import Proxy

__all__ = ["Fault", "Hub", "MemoryAgent", "Proxy"]

_HOMES = {"Fault": "_faults", "Hub": "_hub", "MemoryAgent": "_memory", "Proxy": "_proxy"}


def __getattr__(name: str) -> object:
    # Every pytest run imports this package for its fixtures, and most use none of them.
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f".{_HOMES[name]}", __name__), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
