"""Turns a class body into a Definition, or fails with the field's name and the fix."""

import contextlib
import functools
import inspect
import itertools
import math
import re
import sys
import typing
import zlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from .._errors import InvalidValueError, SchemaError
from .markers import MARK, MISSING, Marker
from .model import SEVERITIES, Field, Method, Schema, ValueType
from .statistics import Counter, Histogram
from .values import Codec, codec_for

MAX_MEMBERS = 1000
MAX_BUCKETS = 256
MAX_DOC = 4000
_SCHEMA_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*(\.[A-Za-z_][A-Za-z0-9_]*)*")
_KEY_KINDS = ("str", "int", "bool", "bytes", "uuid", "enum", "datetime")
_STATISTICS = {"counter": (Counter, "number"), "histogram": (Histogram, "histogram")}


class Member(NamedTuple):
    """A field, gauge or argument, with what the host needs besides its description."""

    field: Field
    codec: Codec
    marker: Marker


class Signature(NamedTuple):
    """A method, with what the host needs besides its description."""

    method: Method
    arguments: dict[str, Member]
    result: Codec


class Definition:
    """Everything that is known about one declared class."""

    def __init__(self, name: str, kind: str, severity: str, doc: str, parts: dict[str, Any]):
        self.name = name
        self.parts: dict[str, Member | Signature] = parts
        self.members = {n: part for n, part in parts.items() if isinstance(part, Member)}
        self.methods = {n: part for n, part in parts.items() if isinstance(part, Signature)}
        self.keys = self._with_role("key")
        self.stored = self._with_role("key", "property")
        self.statistics = self._with_role("counter", "histogram")
        self.gauges = self._with_role("gauge")
        self.setters: dict[str, Callable[[Any, Any], None]] = {}
        fields = tuple(member.field for member in self.members.values())
        methods = tuple(signature.method for signature in self.methods.values())
        unversioned = Schema(name, "", kind, fields, methods, severity, doc)
        text = repr(unversioned).encode(errors="backslashreplace")
        self.schema = unversioned._replace(
            version=f"{zlib.crc32(text):08x}{zlib.crc32(text[::-1]):08x}"
        )

    def _with_role(self, *roles: str) -> dict[str, Member]:
        return {name: m for name, m in self.members.items() if m.field.role in roles}


def check_schema_name(cls: type, name: object) -> str:
    if not isinstance(name, str) or not _SCHEMA_NAME.fullmatch(name) or len(name) > 100:
        raise SchemaError(
            f"{cls.__name__}: the schema name {name!r} must be words of letters, digits and "
            'underscores joined by dots, at most 100 characters, such as "acme.queue"'
        )
    return name


def compile_class(
    cls: type, name: str, kind: str, severity: str, scope: Mapping[str, Any]
) -> Definition:
    """``scope`` holds the names that the class statement could see besides its module's."""
    if kind == "event" and severity not in SEVERITIES:
        raise SchemaError(
            f"{cls.__name__}: severity {severity!r} is not one of {', '.join(SEVERITIES)}"
        )
    scope = {**scope, **{k: v for k, v in vars(cls).items() if isinstance(v, type)}}
    scope[cls.__name__] = cls
    parts: dict[str, Member | Signature] = {}
    for base in reversed(cls.__mro__[1:]):
        inherited = vars(base).get("__staysail__")
        parts.update(inherited.parts if inherited else _functions(base, scope))
    own = {**_fields(cls, scope, parts), **_functions(cls, scope)}
    parts.update(own)
    for member, part in own.items():
        if kind == "event":
            with _blame(cls, member):
                if isinstance(part, Signature) or part.field.role != "property":
                    raise SchemaError("an event holds plain fields only; move this to a Managed")
                if part.field.writable:
                    raise SchemaError("an event cannot be written to; remove writable=True")
    if len(parts) > MAX_MEMBERS:
        raise SchemaError(f"{cls.__name__}: more than {MAX_MEMBERS} members; split the class")
    return Definition(name, kind, severity, _doc(cls.__doc__), parts)


