"""The two base classes that daemons derive from."""

import sys
import types
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, TypeVar, dataclass_transform

from .._errors import InvalidValueError, SchemaError
from .compile import Definition, Member, check_schema_name, compile_class
from .markers import MISSING, counter, histogram, key, prop
from .model import Ref
from .statistics import Counter, Histogram, ObjectState
from .values import Referable, Resolver

B = TypeVar("B", bound="Managed | Event")


def _declare(cls: type, schema: object, kind: str, severity: str) -> Definition:
    parent = getattr(cls, "__staysail__", None)
    if schema is MISSING:
        if parent is None or not parent.name:
            raise SchemaError(
                f'{cls.__name__}: name its schema, as in `class {cls.__name__}(..., schema="acme.'
                f'{cls.__name__.lower()}")`, or give schema=None for a base class'
            )
        schema = parent.name
    name = "" if schema is None else check_schema_name(cls, schema)
    cls.__staysail_name__ = name  # type: ignore[attr-defined]
    # Postponed annotations may name things that are local to the function around the class.
    frame = sys._getframe(1)
    while frame.f_code.co_name in ("__init_subclass__", "__new__") and frame.f_back:
        frame = frame.f_back
    return compile_class(cls, name, kind, severity, frame.f_locals)


def _complete(cls: type[B], given: dict[str, Any]) -> dict[str, Any]:
    """Check a constructor's argument names, and add the defaults."""
    if not cls.__staysail_name__:
        raise SchemaError(f"{cls.__name__} has no schema name; derive a class that has one")
    stored = cls.__staysail__.stored
    for name in given.keys() - stored.keys():
        raise InvalidValueError(
            f"{cls.__name__}() takes no {name!r}; it takes {', '.join(stored) or 'nothing'}"
        )
    values = {}
    for name, (field, _, marker) in stored.items():
        if name in given:
            values[name] = given[name]
        elif field.required:
            raise InvalidValueError(f"{cls.__name__}() needs {name}=")
        else:
            values[name] = marker.default_factory() if marker.default_factory else marker.default
    return values


def _shown(instance: "Managed | Event") -> str:
    held = vars(instance)
    fields = ", ".join(
        f"{name}=<secret>" if member.field.secret else f"{name}={held[name]!r}"
        for name, member in instance.__staysail__.stored.items()
        if name in held and (isinstance(instance, Event) or "ref" not in str(member.field.type))
    )
    return f"{type(instance).__name__}({fields})"


class _Property:
    """Checks and records writes. It has no __get__, so reads go straight to the instance."""

    __slots__ = ("label", "name", "secret", "to_plain")

    def __init__(self, owner: type, member: Member) -> None:
        self.name = member.field.name
        self.label = f"{owner.__name__}.{self.name}"
        self.secret = member.field.secret
        self.to_plain = member.codec.to_plain

    def __set__(self, instance: "Managed", value: object) -> None:
        try:
            plain = self.to_plain(value)
        except InvalidValueError as error:
            raise InvalidValueError(f"{self.label}: {error}") from None
        state = instance._staysail_state
        name = self.name
        instance.__dict__[name] = value
        if not self.secret:
            state.values[name] = plain
            state.changes.dirty[state] = None

    def __repr__(self) -> str:
        return f"<{self.label}: no value>"


class _Key(_Property):
    def __set__(self, instance: "Managed", value: object) -> None:
        if self.name in instance.__dict__:
            raise AttributeError(f"{self.label} is a key and cannot change; add a new object")
        super().__set__(instance, value)


class _Statistic(_Property):
    def __set__(self, instance: "Managed", value: object) -> None:
        raise AttributeError(f"{self.label} cannot be assigned; call its inc() or observe()")


@dataclass_transform(
    kw_only_default=True, eq_default=False, field_specifiers=(key, prop, counter, histogram)
)
class Managed(Referable):
    """The base of objects that an agent publishes: ``class Queue(Managed, schema="acme.queue")``.

    Assigning to a field is safe in any thread and never blocks. It raises InvalidValueError if
    the value does not fit. A list or map that is changed in place is published when it is next
    assigned. Attributes that are not annotated, or begin with an underscore, stay private.
    """

    __staysail__: ClassVar[Definition]
    __staysail_name__: ClassVar[str] = ""
    _staysail_state: ObjectState

    def __init_subclass__(cls, *, schema: str | None = MISSING, **options: Any) -> None:
        super().__init_subclass__(**options)
        definition = cls.__staysail__ = _declare(cls, schema, "object", "")
        for name, member in definition.members.items():
            if member.field.role != "gauge":
                kind = {"key": _Key, "property": _Property}.get(member.field.role, _Statistic)
                setattr(cls, name, descriptor := kind(cls, member))
                definition.setters[name] = descriptor.__set__

    def __new__(cls, /, *_: Any, **__: Any) -> Any:
        # Done here so that a subclass's own __init__ can assign fields at any point.
        if cls is Managed:
            raise SchemaError("derive a class from Managed")
        self = super().__new__(cls)
        state = self._staysail_state = ObjectState()
        for name, (field, _codec, marker) in cls.__staysail__.statistics.items():
            made = Counter(state) if field.role == "counter" else Histogram(marker.buckets, state)
            self.__dict__[name] = state.statistics[name] = made
        return self

    def __init__(self, /, **values: Any) -> None:
        assigned = {name: v for name, v in vars(self).items() if name in self.__staysail__.stored}
        for name, value in _complete(type(self), assigned | values).items():
            if name in values or name not in assigned:
                setattr(self, name, value)

    def __repr__(self) -> str:
        return _shown(self)

    def __reduce__(self) -> Any:
        # A copy that shared its published state would change the original's values.
        raise TypeError(f"a {type(self).__name__} is managed, and cannot be copied or pickled")

    @classmethod
    def _staysail_schema(cls) -> str:
        return cls.__staysail_name__

    def _staysail_ref(self) -> Ref:
        values = self._staysail_state.values
        return Ref(self.__staysail_name__, {name: values[name] for name in self.__staysail__.keys})


