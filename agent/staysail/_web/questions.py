"""Query parameters, read the same way for the pages and for the JSON API."""

import contextlib
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from fnmatch import fnmatchcase
from typing import Any

from .._errors import InvalidValueError
from .._schema.model import Field, Schema, ValueType, severity_number
from .._schema.text import coerce, parse_seconds, parse_value
from .guard import Problem
from .model import Agent, EventPage, Finding, ObjectPage, Observatory

Query = Mapping[str, str]

#: What needs attention comes first.
STATES = ("lost", "incompatible", "unknown", "alive", "stopped")


def whole(query: Query, name: str, default: int, low: int = 1, high: int = 10**9) -> int:
    text = query.get(name) or str(default)
    if not (text.isascii() and text.isdecimal() and len(text) < 12 and low <= int(text) <= high):
        raise InvalidValueError(f"{name} must be a whole number from {low} to {high:,}")
    return int(text)


def needed(query: Query, name: str) -> str:
    if not query.get(name):
        raise InvalidValueError(f"the parameter {name} is missing")
    return query[name]


def moment(query: Query, name: str, default: str = "") -> datetime | None:
    """A time, in UTC unless it names a zone; or a duration with its unit, for that long ago."""
    if not (text := query.get(name, "").strip() or default):
        return None
    with contextlib.suppress(ValueError, OverflowError):
        if text[-1] in "smhdn":
            found = datetime.now(UTC) - timedelta(seconds=parse_seconds(text))
        else:
            found = datetime.fromisoformat(text.removesuffix(" UTC"))
        if 1970 <= found.year < 2200:
            return found if found.tzinfo else found.replace(tzinfo=UTC)
    raise InvalidValueError(
        f"{name} must be a time such as 2026-01-31 12:00, or how long ago, such as 90m"
    )


def typed_key(schema: Schema | None, parts: Any) -> dict[str, Any]:
    """A key that came as JSON, with the types of its fields."""
    if not isinstance(parts, dict):
        raise InvalidValueError('a key must be a JSON object, such as {"name": "inbox"}')
    kinds = {field.name: field.type for field in schema.fields} if schema else {}
    key = {}
    for name, part in parts.items():
        try:
            key[name] = coerce(kinds.get(name, ValueType("any")), part)
        except InvalidValueError as error:
            raise InvalidValueError(f"the key's {name}: {error}") from None
    return key


def key(query: Query, schema: Schema | None) -> dict[str, Any]:
    return typed_key(schema, parse_value(ValueType("any"), query.get("key") or "{}"))


def agent(seen: Observatory, name: str) -> Agent:
    if (found := seen.agent(name)) is None:
        raise Problem(404, "no-such-agent", f"no agent is named {name}")
    return found


def members(schema: Schema | None, method: str) -> tuple[Field, ...]:
    """A method's arguments; with no method, the writable properties."""
    if schema is None:
        raise Problem(404, "no-such-schema", "the agent has not described that class")
    if not method:
        return tuple(field for field in schema.fields if field.writable)
    for each in schema.methods:
        if each.name == method:
            return each.arguments
    raise Problem(404, "no-such-method", f"{schema.name} has no method {method}")


def _mentions(query: Query, *texts: str) -> bool:
    """Whether each word of the search is in one of the texts, or is a glob for one."""
    folded = [text.casefold() for text in texts]
    return all(
        any(word in text or ("*" in word and fnmatchcase(text, word)) for text in folded)
        for word in query.get("q", "").casefold().split()[:10]
    )


def _described(each: Agent) -> list[str]:
    return [each.name, each.host, *(f"{name}={value}" for name, value in each.labels.items())]


def agents(seen: Observatory, query: Query) -> list[Agent]:
    """Those that match the search, in any state."""
    found = seen.agents()
    if query.get("q"):
        found = [each for each in found if _mentions(query, *_described(each))]
    return sorted(found, key=lambda each: STATES.index(each.state))


def in_state(found: list[Agent], query: Query) -> list[Agent]:
    if (state := query.get("state")) and state not in STATES:
        raise InvalidValueError(f"state must be one of {', '.join(STATES)}")
    return [each for each in found if not state or each.state == state]


def findings(seen: Observatory, query: Query) -> list[Finding]:
    def matches(each: Finding) -> bool:
        owner = seen.agent(each.agent)
        about = _described(owner) if owner else ()
        return _mentions(query, each.code, each.subject, each.summary, *about)

    found = seen.findings(query.get("agent") or None)
    return list(filter(matches, found)) if query.get("q") else found


async def objects(seen: Observatory, query: Query, offset: int, limit: int) -> ObjectPage:
    schema, name, sort = needed(query, "schema"), query.get("agent") or None, query.get("sort", "")
    if name:
        agent(seen, name)
    return await seen.objects(
        schema,
        agent=name,
        key=key(query, seen.schema(schema, name)),
        where=query.get("where", "").strip(),
        text=query.get("q", ""),
        sort=sort.removeprefix("-"),
        descending=sort.startswith("-"),
        offset=offset,
        limit=limit,
    )


async def events(seen: Observatory, query: Query, limit: int) -> EventPage:
    if severity := query.get("severity", ""):
        severity_number(severity)
    return await seen.events(
        agent=query.get("agent", ""),
        schema=query.get("schema", "").strip(),
        severity=severity,
        text=query.get("q", ""),
        start=moment(query, "start"),
        end=moment(query, "end"),
        before=query.get("before", ""),
        limit=limit,
    )
