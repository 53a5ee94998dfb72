"""Checked settings for plugins, with errors that name the key, the cause and a near match.

This module imports msgspec, which the agent itself does not.
"""

import difflib as _difflib
import re as _re
import typing as _typing

import msgspec as _msgspec
import msgspec.inspect as _inspect

from . import _errors
from ._schema import text as _text

__all__ = ["Bytes", "Seconds", "Section", "read"]

_T = _typing.TypeVar("_T")
_WORDS = {
    "str": "text",
    "int": "a whole number",
    "float": "a number",
    "bool": "true or false",
    "array": "a list",
    "object": "a table",
}


class Section(_msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A table of settings. A ValueError from ``__post_init__`` is reported at that table."""


class Seconds(float):
    """A duration above zero, written ``30``, ``"30s"`` or ``"1h30m"``."""


class Bytes(int):
    """A size above zero, written ``4096``, ``"64kB"`` or ``"8MiB"``."""


def _convert(wanted: type, value: object) -> object:
    if wanted not in (Seconds, Bytes):
        raise NotImplementedError
    parse, example = (
        (_text.parse_seconds, "30s") if wanted is Seconds else (_text.parse_size, "8MB")
    )
    try:
        number = parse(value) if isinstance(value, str) else value
    except ValueError:
        number = None
    if isinstance(number, bool) or not isinstance(number, int | float) or not 0 < number < 2**62:
        raise ValueError(f'expected a number above 0 or text such as "{example}", got {value!r}')
    if wanted is Bytes and number != int(number):
        raise ValueError(f'expected whole bytes or text such as "1.5MB", got {value!r}')
    return wanted(number)


def _join(path: str, name: object) -> str:
    return f"{path}.{name}" if path else str(name)


def _check(wanted: _inspect.Type, value: object, path: str) -> None:
    """What msgspec would also refuse, but without saying what would have been right."""
    if isinstance(wanted, _inspect.UnionType):
        for member in wanted.types:
            _check(member, value, path)
    elif isinstance(wanted, _inspect.CollectionType) and isinstance(value, list | tuple):
        for index, item in enumerate(value):
            _check(wanted.item_type, item, f"{path}[{index}]")
    elif isinstance(wanted, _inspect.DictType) and isinstance(value, dict):
        for name, item in value.items():
            _check(wanted.value_type, item, _join(path, name))
    elif isinstance(wanted, _inspect.StructType) and isinstance(value, dict):
        known = {field.encode_name: field.type for field in wanted.fields}
        for name, item in value.items():
            if name not in known:
                hint = _hint(name, known)
                raise _errors.ConfigError(f"{_join(path, name)}: there is no such key; {hint}")
            _check(known[name], item, _join(path, name))
    elif isinstance(wanted, _inspect.LiteralType) and isinstance(value, str):
        if value not in wanted.values:
            hint = _hint(value, [str(each) for each in wanted.values])
            raise _errors.ConfigError(f"{path}: {value!r} is not a choice; {hint}")


def _hint(word: object, known: _typing.Collection[str]) -> str:
    near = _difflib.get_close_matches(str(word).lower(), known, 1)
    return f"try {near[0]!r}" if near else f"there are: {', '.join(known) or 'none'}"


def read(cls: type[_T], settings: _typing.Mapping[str, object]) -> _T:
    """Make a ``Section`` from a plugin's settings. Raises ConfigError that begins with the key."""
    _check(_inspect.type_info(cls), given := dict(settings), "")
    try:
        return _msgspec.convert(given, cls, dec_hook=_convert)
    except _msgspec.ValidationError as error:
        cause, _, place = str(error).partition(" - at `$")
        path = place.rstrip("`").lstrip(".")
        if missing := _re.fullmatch(r"Object missing required field `(.*)`", cause):
            path, cause = _join(path, missing[1]), "this key is needed"
        elif cause.startswith("Expected `"):
            cause = "e" + _re.sub(r"`(.*?)`", lambda match: _in_words(match[1]), cause[1:])
        raise _errors.ConfigError(f"{path}: {cause}" if path else cause) from None


def _in_words(types: str) -> str:
    return " or ".join(_WORDS.get(name, name) for name in types.split(" | ") if name != "null")