@contextlib.contextmanager
def _blame(cls: type, member: str) -> Iterator[None]:
    try:
        yield
    except SchemaError as error:
        raise SchemaError(f"{cls.__name__}.{member}: {error}") from None


def _doc(text: object) -> str:
    return inspect.cleandoc(text)[:MAX_DOC] if isinstance(text, str) else ""


def _evaluate(annotation: Any, module: dict[str, Any], scope: Mapping[str, Any]) -> Any:
    if type(annotation) is type:
        return annotation
    holder = type("Holder", (), {"__annotations__": {"it": annotation}})
    try:
        return typing.get_type_hints(holder, module, dict(scope), include_extras=True)["it"]
    except NameError as error:
        raise SchemaError(
            f"{error}; define or import it before this class, or annotate with staysail.Ref"
        ) from None
    except (SyntaxError, TypeError, AttributeError) as error:
        raise SchemaError(f"the annotation is not a type: {error}") from None


def _member(name: str, codec: Codec, marker: Marker) -> Member:
    if not isinstance(marker.unit, str) or not isinstance(marker.doc, str):
        raise SchemaError("unit= and doc= take text")
    required = marker.role in ("key", "property", "argument") and (
        marker.default is MISSING and marker.default_factory is None
    )
    field = Field(
        name,
        codec.type,
        marker.role,
        marker.unit[:100],
        _doc(marker.doc),
        bool(marker.writable),
        bool(marker.secret),
        required,
    )
    return Member(field, codec, marker)


def _annotated_marker(annotation: Any) -> Marker | None:
    """Find a marker anywhere in an annotation, so that a misplaced secret=True is not missed."""
    if isinstance(annotation, Marker):
        return annotation
    return next(filter(None, map(_annotated_marker, typing.get_args(annotation))), None)


def _fields(cls: type, scope: Mapping[str, Any], inherited: Mapping[str, Any]) -> dict[str, Member]:
    annotations = inspect.get_annotations(cls)
    module = getattr(sys.modules.get(cls.__module__), "__dict__", {})
    for name, value in vars(cls).items():
        with _blame(cls, name):
            if isinstance(value, Marker) and name.startswith("_"):
                raise SchemaError("names that begin with an underscore stay private; rename it")
            hides = isinstance(inherited.get(name), Member) and not callable(value)
            if (hides or isinstance(value, Marker)) and name not in annotations:
                raise SchemaError(f"it needs a type annotation, as in `{name}: int = ...`")
    members = {}
    for name, written in annotations.items():
        if name.startswith("_"):
            continue
        with _blame(cls, name):
            if not name.isidentifier():  # an event's names travel as one text, with spaces
                raise SchemaError("a field's name must be an identifier")
            annotation = _evaluate(written, module, scope)
            if annotation is typing.ClassVar or typing.get_origin(annotation) is typing.ClassVar:
                continue
            value = vars(cls).get(name, MISSING)
            marker = value if isinstance(value, Marker) else Marker("property", value)
            if marker.role == "argument" or _annotated_marker(annotation):
                raise SchemaError(f"describe a field as in `{name}: str = staysail.prop(...)`")
            members[name] = _field(name, annotation, marker)
    return members


def _field(name: str, annotation: Any, marker: Marker) -> Member:
    for role, (holder, kind) in _STATISTICS.items():
        if (marker.role == role) != (annotation is holder):
            raise SchemaError(f"write `{name}: staysail.{holder.__name__} = staysail.{role}()`")
        if marker.role == role:
            if role == "histogram":
                marker = marker._replace(buckets=_buckets(marker.buckets))
            return _member(name, codec_for(Any)._replace(type=ValueType(kind)), marker)
    codec = codec_for(annotation)
    if marker.role == "key" and codec.type.kind not in _KEY_KINDS:
        raise SchemaError(f"a key cannot be {codec.type}; use {', '.join(_KEY_KINDS)}")
    if marker.default is not MISSING:
        if marker.default_factory is not None:
            raise SchemaError("give default= or default_factory=, not both")
        if isinstance(marker.default, list | dict):
            raise SchemaError("a mutable default would be shared; use prop(default_factory=...)")
        _check_default(codec, marker.default)
    return _member(name, codec, marker)


