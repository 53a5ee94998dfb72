"""The interface that plugins implement, and how one is found."""

import contextvars
import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar

from .._errors import ConfigError
from .._threads import Errands

if TYPE_CHECKING:
    from .agent import Agent

P = ParamSpec("P")
T = TypeVar("T")

_GROUP = "staysail.plugins"
_MAX_OFFLOADED = 64


class Plugin(ABC):
    """The base of plugins, which are named in the entry point group ``staysail.plugins``.

    The constructor checks the settings, raises ConfigError for bad ones, and does nothing else.
    """

    def __init__(self, settings: Mapping[str, Any]) -> None:
        for name in settings:
            raise ConfigError(f"{name}: this plugin takes no settings")

    @abstractmethod
    async def run(self, agent: "Agent") -> None:
        """Do the plugin's work, on a trio loop and a thread of its own, until it is cancelled.

        What it adds and finds stays after it has returned, and goes if it raises.
        """

    async def offload(self, function: Callable[P, T], *args: P.args, **options: P.kwargs) -> T:
        """Call something that may block, on a thread that cancelling abandons.

        Unlike ``trio.to_thread``, it shares no threads with the host. At most 64 run at once.
        """
        errands: Errands = vars(self).setdefault("_staysail_errands", Errands(_MAX_OFFLOADED))
        context = contextvars.copy_context()  # so that what it adds is the plugin's
        return await errands.run(functools.partial(context.run, function, *args, **options))


def locate(name: str) -> str:
    """Where a plugin's class is, as ``module:name``, with nothing imported. Raises ConfigError."""
    if ":" in name:
        return name
    from importlib.metadata import entry_points  # 20 ms that a host without plugins need not pay

    installed = {entry.name: entry.value for entry in entry_points(group=_GROUP)}
    if name not in installed:
        import difflib

        near = difflib.get_close_matches(name, installed, 1)
        hint = (
            f"try {near[0]!r}" if near else f"there are: {', '.join(sorted(installed)) or 'none'}"
        )
        raise ConfigError(f"no plugin {name!r} is installed; {hint}")
    return installed[name]


def construct(place: str, settings: Mapping[str, Any]) -> Plugin:
    """Import a plugin and have it check its settings. It may raise anything, or hang."""
    import pkgutil

    cls = pkgutil.resolve_name(place)
    if not (isinstance(cls, type) and issubclass(cls, Plugin)):
        raise ConfigError(f"{place} is not a subclass of staysail.Plugin")
    return cls(settings)
