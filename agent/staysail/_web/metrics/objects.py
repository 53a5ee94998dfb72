"""Objects' numbers as metric families. It reads only snapshots, so it can run on a thread."""

import collections
import hashlib
import itertools
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime, timedelta
from typing import Any, NamedTuple

from prometheus_client import Metric
from prometheus_client.samples import Sample
from prometheus_client.utils import floatToGoString

from ..._schema.text import to_json
from ...console import Field, Schema
from ..history.codec import unpack_trusted
from ..history.samples import spread_of
from .names import Naming, claimed, labels_of, name_of

MAX_LABEL = 200
MAX_KEY_PARTS = 16
OWN_PREFIX = "staysail_web_"
_TIMES = {timedelta: "timedelta", datetime: "datetime"}
_NUMBERS = {int, float, bool, *_TIMES}


class Source(NamedTuple):
    """One agent's fresh objects of one class, and the class's versions."""

    agent: str
    schema: str
    versions: Mapping[str, Schema]
    rows: Sequence[bytes]


def label_value(value: Any) -> str:
    """Long text is cut, and ends in a digest so that it stays distinct."""
    text = value if type(value) is str else to_json(value)
    text = text if type(text) is str else json.dumps(text)
    if len(text) <= MAX_LABEL:
        return text
    return f"{text[: MAX_LABEL - 17]}~{hashlib.sha256(text.encode()).hexdigest()[:16]}"


class Exporter:
    """``left_out`` counts objects, by schema and reason."""

    def __init__(self, limit: int, schemas: Iterable[Schema]) -> None:
        self.series = 0
        self.left_out: collections.Counter[tuple[str, str]] = collections.Counter()
        self.families: dict[str, Metric] = {}
        self._limit = limit
        self._owners: dict[str, object] = {}
        self._namings: dict[tuple[str, Field, str], Naming] = {}
        self._labels: dict[tuple[str, ...], list[str]] = {}
        # Claimed in a fixed order, so that who keeps a contested name does not depend on who is up.
        for schema in sorted(schemas, key=lambda schema: schema[:2]):
            for field in schema.fields:
                kind = (field.type.item or field.type).kind
                if field.role != "key" and kind not in ("str", "enum", "bytes", "uuid", "ref"):
                    self._naming(schema.name, field, kind if kind in _TIMES.values() else "")

    def _naming(self, schema: str, field: Field, value_type: str) -> Naming:
        if naming := self._namings.get((schema, field, value_type)):
            return naming
        naming = name_of(schema, field, value_type)
        if (naming.name + "_").startswith(OWN_PREFIX):
            naming = naming._replace(name=f"x_{naming.name}")
        owner = schema, field.name, naming.kind
        if any(self._owners.get(name, owner) != owner for name in claimed(naming)):
            digest = hashlib.sha256(repr(owner).encode()).hexdigest()[:8]
            naming = naming._replace(name=f"{naming.name}_{digest}")
        self._owners.update(dict.fromkeys(claimed(naming), owner))
        self._namings[schema, field, value_type] = naming
        return naming

    def add_all(self, sources: Iterable[Source]) -> None:
        """Small classes go first, so that one huge class cannot crowd out the rest."""
        sources = list(sources)
        sizes: collections.Counter[str] = collections.Counter()
        for source in sources:
            sizes[source.schema] += len(source.rows)
        sources.sort(key=lambda s: (len(s.rows), sizes[s.schema], s.schema, s.agent))
        for source in sources:
            self._add(source)

    def _add(self, source: Source) -> None:
        taken: set[frozenset[tuple[str, str]]] = set()
        for done, data in enumerate(source.rows):
            version, key, values, _ = unpack_trusted(data)
            schema = source.versions.get(version)
            if schema is None or len(key) > MAX_KEY_PARTS:
                self.left_out[source.schema, "malformed"] += 1
                continue
            if (names := self._labels.get(parts := tuple(key))) is None:
                names = self._labels[parts] = labels_of(parts)
            labels = dict(zip(names, map(label_value, key.values()), strict=True))
            # To Prometheus, an empty label is no label.
            identity = frozenset(pair for pair in labels.items() if pair[1])
            if identity in taken:
                self.left_out[source.schema, "duplicate"] += 1
                continue
            taken.add(identity)
            lines = list(self._lines(schema, values, labels | {"agent": source.agent}))
            if self.series + len(lines) > self._limit:
                self.left_out[source.schema, "limit"] += len(source.rows) - done
                return
            self.series += len(lines)
            for naming, field, sample in lines:
                if naming.name not in self.families:
                    about = " ".join(f"{source.schema}.{field.name}. {field.doc}".split())[:300]
                    self.families[naming.name] = Metric(naming.name, about, naming.kind)
                self.families[naming.name].samples.append(sample)

    def _lines(
        self, schema: Schema, values: dict[str, Any], labels: dict[str, str]
    ) -> Iterator[tuple[Naming, Field, Sample]]:
        for field in schema.fields:
            value = values.pop(field.name, None)  # so a field that is listed twice counts once
            kind = type(value)
            if field.role == "key" or field.secret:
                continue
            if field.role == "histogram":
                if spread := spread_of(value):
                    name, _, scale = naming = self._naming(schema.name, field, "")
                    bounds = [floatToGoString(bound * scale) for bound in spread.bounds]  # type: ignore[no-untyped-call]
                    counts = list(itertools.accumulate(spread.counts))
                    for bound, count in dict(zip([*bounds, "+Inf"], counts, strict=True)).items():
                        yield naming, field, Sample(f"{name}_bucket", labels | {"le": bound}, count)
                    yield naming, field, Sample(f"{name}_count", labels, counts[-1])
                    yield naming, field, Sample(f"{name}_sum", labels, spread.total * scale)
            elif kind in _NUMBERS:
                naming = self._naming(schema.name, field, _TIMES.get(kind, ""))
                if kind in _TIMES:
                    value = value.total_seconds() if kind is timedelta else value.timestamp()
                name = f"{naming.name}_total" if naming.kind == "counter" else naming.name
                yield naming, field, Sample(name, labels, value * naming.scale)
