"""The calls and decorators that a class body uses. They record wishes; ``compile`` checks them."""

from collections.abc import Callable, Sequence
from typing import Any, Concatenate, Literal, NamedTuple, ParamSpec, TypeVar, overload

from .._errors import SchemaError
from .statistics import DEFAULT_BUCKETS, Counter, Histogram

P = ParamSpec("P")
R = TypeVar("R")
S = TypeVar("S")
T = TypeVar("T")

MISSING: Any = object()
MARK = "__staysail_marker__"


class Marker(NamedTuple):
    role: str
    default: Any = MISSING
    default_factory: Callable[[], Any] | None = None
    unit: str = ""
    doc: str = ""
    writable: bool = False
    secret: bool = False
    buckets: Any = ()


def key(*, doc: str = "") -> Any:
    """A field that identifies the object. It cannot change. A class with no key has one object."""
    return Marker("key", doc=doc)


@overload
def prop(
    *, default: T, writable: bool = ..., unit: str = ..., doc: str = ..., secret: bool = ...
) -> T: ...
@overload
def prop(
    *,
    default_factory: Callable[[], T],
    writable: bool = ...,
    unit: str = ...,
    doc: str = ...,
    secret: bool = ...,
) -> T: ...
@overload
def prop(*, writable: bool = ..., unit: str = ..., doc: str = ..., secret: bool = ...) -> Any: ...
def prop(
    *,
    default: Any = MISSING,
    default_factory: Callable[[], Any] | None = None,
    writable: bool = False,
    unit: str = "",
    doc: str = "",
    secret: bool = False,
) -> Any:
    """A property of an object, or a field of an event.

    Operators may set a ``writable`` one. The value of a ``secret`` one never leaves the process.
    """
    return Marker("property", default, default_factory, unit, doc, writable, secret)


def counter(*, unit: str = "", doc: str = "", init: Literal[False] = False) -> Counter:
    """A field that holds a Counter. ``init`` is there for type checkers."""
    marker: Any = Marker("counter", unit=unit, doc=doc)
    return marker  # type: ignore[no-any-return]


def histogram(
    *,
    buckets: Sequence[float] = DEFAULT_BUCKETS,
    unit: str = "",
    doc: str = "",
    init: Literal[False] = False,
) -> Histogram:
    """A field that holds a Histogram. ``buckets`` are rising upper bounds, inclusive."""
    marker: Any = Marker("histogram", unit=unit, doc=doc, buckets=buckets)
    return marker  # type: ignore[no-any-return]


def arg(*, unit: str = "", doc: str = "", secret: bool = False) -> object:
    """Describes a method's argument: ``password: Annotated[str, arg(secret=True)]``."""
    return Marker("argument", unit=unit, doc=doc, secret=secret)


@overload
def gauge(function: Callable[[S], R], /) -> Callable[[S], R]: ...
@overload
def gauge(*, unit: str = ...) -> Callable[[Callable[[S], R]], Callable[[S], R]]: ...
def gauge(function: Any = None, /, *, unit: str = "") -> Any:
    """Publish what a function returns. It is called when a console asks, off the agent's thread."""
    if function is None:
        return lambda decorated: _mark(decorated, Marker("gauge", unit=unit))
    return _mark(function, Marker("gauge"))


def method(function: Callable[Concatenate[S, P], R], /) -> Callable[Concatenate[S, P], R]:
    """Let operators call a function, sync or async. It is never run on the agent's thread."""
    return _mark(function, Marker("method"))


def _mark(function: T, marker: Marker) -> T:
    if isinstance(function, property | staticmethod | classmethod) or not callable(function):
        inner = getattr(function, "fget", None) or function
        raise SchemaError(
            f"{getattr(inner, '__qualname__', 'the member')}: @{marker.role} goes on a plain "
            f"function that takes self, not on a {type(function).__name__}"
        )
    setattr(function, MARK, marker)
    return function