def _check_default(codec: Codec, default: object) -> None:
    try:
        codec.to_plain(default)
    except InvalidValueError as error:
        raise SchemaError(f"the default does not fit: {error}; change it or the type") from None


def _buckets(given: Any) -> tuple[float, ...]:
    try:
        bounds = tuple(float(bound) for bound in given if bound != math.inf)
    except (TypeError, ValueError):
        bounds = ()
    rising = all(a < b for a, b in itertools.pairwise((-math.inf, *bounds)))
    if not (rising and 0 < len(bounds) <= MAX_BUCKETS):
        raise SchemaError(f"buckets= takes 1 to {MAX_BUCKETS} numbers in rising order")
    return bounds


def _functions(cls: type, scope: Mapping[str, Any]) -> dict[str, Member | Signature]:
    parts: dict[str, Member | Signature] = {}
    for name, value in vars(cls).items():
        wrapped = None
        if isinstance(value, property | staticmethod | classmethod):
            wrapped = value.fget if isinstance(value, property) else value.__func__
        elif isinstance(value, functools.cached_property):
            wrapped = value.func
        marker = getattr(wrapped or value, MARK, None)
        if not isinstance(marker, Marker):
            continue
        with _blame(cls, name):
            if wrapped is not None:
                raise SchemaError(f"remove @{type(value).__name__} from a {marker.role}")
            if name.startswith("_"):
                raise SchemaError("names that begin with an underscore stay private; rename it")
            signature = _signature(name, value, scope)
            if marker.role == "method":
                parts[name] = signature
            elif signature.arguments or signature.result.type.kind == "none":
                raise SchemaError("a gauge takes only self and returns a value; or use @method")
            else:
                doc = signature.method.doc
                parts[name] = _member(name, signature.result, marker._replace(doc=doc))
    return parts


def _signature(name: str, function: Callable[..., Any], scope: Mapping[str, Any]) -> Signature:
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise SchemaError("it cannot be a generator; return a list")
    signature = inspect.signature(function)
    module = getattr(inspect.unwrap(function), "__globals__", {})
    parameters = list(signature.parameters.values())
    if not parameters:
        raise SchemaError("it must take self")
    arguments = {}
    for parameter in parameters[1:]:
        try:
            arguments[parameter.name] = _argument(parameter, module, scope)
        except SchemaError as error:
            raise SchemaError(f"argument {parameter.name!r}: {error}") from None
    if signature.return_annotation is inspect.Signature.empty:
        raise SchemaError("annotate what it returns, as in `-> int` or `-> None`")
    returned = _evaluate(signature.return_annotation, module, scope)
    if _annotated_marker(returned):
        raise SchemaError("arg() describes arguments, not results; remove it")
    result = codec_for(returned)
    fields = tuple(argument.field for argument in arguments.values())
    return Signature(Method(name, fields, result.type, _doc(function.__doc__)), arguments, result)


def _argument(
    parameter: inspect.Parameter, module: dict[str, Any], scope: Mapping[str, Any]
) -> Member:
    if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
        raise SchemaError("arguments are passed by name; remove the `*`, `**` or `/`")
    if parameter.annotation is parameter.empty:
        raise SchemaError(f"it needs a type annotation, as in `{parameter.name}: str`")
    annotation = _evaluate(parameter.annotation, module, scope)
    marker = _annotated_marker(annotation) or Marker("argument")
    if isinstance(parameter.default, Marker) or marker.role != "argument":
        raise SchemaError(f"describe it as `{parameter.name}: Annotated[str, staysail.arg(...)]`")
    codec = codec_for(annotation)
    if parameter.default is not parameter.empty:
        _check_default(codec, parameter.default)
        marker = marker._replace(default=parameter.default)
    return _member(parameter.name, codec, marker)
