"""The fleet, one agent, the timeline, and the overviews that packages contribute."""

from collections import Counter
from datetime import UTC, datetime, timedelta
from typing import Any

from starlette.requests import Request
from starlette.responses import Response

from ..._errors import InvalidValueError
from .. import questions
from ..guard import Problem
from ..model import EventPage, HistoryError
from ..site import Site, paged
from ..views import ViewError
from .objects import history

_VITALS = ("memory", "threads", "descriptors")


async def _latest(site: Site, **search: Any) -> dict[str, Any]:
    """A history that cannot be read must not take the rest of a page with it."""
    try:
        return {"events": await site.seen.events(limit=10, **search), "error": ""}
    except HistoryError as error:
        return {"events": EventPage(rows=[], older=""), "error": str(error)}


async def fleet(site: Site, request: Request) -> Response:
    seen, query = site.seen, request.query_params
    matching = questions.agents(seen, query)
    troubles = Counter(finding.agent for finding in seen.findings())
    chosen = sorted(
        questions.in_state(matching, query),
        key=lambda each: (
            questions.STATES.index(each.state),
            not (troubles[each.name] or each.problem),
        ),
    )
    states = Counter(str(each.state) for each in matching)
    return site.render(
        request,
        "fleet.html",
        findings=paged(request, questions.findings(seen, query), 5, "findings"),
        agents=paged(request, chosen, 50),
        states={state: states[state] for state in questions.STATES},
        troubles=troubles,
        **await _latest(site, severity="warning", start=datetime.now(UTC) - timedelta(days=1)),
    )


async def agent(site: Site, request: Request) -> Response:
    seen = site.seen
    found = questions.agent(seen, questions.needed(request.query_params, "name"))
    drawn = None
    if process := await seen.object(found.name, "staysail.process", {}):
        vitals = [name for name in seen.statistics(process) if name in _VITALS]
        drawn = await history(site, request, process, vitals)
    return site.render(
        request,
        "agent.html",
        agent=found,
        findings=paged(request, seen.findings(found.name), 5, "findings"),
        classes=paged(request, seen.classes(found.name), 50),
        drawn=drawn,
        **await _latest(site, agent=found.name),
    )


async def timeline(site: Site, request: Request) -> Response:
    try:
        events, error = await questions.events(site.seen, request.query_params, 100), ""
    except InvalidValueError as mistake:
        events, error = None, str(mistake)
    kinds = [schema.name for schema in site.seen.schemas() if schema.kind == "event"]
    status = 400 if error else 200
    return site.render(
        request, "events.html", status, events=events, error=error, kinds=kinds[:200]
    )


async def overview(site: Site, request: Request) -> Response:
    if (view := site.views.get(request.path_params["name"])) is None:
        raise Problem(404, "no-such-view", "no installed package has a view of that name")
    try:
        sections, sources = await view.sections(site.seen)
    except ViewError as error:
        raise Problem(500, "failed-view", str(error)) from error
    return site.render(
        request,
        "view.html",
        view=view,
        sections=[
            (section, paged(request, section.rows, 25, f"page{number}"))
            for number, section in enumerate(sections, 1)
        ],
        stale=sum(row.stale for page in sources for row in page.rows),
        oldest=min((row.received for page in sources for row in page.rows), default=None),
        failures={name: why for page in sources for name, why in page.failures.items()},
        truncated=any(page.truncated or page.total > len(page.rows) for page in sources),
    )
