"""Agents' and classes' names, in both directions."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Self

#: Holds what only Staysail reads, in a map that other implementations pass by.
OURS = "_staysail"
#: Of all that is under that name: the wire protocol's, whose records it holds. Heartbeats tell it.
VERSION = 1
#: Begins the id of the console that the dialect plays, and so each of its audited requests.
CONSOLE = "qmf2-"
_PREFIX = "staysail:agent:"
_NO_PACKAGE = "_"


class AgentName(NamedTuple):
    vendor: str
    product: str
    instance: str

    @classmethod
    def of(cls, name: str) -> Self:
        parts = name.split(":", 2)
        return cls(*(parts if len(parts) == 3 and all(parts) else (_PREFIX + name).split(":", 2)))

    def __str__(self) -> str:
        return ":".join(self)


def our_agent_name(name: str) -> str:
    return name.removeprefix(_PREFIX) or name


def split_schema(name: str) -> tuple[str, str]:
    package, _, word = name.rpartition(".")
    return package or _NO_PACKAGE, word


def schema_name(schema_id: Mapping[str, Any]) -> str:
    package, word = schema_id["_package_name"], schema_id["_class_name"]
    if type(package) is not str or type(word) is not str or len(package) + len(word) > 200:
        raise ValueError("a schema id has no usable name")
    return word if package == _NO_PACKAGE else f"{package}.{word}"


def topic(kind: str, *parts: str) -> str:
    return ".".join(["agent.ind", kind, *(part.replace(".", "_") for part in parts)])
