"""Objects of one class, in whatever versions the fleet has: choosing them and showing them."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from .._errors import InvalidValueError, RefusedError, RequestError
from .._protocol import predicate
from ..console import Field, Record, SchemaInfo
from . import wording
from .parsing import parse_key
from .tables import Cell, Column

_NUMBERS = ("int", "float", "number")


class Versions:
    """The live versions of a class, and what a key means in each."""

    def __init__(self, key: Mapping[str, str], where: str | None) -> None:
        self._texts = key
        self._tree = None if where is None else predicate.parse(where)
        self._fields: dict[str, dict[str, Field]] = {}
        self._keys: dict[str, dict[str, Any]] = {}
        #: The agents whose version does not fit the key or the predicate.
        self.misfits: dict[str, RequestError] = {}

    def __contains__(self, version: str) -> bool:
        return version in self._fields

    def learn(self, items: Iterable[SchemaInfo]) -> None:
        """Raises InvalidValueError if the key or the predicate fits no version."""
        for schema, agents in items:
            self._fields[schema.version] = {field.name: field for field in schema.fields}
            try:
                key = parse_key(schema, self._texts)
                if self._tree:
                    predicate.bind(self._tree, schema.fields)
                self._keys[schema.version] = key
            except InvalidValueError as error:
                self.misfits |= dict.fromkeys(agents, RefusedError("bad-argument", str(error)))
        if self.misfits and not self._keys:
            raise InvalidValueError(next(iter(self.misfits.values())).message)

    @property
    def common_key(self) -> dict[str, Any] | None:
        """The key for the agents to look up. Where versions read it differently, we filter."""
        keys = list(self._keys.values())
        return keys[0] if keys and all(key == keys[0] for key in keys) else None

    def takes(self, record: Record) -> bool:
        key = self._keys.get(record.version)
        return not self._texts or (key is not None and key.items() <= record.key.items())

    def _field(self, record: Record, name: str) -> Field | None:
        return self._fields.get(record.version, {}).get(name)

    def names(self, records: Iterable[Record]) -> list[str]:
        names: dict[str, None] = {}
        for record in {record.version: record for record in records}.values():
            known = self._fields.get(record.version, ())
            names |= dict.fromkeys([*record.key, *known, *record.values, *record.errors])
        return list(names)

    def columns(self, names: Sequence[str]) -> list[Column]:
        """The agent's, then one for each name."""
        columns = [Column("agent", identifies=True)]
        for name in names:
            fields = [version[name] for version in self._fields.values() if name in version]
            numeric = bool(fields) and all(field.type.kind in _NUMBERS for field in fields)
            is_key = any(field.role == "key" for field in fields)
            columns.append(Column(name, self._unit(name) or "", numeric, is_key))
        return columns

    def _unit(self, name: str) -> str | None:
        """None if the versions disagree."""
        units = {version[name].unit for version in self._fields.values() if name in version}
        return None if len(units) > 1 else "".join(units)

    def cell(self, record: Record, name: str) -> Cell:
        field = self._field(record, name)
        if field and field.secret:
            return Cell(wording.HIDDEN, "dim")
        if name in record.errors:
            return Cell(f"(error: {record.errors[name]})", "red")
        if name not in record.values:
            return Cell("-", "dim")
        value = record.values[name]
        text = _histogram(value) if field and field.type.kind == "histogram" else None
        text = text or wording.value(value) or '""'
        return Cell(f"{text} {field.unit}" if field and self._unit(name) is None else text)

    def phrase(self, record: Record) -> str:
        """The object on one line."""
        words = []
        for name in self.names([record]):
            value = record.values.get(name)
            text = wording.word(value) if isinstance(value, str) else self.cell(record, name).text
            words.append(f"{name}={text}")
        return " ".join(words)


def _histogram(value: Any) -> str | None:
    match value:
        case {"count": int(count), "sum": int() | float() as total}:
            return f"n={count} mean={total / count:.3g}" if count else "n=0"
    return None


def json_record(record: Record) -> dict[str, Any]:
    names = "agent", "schema", "version", "key", "values", "errors"
    return {name: getattr(record, name) for name in names}
