"""Values, units and times as a page shows them. All of it is plain text, which templates escape."""

import json
import math
import re
import time
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from typing import Any

from .._schema.model import Ref, ValueType
from .._schema.text import to_json

_BYTES = {"bytes": 0, "B": 0, "KiB": 1, "MiB": 2, "GiB": 3}
_SIZES = ("B", "KiB", "MiB", "GiB", "TiB", "PiB")
# Controls that reorder or hide text could make one name read as another.
_UNSEEN = re.compile(
    "[\0-\x08\x0b-\x1f\x7f-\x9f\u061c\u200b\u200e\u200f\u202a-\u202e\u2066-\u2069\ud800-\udfff]"
)
_LAST_SECOND = 253_402_300_799  # of the year 9999


def visible(text: str) -> str:
    return _UNSEEN.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def clip(text: str, limit: int = 200) -> str:
    return text if len(text) <= limit else text[: limit - 1] + "…"


def is_number(value: Any) -> bool:
    return type(value) in (int, float)


def present(kind: ValueType) -> ValueType:
    """The type of an optional value that is there."""
    return kind.item if kind.kind == "optional" and kind.item else kind


def numeric_type(kind: ValueType) -> bool:
    return present(kind).kind in ("int", "float", "number")


def number(value: float) -> str:
    if isinstance(value, int):
        return f"{value:,}" if abs(value) >= 10_000 else str(value)
    return number(round(value)) if 1000 <= abs(value) < 1e15 else f"{value:.4g}"


def compact(value: float) -> str:
    """At most about six characters, for an axis."""
    for size, suffix in (1e12, "T"), (1e9, "G"), (1e6, "M"), (1e3, "k"):
        if size <= abs(value) < size * 1000:
            return f"{value / size:.4g}{suffix}"
    return f"{value:.3g}"


def span(seconds: float) -> str:
    """The two largest parts of a length of time."""
    left, parts = max(0, int(seconds)), list[str]()
    for size, unit in (86400, "d"), (3600, "h"), (60, "m"), (1, "s"):
        count, left = divmod(left, size)
        if count or parts:
            parts.append(f"{count}{unit}" if count else "")
    return " ".join(parts[:2]).strip() or "0s"


def scale(value: float, unit: str) -> tuple[float, str]:
    """What to divide a finite value by so that it reads well, and the unit of the result."""
    base, per, rest = unit.partition("/")
    if base not in _BYTES:
        return 1, unit
    power = min(5, max(0, (int(abs(value)).bit_length() - 1) // 10 + _BYTES[base]))
    return 1024 ** (power - _BYTES[base]), _SIZES[power] + per + rest


def quantity(value: float, unit: str = "") -> str:
    if math.isfinite(value):
        if unit in ("s", "seconds") and value >= 120:
            return span(value)
        size, unit = scale(value, unit)
        value = value if size == 1 else value / size
    return f"{number(value)} {unit}".rstrip()


def show(value: Any, unit: str = "", kind: str = "") -> str:
    """For reading, so numbers are rounded. ``spell`` is exact."""
    match value:
        case None:
            return "—"
        case {"count": int(count), "sum": float(total) | int(total)} if kind == "histogram":
            mean = f", mean {quantity(total / count, unit)}" if count > 0 else ""
            return f"{number(count)} observed{mean}"
        case datetime():
            return stamp(value)
        case timedelta():
            return quantity(value.total_seconds(), "s")
        case Ref():
            return f"{value.schema} {key_text(value.key)}".rstrip()
    return quantity(value, unit) if is_number(value) else spell(value)


def spell(value: Any, indent: int | None = None) -> str:
    """As ``parse_value`` reads it back."""
    plain = to_json(dict(value) if isinstance(value, Mapping) else value)
    return plain if isinstance(plain, str) else json.dumps(plain, ensure_ascii=False, indent=indent)


def key_text(key: Mapping[str, Any]) -> str:
    return " / ".join(spell(part) or '""' for part in key.values())


def seconds_of(moment: datetime | float) -> float:
    return moment.timestamp() if isinstance(moment, datetime) else moment


def stamp(moment: datetime | float, form: str = "%Y-%m-%d %H:%M:%S UTC") -> str:
    seconds = min(max(seconds_of(moment), 0), _LAST_SECOND)
    return datetime.fromtimestamp(seconds, UTC).strftime(form)


def ago(moment: datetime | float | None) -> str:
    if moment is None:
        return "never"
    age = time.time() - seconds_of(moment)
    return f"in {span(-age)}" if age < -2 else f"{span(age)} ago"
