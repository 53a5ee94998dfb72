"""Values, times and names as people read them."""

import difflib
import json
import re
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime, timedelta
from typing import Any

from .._schema.model import Ref
from .._schema.text import to_json

HIDDEN = "(hidden)"
_BARE = re.compile(r'[^\s"\\]+')
_encode = json.JSONEncoder(ensure_ascii=False).encode


def value(given: Any) -> str:
    """A plain value, spelt as ``call`` and ``set`` would read it where that is short."""
    match given:
        case str():
            return given
        case timedelta():
            return f"{given.total_seconds():.6f}".rstrip("0").rstrip(".") + "s"
        case Ref():
            return str(given)
    converted = to_json(given)
    return converted if isinstance(converted, str) else _encode(converted)


def word(given: Any) -> str:
    """The same, with text quoted where it could be taken for several words."""
    quote = isinstance(given, str) and not _BARE.fullmatch(given)
    return _encode(given) if quote else value(given)


def assignments(values: Mapping[str, Any]) -> str:
    return " ".join(f"{name}={word(each)}" for name, each in values.items())


def duration(seconds: float) -> str:
    whole = max(0, int(seconds))
    for size, unit, part, lesser in (86400, "d", 3600, "h"), (3600, "h", 60, "m"):
        if whole >= size:
            return f"{whole // size}{unit}{whole % size // part}{lesser}"
    return f"{whole // 60}m{whole % 60}s" if whole >= 60 else f"{whole}s"


def ago(moment: datetime | None) -> str:
    return f"{duration((datetime.now(UTC) - moment).total_seconds())} ago" if moment else "never"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def nearest(wanted: str, known: Iterable[str]) -> str:
    """The known name that was probably meant, or nothing."""
    folded = {name.lower(): name for name in known}
    near = difflib.get_close_matches(wanted.lower(), folded, 1)
    return folded[near[0]] if near else ""


def choices(wanted: str, known: Iterable[str]) -> str:
    """What to add to "there is no such thing"."""
    known = list(known)
    if near := nearest(wanted, known):
        return f"did you mean {near}?"
    return f"it has {', '.join(known) or 'none'}"
