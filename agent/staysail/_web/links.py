"""The URL of each view. Names and keys go in the query, where any character survives."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any
from urllib.parse import quote, urlencode

from starlette.requests import Request

from . import display

#: Seconds. An event is stamped just after the finding that it tells of.
_MARGIN = 5.0


def url(path: str, **query: Any) -> str:
    given = {name: value for name, value in query.items() if value}
    return f"{path}?{urlencode(given)}" if given else path


def varied(request: Request, /, **changes: Any) -> str:
    """This view with some parameters changed. An empty one is dropped."""
    kept = [pair for pair in request.query_params.multi_items() if pair[0] not in changes]
    query = urlencode([pair for pair in (*kept, *changes.items()) if pair[1]])
    return f"{quote(request.scope['path'])}?{query}".removesuffix("?")


def to_object(
    agent: str, schema: str, key: Mapping[str, Any], path: str = "/object", **more: Any
) -> str:
    return url(path, agent=agent, schema=schema, key=key and display.spell(key), **more)


def to_lead_up(agent: str, moment: datetime) -> str:
    """The events that led up to a moment."""
    end = display.stamp(moment.timestamp() + _MARGIN, "%Y-%m-%dT%H:%M:%S")
    return url("/events", agent=agent, end=end)
