"""Checks names, and gives typed text its types, by one version of a schema.

Everything here raises InvalidValueError, whose text never holds a value.
"""

from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any

from .._errors import InvalidValueError
from .._schema.text import parse_value
from ..console import Field, Schema
from ..console._fleet import is_glob
from . import wording


def check_class_name(name: str) -> None:
    if is_glob(name):
        raise InvalidValueError(f"name one class, not a pattern: {name}; see `staysail schema`")


def check_is_class(schema: Schema) -> None:
    if schema.kind != "object":
        raise InvalidValueError(
            f"{schema.name} is an event; follow it with `staysail events --schema {schema.name}`"
        )


def parse_all(fields: Iterable[Field], texts: Mapping[str, str]) -> dict[str, Any]:
    """The names have been checked."""
    types, values = {field.name: field.type for field in fields}, {}
    for name, text in texts.items():
        try:
            values[name] = parse_value(types[name], text)
        except InvalidValueError as error:
            raise InvalidValueError(f"{name}: {error}") from None
    return values


def _unknown(
    owner: str,
    what: str,
    fields: Collection[Field],
    names: Iterable[str],
    hint: Callable[[str], str],
) -> list[str]:
    known, problems = [field.name for field in fields], []
    for number, name in enumerate(names, 1):
        if name in known:
            continue
        advice = hint(name) or wording.choices(name, known)
        # A secret that was pasted with no name, and has an = in it, looks like a name.
        if any(f.secret for f in fields) and not (hint(name) or wording.nearest(name, known)):
            name = f"like the one given as number {number}"
        problems.append(f"{owner} has no {what} {name}; {advice}")
    return problems


def _refuse(problems: list[str]) -> None:
    if problems:
        *rest, last = problems
        raise InvalidValueError(" ".join([*(p if p[-1] == "?" else f"{p}." for p in rest), last]))


def parse_key(schema: Schema, texts: Mapping[str, str]) -> dict[str, Any]:
    check_is_class(schema)
    fields = [field for field in schema.fields if field.role == "key"]
    _refuse(_unknown(schema.name, "key", fields, texts, lambda _: ""))
    return parse_all(fields, texts)


def inputs_of(schema: Schema, method: str | None, names: Collection[str]) -> Collection[Field]:
    """A method's arguments, or with None the writable properties, once ``names`` fit them."""
    check_is_class(schema)
    roles = {field.name: field.role for field in schema.fields}

    def hint(name: str) -> str:
        if roles.get(name) == "key":
            return f"pick the object with --key {name}=..."
        return "it is read-only" if name in roles and method is None else ""

    if method is None:
        writable = [field for field in schema.fields if field.writable]
        _refuse(_unknown(schema.name, "writable property", writable, names, hint))
        return writable
    methods = {each.name: each.arguments for each in schema.methods}
    if method not in methods:
        _refuse([f"{schema.name} has no method {method}; {wording.choices(method, methods)}"])
    fields = methods[method]
    meant = {wording.nearest(name, (f.name for f in fields)) for name in names}.union(names)
    missing = [
        f"{method} needs {f.name} ({f.type}); "
        + (f"use --ask {f.name} or --from-file {f.name}=PATH" if f.secret else f"add {f.name}=...")
        for f in fields
        if f.required and f.name not in meant
    ]
    _refuse(_unknown(method, "argument", fields, names, hint) + missing)
    return fields
