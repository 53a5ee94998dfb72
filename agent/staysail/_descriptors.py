"""The sockets, locks and mappings that a forked child must let go of.

A child that kept them would hold its parent's connection open and its locks taken. They are
closed in the fork hook, before the host can close them itself and reuse their numbers.
"""

import contextlib
import weakref
from typing import Protocol, TypeVar


class _Closable(Protocol):
    def close(self) -> None: ...


C = TypeVar("C", bound=_Closable)

_tracked: "weakref.WeakSet[_Closable]" = weakref.WeakSet()


def track(resource: C) -> C:
    _tracked.add(resource)
    return resource


def close_inherited() -> None:
    """Call in the child, straight after a fork."""
    for resource in list(_tracked):
        with contextlib.suppress(OSError, BufferError):
            resource.close()
    _tracked.clear()