@dataclass_transform(kw_only_default=True, field_specifiers=(prop,))
class Event:
    """The base of events: ``class JobFailed(Event, schema="acme.job_failed", severity="error")``.

    Values are checked by ``emit()``, which reports a bad one and does not raise, so that a
    mistake on a daemon's error path cannot become a second error.
    """

    __staysail__: ClassVar[Definition]
    __staysail_name__: ClassVar[str] = ""
    __staysail_fields__: ClassVar[Any] = None

    def __init_subclass__(
        cls, *, schema: str | None = MISSING, severity: str | None = None, **options: Any
    ) -> None:
        super().__init_subclass__(**options)
        if severity is None:
            parent = getattr(cls, "__staysail__", None)
            severity = parent.schema.severity if parent else "info"
        cls.__staysail__ = _declare(cls, schema, "event", severity)
        cls.__staysail_fields__ = cls.__staysail__.stored.keys() if cls.__staysail_name__ else None

    def __init__(self, /, **values: Any) -> None:
        if values.keys() != self.__staysail_fields__:
            values = _complete(type(self), values)
        if type(self).__init__ is _event_init:  # so nothing can have been assigned yet
            self.__dict__ = values
        else:
            self.__dict__.update(values)

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and vars(other) == vars(self)

    def __repr__(self) -> str:
        return _shown(self)


_event_init = Event.__init__


def make_class(
    base: type[B],
    schema: str,
    *,
    fields: Mapping[str, Any] | None = None,
    functions: Mapping[str, Callable[..., Any]] | None = None,
    doc: str = "",
    severity: str | None = None,
) -> type[B]:
    """Build a Managed or Event class at run time, with the checks of a class statement.

    ``fields`` maps a name to a type, or to a pair of a type and what would follow the ``=``.
    ``functions`` maps a name to a function decorated with ``method`` or ``gauge``.
    """
    annotations: dict[str, Any] = {}
    body: dict[str, Any] = {"__doc__": doc, "__module__": sys._getframe(1).f_globals["__name__"]}
    for name in (*(fields or ()), *(functions or ())):
        if not isinstance(name, str) or not name.isidentifier() or name.startswith("_"):
            raise SchemaError(
                f"{schema}: {name!r} must be an identifier with no leading underscore"
            )
    for name, declared in (fields or {}).items():
        if type(declared) is tuple and len(declared) == 2:
            annotations[name], body[name] = declared
        else:
            annotations[name] = declared
    body.update(functions or {}, __annotations__=annotations)
    if severity is not None and not issubclass(base, Event):
        raise SchemaError(f"{schema}: only an Event has a severity")
    options = {"schema": schema} | ({} if severity is None else {"severity": severity})
    title = str(schema).rpartition(".")[2].title().replace("_", "") or "Unnamed"
    return types.new_class(title, (base,), options, lambda namespace: namespace.update(body))


def rebuild(cls: type[B], values: Mapping[str, Any]) -> B:
    """Make an instance from what an agent published, without running the class's ``__init__``.

    Gauges return the published value. A referenced object has only its key, and a secret has no
    value. Raises InvalidValueError if the agent's version of the class does not fit this one.
    """
    return _rebuild(cls, values, cls.__staysail__.members)


def _stub(cls: type, ref: Ref) -> object:
    assert issubclass(cls, Managed)
    return _rebuild(cls, ref.key, cls.__staysail__.keys)


stub: Resolver = _stub


def _rebuild(cls: type[B], values: Mapping[str, Any], members: Mapping[str, Member]) -> B:
    made: Any = Managed.__new__(cls) if issubclass(cls, Managed) else object.__new__(cls)
    for name, (field, codec, marker) in members.items():
        try:
            if field.role == "gauge":
                vars(made)[name] = _constant(name, values, codec.to_host)
            elif name not in values:
                if field.required and not field.secret:
                    raise InvalidValueError("the agent did not publish it")
                if field.role == "property" and not field.secret:
                    factory = marker.default_factory
                    setattr(made, name, factory() if factory else marker.default)
            elif field.role in ("counter", "histogram"):
                vars(made)[name]._load(values[name])
            else:
                setattr(made, name, codec.to_host(values[name], stub))
        except (TypeError, ValueError, KeyError) as error:
            raise InvalidValueError(f"{cls.__name__}.{name}: {error}") from None
    return made  # type: ignore[no-any-return]


def _constant(name: str, values: Mapping[str, Any], to_host: Any) -> Callable[[], Any]:
    value = to_host(values[name], stub) if name in values else MISSING

    def read() -> Any:
        if value is MISSING:
            raise LookupError(f"the agent gave no value for the gauge {name}")
        return value

    return read
