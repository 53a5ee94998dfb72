"""The web console's picture of the fleet, now and in the past. It runs on trio only.

async with open_observatory(broker, folder, Settings()) as seen:
    seen.agents(), seen.findings(), await seen.objects("acme.queue"), await seen.events()
"""

from ..history.records import EventPage, HistoryError, Mark, Series, StoredEvent
from .observatory import Observatory, open_observatory
from .records import Agent, ClassCount, Finding, ObjectPage, SeenObject, Settings, Status

__all__ = [
    "Agent",
    "ClassCount",
    "EventPage",
    "Finding",
    "HistoryError",
    "Mark",
    "ObjectPage",
    "Observatory",
    "SeenObject",
    "Series",
    "Settings",
    "Status",
    "StoredEvent",
    "open_observatory",
]
