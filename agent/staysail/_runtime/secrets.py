"""Keeps secret values out of text that the host's code wrote, such as an exception's."""

from collections.abc import Iterator
from typing import Any

from .registry import Entry

HIDDEN = "<secret>"


def secrets_of(entry: Entry) -> list[Any]:
    held = vars(entry.target)
    return [held.get(n) for n, member in entry.definition.stored.items() if member.field.secret]


def scrub(text: str, secrets: list[Any]) -> str:
    for form in sorted(set(_forms(secrets)) - {""}, key=len, reverse=True):
        text = text.replace(form, HIDDEN)
    return text


def _forms(value: Any) -> Iterator[str]:
    if type(value) in (list, tuple, dict):
        for member in list(value.values() if type(value) is dict else value):
            yield from _forms(member)
    elif type(value) is bytes:
        yield from (repr(value)[2:-1], value.decode(errors="ignore"), value.hex())
    elif isinstance(value, str):
        yield from (str.__str__(value), str.__repr__(value)[1:-1], ascii(str.__str__(value))[1:-1])
    elif type(value).__module__ in ("builtins", "uuid", "datetime") and value not in (
        None,
        True,
        False,
    ):
        yield str(value)
