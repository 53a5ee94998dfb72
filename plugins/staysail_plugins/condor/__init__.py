"""Manages an HTCondor pool. No Python name in this package is public."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .defaults import agent_defaults
    from .plugin import CondorPlugin

__all__ = ["CondorPlugin", "agent_defaults"]
_MODULES = {"CondorPlugin": ".plugin", "agent_defaults": ".defaults"}


def __getattr__(name: str) -> Any:
    # Each worker imports this package, and should not wait for trio and the agent.
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(_MODULES[name], __name__), name)
