"""Form controls made from a schema's fields, and what was typed into them read back."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from .._errors import InvalidValueError
from .._schema.model import Field
from .._schema.text import parse_value
from .display import present

#: Keeps a schema's names apart from the form's own.
_PREFIX = "value:"
_EMPTY = "empty:"
_HINTS = {
    "str": "text",
    "int": "a whole number",
    "float": "a number",
    "bytes": "base64",
    "datetime": "such as 2026-01-31T12:00:00Z",
    "timedelta": "such as 90, 1.5s or 2h30m",
    "uuid": "a UUID",
    "list": "a JSON list",
    "map": "a JSON object",
    "any": "JSON or text",
    "ref": '{"schema": …, "key": {…}}',
}


class Control(NamedTuple):
    field: Field
    name: str
    hint: str
    choices: tuple[str, ...]
    multiline: bool
    #: The name of the box that tells empty text from none, if this field needs one.
    empty: str
    typed: str
    ticked: bool
    error: str


def _needed(field: Field) -> bool:
    return field.required and field.role == "argument"


def controls(
    fields: Iterable[Field],
    typed: Mapping[str, str] | None = None,
    errors: Mapping[str, str] | None = None,
) -> list[Control]:
    """``typed`` is a form that was turned back. Its secrets are not shown again."""
    made, typed, errors = [], typed or {}, errors or {}
    for field in fields:
        kind, name = present(field.type), _PREFIX + field.name
        nullable = ("null",) if kind is not field.type else ()
        choices = ("true", "false") if kind.kind == "bool" else kind.members
        hints = [_HINTS.get(kind.kind, ""), field.unit and f"in {field.unit}"]
        hints += ["or null" if nullable and not choices else ""]
        hints += ["optional" if field.role == "argument" and not field.required else ""]
        made.append(
            Control(
                field,
                name,
                ", ".join(filter(None, hints)),
                choices and (*choices, *nullable),
                kind.kind in ("list", "map", "any"),
                _EMPTY + field.name if kind.kind == "str" and not _needed(field) else "",
                "" if field.secret else typed.get(name, ""),
                _EMPTY + field.name in typed,
                errors.get(field.name, ""),
            )
        )
    return made


def read(
    fields: Iterable[Field], typed: Mapping[str, str]
) -> tuple[dict[str, Any], dict[str, str]]:
    """The values and the errors, by name. A blank leaves a default or a property as it is."""
    values, errors = {}, {}
    for field in fields:
        text, kind = typed.get(_PREFIX + field.name, ""), present(field.type).kind
        if _EMPTY + field.name in typed and text:
            errors[field.name] = "give a value or tick the box, not both"
        elif text or (kind == "str" and (_needed(field) or _EMPTY + field.name in typed)):
            try:
                # Browsers send each line break as CR LF.
                text = text.replace("\r\n", "\n") if kind == "str" else text.strip()
                values[field.name] = parse_value(field.type, text)
            except InvalidValueError as error:
                errors[field.name] = str(error)
        elif _needed(field):
            errors[field.name] = "this is required"
    return values, errors
