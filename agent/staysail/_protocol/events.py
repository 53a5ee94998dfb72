"""One event, as the journal stores it and a batch carries it.

It is ``[schema, severity, time, names, value, ...]``, where ``names`` is one text with spaces. That
packs in a third of the time of a map, and still lets an event outlive a change of its class. Other
implementations may send the simpler ``[schema, severity, time, {name: value}]``.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from .._schema.compile import Member
from .._schema.model import SEVERITIES

#: Takes an event's attributes and its severity, and gives what is to be packed.
Writer = Callable[[dict[str, Any], int], tuple[Any, ...]]
#: The schema, the severity, the time and the values.
Fields = tuple[str, int, int, dict[str, Any]]

#: A value of exactly such a type is plain already. Packing refuses an int that is too large.
_PLAIN_TYPES = ("str", "int", "float", "bool", "bytes")
_HEAD = 4


def compile_writer(schema: str, members: Mapping[str, Member], clock: Callable[[], int]) -> Writer:
    """The writer has no loop, and makes no call for a value that is plain already."""
    scope: dict[str, Any] = {"clock": clock}
    entries = [repr(schema), "severity", "clock()", repr(" ".join(members))]
    for number, (name, member) in enumerate(members.items()):
        scope[f"to_plain{number}"], kind = member.codec.to_plain, member.field.type.kind
        shortcut = f"v if type(v := held[{name!r}]) is {kind} else " * (kind in _PLAIN_TYPES)
        entries.append(f"{shortcut}to_plain{number}(held[{name!r}])")
    writer: Writer = eval(f"lambda held, severity: ({', '.join(entries)})", scope)
    return writer


def read_events(events: Iterable[Any]) -> Iterator[Fields | None]:
    """Each of a batch's unpacked events, or None for one that is malformed."""
    levels = len(SEVERITIES)
    split: dict[str, list[str]] = {}
    for event in events:
        if type(event) is list and len(event) >= _HEAD:
            schema, level, at, values = event[0], event[1], event[2], event[3]
            if type(values) is str:
                names = split.get(values) or split.setdefault(values, values.split())
                whole = len(event) - _HEAD >= len(names)
                values = dict(zip(names, event[_HEAD:])) if whole else None  # noqa: B905
            if (
                type(schema) is str
                and type(level) is type(at) is int
                and type(values) is dict
                and 0 <= level < levels
                and 0 <= at < 2**63
            ):
                yield schema, level, at, values
                continue
        yield None
