"""Schemas in QMFv2's map form, to and from the schema records of Staysail's protocol.

A method's record may also have ``outputs``, a list of fields, which its result is then a map of.
"""

from collections.abc import Mapping
from typing import Any

from .names import OURS, schema_name
from .values import ANY, present

Record = dict[str, Any]

#: Their number for each of our severities, and their words for theirs.
SEVERITIES = {"debug": 7, "info": 6, "notice": 5, "warning": 4, "error": 3, "critical": 2}
SEVERITY_WORDS = ("emerg", "alert", "crit", "error", "warn", "note", "info", "debug")
STATISTICS = ("counter", "gauge", "histogram")
#: The output that holds the result of a method with no ``outputs``.
RESULT = "result"

_TYPES = {
    "bool": ("TYPE_BOOL", ""),
    "int": ("TYPE_INT", ""),
    "float": ("TYPE_FLOAT", ""),
    "str": ("TYPE_STRING", ""),
    "uuid": ("TYPE_UUID", ""),
    "list": ("TYPE_LIST", ""),
    "map": ("TYPE_MAP", ""),
    "any": ("TYPE_VOID", ""),
    "datetime": ("TYPE_INT", "timestamp"),
    "timedelta": ("TYPE_INT", "duration"),
    "ref": ("TYPE_MAP", "reference"),
}
_KINDS = {theirs: ours for ours, theirs in _TYPES.items()}
_NEAREST = {"number": "float", "bytes": "str", "enum": "str", "histogram": "map", "none": "any"}


def nearest_kind(field: Record) -> str:
    kind = present(field["type"])["kind"]
    return str(_NEAREST.get(kind, kind))


def field_of(name: Any, kind: str, role: str, **more: Any) -> Record:
    if type(name) is not str:
        raise ValueError("a name is not text")
    shape = {"kind": kind, "item": dict(ANY)} if kind in ("list", "map") else {"kind": kind}
    return {"name": name, "type": shape, "role": role, **more}


def words(entry: Mapping[str, Any], name: str) -> str:
    return value if type(value := entry.get(name)) is str else ""


def method_of(name: Any, doc: str, arguments: list[tuple[str, Record]]) -> Record:
    """``arguments`` have their directions: I, O or IO."""
    outputs = [field for direction, field in arguments if "O" in direction]
    inputs = [field for direction, field in arguments if "I" in direction]
    result = field_of(name, "map" if outputs else "none", "")["type"]
    return {"name": name, "doc": doc, "arguments": inputs, "outputs": outputs, "result": result}


def directed(method: Record) -> list[tuple[str, Record]]:
    outputs = method.get("outputs")
    if outputs is None:
        result = {"name": RESULT, "type": method["result"], "role": "argument"}
        outputs = [] if method["result"]["kind"] == "none" else [result]
    remaining = {field["name"]: field for field in outputs}
    inputs = [("IO" if remaining.pop(f["name"], None) else "I", f) for f in method["arguments"]]
    return inputs + [("O", field) for field in remaining.values()]


def _entry(field: Record, direction: str = "I") -> Record:
    kind, subtype = _TYPES.get(nearest_kind(field), _TYPES["any"])
    is_key = field["role"] == "key"
    optional = {"_subtype": subtype, "_unit": field.get("unit"), "_desc": field.get("doc")}
    entry = {"_name": field["name"], "_type": kind, "_access": "RC" if is_key else "RO"}
    return (
        entry | {"_dir": direction} | {n: v for n, v in {**optional, "_index": is_key}.items() if v}
    )


def to_map(schema: Record, schema_id: Record) -> Record:
    methods = [
        {
            "_name": method["name"],
            "_desc": method.get("doc", ""),
            "_arguments": [_entry(field, direction) for direction, field in directed(method)],
        }
        for method in schema.get("methods", ())
    ]
    properties = [_entry(field) for field in schema["fields"] if not field.get("secret")]
    found: Record = {"_schema_id": schema_id, "_properties": properties, "_methods": methods}
    if schema["kind"] == "event":
        found["_default_severity"] = SEVERITIES.get(schema.get("severity", ""), 6)
    return found | {"_desc": schema.get("doc", ""), OURS: schema}


def our_severity(number: Any) -> int:
    """Emergency and alert become critical. libqmf2 sends garbage where none was set."""
    return min(5, 7 - number) if type(number) is int and 0 <= number <= 7 else 1


def _field(entry: Record, role: str) -> Record:
    kind, subtype = words(entry, "_type"), words(entry, "_subtype")
    return field_of(
        entry["_name"],
        _KINDS.get((kind, subtype)) or _KINDS.get((kind, ""), "any"),
        "key" if role == "property" and entry.get("_index") else role,
        unit=words(entry, "_unit"),
        doc=words(entry, "_desc"),
        writable=role == "property" and entry.get("_access") == "RW",
    )


def from_map(found: Record) -> Record:
    """Raises one of ``MALFORMED``."""
    is_event = found["_schema_id"].get("_type") == "_event"
    methods = [
        method_of(
            method["_name"],
            words(method, "_desc"),
            [
                (words(a, "_dir") or "I", _field(a, "argument"))
                for a in method.get("_arguments", ())
            ],
        )
        for method in found.get("_methods", ())
    ]
    severity = list(SEVERITIES)[our_severity(found.get("_default_severity"))]
    return {
        "name": schema_name(found["_schema_id"]),
        "kind": "event" if is_event else "object",
        "fields": [_field(entry, "property") for entry in found.get("_properties", ())],
        "methods": methods,
        "severity": severity if is_event else "",
        "doc": words(found, "_desc"),
    }
