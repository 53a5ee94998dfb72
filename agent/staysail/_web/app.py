"""The routes, and how a refusal or a mistake is told."""

from functools import partial
from importlib import resources

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, RedirectResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp

from .._errors import InvalidValueError, RequestError, StaysailError
from . import api, display, links
from .guard import Guard, Problem
from .live import Live
from .pages import acting, fleet, objects
from .site import Site

_ROUTES: dict[str, api.Handler] = {
    "GET /": fleet.fleet,
    "GET /agent": fleet.agent,
    "GET /events": fleet.timeline,
    "GET /views/{name}": fleet.overview,
    "GET /objects": objects.table,
    "GET /object": objects.one,
    "GET POST /login": acting.sign_in,
    "POST /logout": acting.sign_out,
    "POST /actions": acting.propose,
    "GET POST /actions/{name}": acting.action,
    "GET /metrics": api.metrics,
    "GET /api/v1/status": api.status,
    "GET /api/v1/agents": api.agents,
    "GET /api/v1/findings": api.findings,
    "GET /api/v1/schemas": api.schemas,
    "GET /api/v1/objects": api.objects,
    "GET /api/v1/series": api.series,
    "GET /api/v1/events": api.events,
    "POST /api/v1/call": api.act,
    "POST /api/v1/set": api.act,
}
_STATIC = {"style.css": "text/css", "live.js": "text/javascript", "icon.svg": "image/svg+xml"}


def _as_problem(error: Exception) -> Problem:
    match error:
        case Problem():
            return error
        case HTTPException():
            return Problem(error.status_code, "no-such-route", error.detail.lower())
        case InvalidValueError():
            return Problem(400, "bad-request", str(error))
        case RequestError():
            return Problem(404 if error.code.startswith("no-such") else 503, error.code, str(error))
        case StaysailError():
            return Problem(503, "unavailable", str(error))
    return Problem(500, "internal", "the console has a fault; its standard error has the details")


def _refuse(site: Site, request: Request, error: Exception) -> Response:
    problem, path = _as_problem(error), request.scope["path"]
    status, message = problem.status_code, display.visible(display.clip(problem.detail, 2000))
    if path.startswith("/api/") or path in ("/metrics", "/live"):
        acted = {"outcome": "unknown" if status == 500 else "not-run"}
        body = {"error": {"code": problem.code, "message": message}}
        headers = {"www-authenticate": "Bearer"} if status == 401 else None
        return JSONResponse(body | acted if request.method == "POST" else body, status, headers)
    if status == 401:
        back = links.varied(request, token="") if request.method == "GET" else ""
        return RedirectResponse(links.url("/login", next=back), 303)
    return site.render(request, "problem.html", status, code=status, message=message)


def _static(name: str, kind: str) -> Route:
    content = (resources.files(__package__) / "static" / name).read_bytes()

    async def send(_: Request) -> Response:
        return Response(content, media_type=kind, headers={"cache-control": "max-age=300"})

    return Route(f"/static/{name}", send)


def make_app(site: Site) -> ASGIApp:
    async def refuse(request: Request, error: Exception) -> Response:
        return _refuse(site, request, error)

    routes = [Route("/live", Live(site.seen), methods=["GET"])]
    routes += [_static(name, kind) for name, kind in _STATIC.items()]
    for line, page in _ROUTES.items():
        *methods, path = line.split()
        routes.append(Route(path, partial(page, site), methods=methods))
    handlers = dict.fromkeys((HTTPException, StaysailError, Exception), refuse)
    app = Starlette(routes=routes, exception_handlers=handlers)
    return Guard(app, site.access, partial(_refuse, site))
