"""The JSON API. Its keys are those of the command's ``--json``, and a few more.

They are listed by name, so that no change inside can alter them.
"""

import functools
import json
from collections.abc import Awaitable, Callable, Iterable, Sequence
from typing import Any

from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from .._errors import InvalidValueError
from .._schema.model import ValueType
from .._schema.text import coerce, schema_to_json, to_json
from ..console import Gap
from . import questions
from .actions import TIMEOUT, Order, carry_out
from .guard import Problem, read_body, require_leave
from .metrics import CONTENT_TYPE, render_metrics
from .model import StoredEvent
from .site import Site

_STATUS = "connected ready since broker user last_error problems stored_events stored_bytes"
_AGENT = """name state epoch user stream labels host pid software last_seen uptime backlog schemas
    problem since"""
_FINDING = "agent code subject severity summary since evidence advice stale"
_OBJECT = "agent schema version key values errors received stale"
_EVENT = "agent stream seq time schema severity values"
_OUTCOMES = {"not-run": 409, "failed": 422, "unknown": 504}

Handler = Callable[[Site, Request], Awaitable[Response]]


def _takes(names: str) -> Callable[[Handler], Handler]:
    """A misspelt filter must not pass for one that everything matches."""
    known = names.split()

    def decorate(handler: Handler) -> Handler:
        @functools.wraps(handler)
        async def checked(site: Site, request: Request) -> Response:
            for name in request.query_params:
                if name not in known:
                    there = ", ".join(known) or "none"
                    raise InvalidValueError(f"there is no parameter {name}; there are: {there}")
            return await handler(site, request)

        return checked

    return decorate


def _pick(source: object, names: str) -> dict[str, Any]:
    picked = {name: getattr(source, name) for name in names.split()}
    return {name: dict(v) if hasattr(v, "keys") else v for name, v in picked.items()}


def _answer(body: dict[str, Any], status: int = 200) -> Response:
    return JSONResponse(to_json(body), status)


def _window(request: Request) -> tuple[int, int]:
    query = request.query_params
    return questions.whole(query, "offset", 0, 0), questions.whole(query, "limit", 100, 1, 1000)


def _listing(request: Request, found: Sequence[Any], record: Callable[[Any], Any]) -> Response:
    offset, limit = _window(request)
    items = [record(each) for each in found[offset : offset + limit]]
    return _answer({"items": items, "total": len(found)})


def _named_agent(site: Site, request: Request) -> str | None:
    """A misspelt name must not pass for an agent with nothing to report."""
    name = request.query_params.get("agent")
    return questions.agent(site.seen, name).name if name else None


@_takes("")
async def status(site: Site, request: Request) -> Response:
    return _answer(_pick(site.seen.status, _STATUS))


@_takes("q state offset limit")
async def agents(site: Site, request: Request) -> Response:
    query = request.query_params
    found = questions.in_state(questions.agents(site.seen, query), query)
    return _listing(request, found, lambda each: _pick(each, _AGENT))


@_takes("q agent offset limit")
async def findings(site: Site, request: Request) -> Response:
    _named_agent(site, request)
    found = questions.findings(site.seen, request.query_params)
    return _listing(request, found, lambda each: _pick(each, _FINDING))


@_takes("agent offset limit")
async def schemas(site: Site, request: Request) -> Response:
    found = site.seen.roster.versions_in_use(_named_agent(site, request))
    return _listing(request, found, lambda each: schema_to_json(*each))


@_takes("schema agent key where q sort offset limit")
async def objects(site: Site, request: Request) -> Response:
    page = await questions.objects(site.seen, request.query_params, *_window(request))
    items = [_pick(row, _OBJECT) for row in page.rows]
    return _answer({"items": items, **_pick(page, "total truncated failures")})


@_takes("agent schema field key start end points")
async def series(site: Site, request: Request) -> Response:
    query, seen = request.query_params, site.seen
    agent, schema, field = (questions.needed(query, name) for name in ("agent", "schema", "field"))
    key = questions.key(query, seen.schema(schema, questions.agent(seen, agent).name))
    start, end = questions.moment(query, "start", "1h"), questions.moment(query, "end")
    points = questions.whole(query, "points", 120, 1, 1000)
    assert start
    found = await seen.series(agent, schema, key, field, start=start, end=end, points=points)
    marks = [_pick(mark, "kind start end") for mark in found.marks]
    return _answer({**_pick(found, "kind unit step times lines"), "marks": marks})


def _event(row: StoredEvent) -> dict[str, Any]:
    if isinstance(row.item, Gap):
        gap = _pick(row.item, "first count reason")
        return {**_pick(row.item, "agent stream"), "time": row.time, "gap": gap}
    return _pick(row.item, f"{_EVENT} relay" if row.item.relay else _EVENT)


@_takes("agent schema severity q start end before limit")
async def events(site: Site, request: Request) -> Response:
    page = await questions.events(site.seen, request.query_params, _window(request)[1])
    return _answer({"items": list(map(_event, page.rows)), **_pick(page, "older searched_to")})


async def _document(request: Request, kinds: dict[str, Any], needed: Iterable[str]) -> Any:
    try:
        given = json.loads(await read_body(request))
    except (ValueError, RecursionError):
        given = None
    if not isinstance(given, dict):
        raise InvalidValueError("the body must be a JSON object")
    for name in (*given, *needed):
        if name not in kinds:
            raise InvalidValueError(f"the body may hold only {', '.join(kinds)}")
        if type(given.get(name)) not in kinds[name] or given[name] == "":
            words = {str: "text", dict: "an object", int: "a number"}
            raise InvalidValueError(f"{name} must be given as {words[kinds[name][0]]}")
    return given


@_takes("")
async def act(site: Site, request: Request) -> Response:
    require_leave(request, site.access)
    calling = request.scope["path"].endswith("/call")
    part, verb = ("arguments", "method") if calling else ("values", "values")
    kinds = {"agent": [str], "schema": [str], "key": [dict], "timeout": [int, float], part: [dict]}
    kinds |= {"method": [str]} if calling else {}
    given = await _document(request, kinds, ("agent", "schema", verb))
    agent, method = questions.agent(site.seen, given["agent"]).name, given.get("method", "")
    schema = site.seen.schema(given["schema"], agent)
    types = {field.name: field.type for field in questions.members(schema, method)}
    values = {}
    for name, value in given.get(part, {}).items():
        try:
            values[name] = coerce(types.get(name, ValueType("any")), value)
        except InvalidValueError as error:
            raise Problem(400, "bad-argument", f"{name}: {error}") from None
    key = questions.typed_key(schema, given.get("key", {}))
    order = Order(agent, given["schema"], key, method, values, given.get("timeout", TIMEOUT))
    outcome = await carry_out(site.seen.console, order)
    head = {"agent": agent, "outcome": outcome.kind}
    if outcome.kind == "done":
        return _answer({**head, "result": outcome.result})
    return _answer({**head, "error": _pick(outcome, "code message")}, _OUTCOMES[outcome.kind])


async def metrics(site: Site, request: Request) -> Response:
    return Response(await render_metrics(site.seen), headers={"content-type": CONTENT_TYPE})
