"""Prometheus names for schemas' fields, in base units."""

import re
from typing import NamedTuple

from ...console import Field

_SCALES = {
    "seconds": {"s": 1, "sec": 1, "second": 1, "ms": 1e-3, "us": 1e-6, "µs": 1e-6, "ns": 1e-9}
    | {"milliseconds": 1e-3, "microseconds": 1e-6, "nanoseconds": 1e-9}
    | {"min": 60, "minutes": 60, "h": 3600, "hours": 3600, "d": 86400, "days": 86400},
    "bytes": {"B": 1, "byte": 1, "kB": 1e3, "KB": 1e3, "MB": 1e6, "GB": 1e9, "TB": 1e12}
    | {"KiB": 2**10, "MiB": 2**20, "GiB": 2**30, "TiB": 2**40},
    "ratio": {"%": 0.01, "percent": 0.01},
}
_UNITS = {unit: (base, scale) for base, units in _SCALES.items() for unit, scale in units.items()}
#: Prometheus gives these endings a meaning.
_ENDINGS = ("total", "count", "sum", "bucket", "created")
_RESERVED_LABELS = {"agent", "le", "quantile", "job", "instance"}


class Naming(NamedTuple):
    name: str  # a counter's is without its ``_total``
    kind: str
    scale: float


def words(text: str) -> str:
    text = re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", text[:200])
    return re.sub(r"[^a-z0-9]+", "_", text.lower()).strip("_")


def name_of(schema: str, field: Field, value_type: str) -> Naming:
    """``value_type`` is ``timedelta``, ``datetime`` or empty, going by the value itself."""
    kind = field.role if field.role in ("counter", "histogram") else "gauge"
    unit, per, period = field.unit.partition("/")
    base, scale = _UNITS.get(unit, (words(unit), 1))
    if per:
        base += "_per_" + ("second" if period == "s" else words(period))
    if value_type:
        base, scale = "seconds" if value_type == "timedelta" else "timestamp_seconds", 1
    name = f"{words(schema)}_{words(field.name) or 'value'}"
    if kind == "counter":
        name = name.removesuffix("_total")
    if (base := base.strip("_")) and not name.endswith(f"_{base}"):
        name = f"{name.removesuffix(f'_{words(unit)}')}_{base}"
    if name.rpartition("_")[2] in _ENDINGS and kind != "counter":
        name += "_value"
    return Naming(name if name[0].isalpha() else f"x{name}", kind, scale)


def labels_of(keys: tuple[str, ...]) -> list[str]:
    """A distinct, valid label for each part of a key."""
    labels: list[str] = []
    for key in keys:
        label = words(key)
        if not label[:1].isalpha() or label in _RESERVED_LABELS:
            label = f"key_{label}"
        while label in labels:
            label += "_"
        labels.append(label)
    return labels


def claimed(naming: Naming) -> list[str]:
    """Every name that a family's lines use."""
    endings = {"counter": ["_total"], "histogram": ["_bucket", "_count", "_sum"]}
    return [naming.name + ending for ending in ["", *endings.get(naming.kind, [])]]
