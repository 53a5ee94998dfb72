"""Signing in, and the three steps of an action: the form, the confirmation and the outcome."""

import re

import trio
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from .. import forms, questions
from ..access import SESSION_SECONDS
from ..actions import Order
from ..guard import cookie_name, read_form, require_leave
from ..site import Site

#: Browsers read a second slash or a backslash as the start of another host's name.
_OWN_PATH = re.compile(r"/(?![/\\])[!-~]*")
_SMALL_FORM = 16_384


async def sign_in(site: Site, request: Request) -> Response:
    wanted = request.query_params.get("next", "")
    onward = RedirectResponse(wanted if _OWN_PATH.fullmatch(wanted) else "/", 303)
    if not site.access.token:
        return onward
    if request.method != "POST":
        return site.render(request, "login.html", live=False, wrong=False)
    if not site.access.is_token((await read_form(request, _SMALL_FORM)).get("token", "").strip()):
        return site.render(request, "login.html", 403, wrong=True)
    onward.set_cookie(
        cookie_name(request),
        site.access.new_session(),
        max_age=SESSION_SECONDS,
        httponly=True,
        samesite="lax",
        secure=request.headers.get("origin", "").startswith("https:"),
    )
    return onward


async def sign_out(site: Site, request: Request) -> Response:
    response = RedirectResponse("/", 303)
    response.delete_cookie(cookie_name(request), httponly=True)
    return response


async def propose(site: Site, request: Request) -> Response:
    require_leave(request, site.access)
    query, typed = request.query_params, await read_form(request)
    agent = questions.agent(site.seen, questions.needed(query, "agent")).name
    name, method = questions.needed(query, "schema"), query.get("method", "")
    schema = site.seen.schema(name, agent)
    fields = questions.members(schema, method)
    values, errors = forms.read(fields, typed)
    order = Order(agent, name, questions.key(query, schema), method, values)
    if errors or not (method or values):
        controls = forms.controls(fields, typed, errors)
        return site.render(request, "form.html", 400, order=order, controls=controls, errors=errors)
    hidden = tuple(field.name for field in fields if field.secret and field.name in values)
    return RedirectResponse(f"/actions/{site.actions.propose(order, hidden)}", 303)


async def action(site: Site, request: Request) -> Response:
    require_leave(request, site.access)
    found = site.actions.find(request.path_params["name"])
    if request.method != "POST":
        agent = site.seen.agent(found.order.agent)
        return site.render(request, "action.html", action=found, order=found.order, agent=agent)
    if (await read_form(request, _SMALL_FORM)).get("answer") == "run":
        site.actions.confirm(found)
        with trio.move_on_after(2):
            await found.ended.wait()
            await site.seen.refresh(found.order.agent, found.order.schema)
    else:
        found.withdraw("cancelled", "you cancelled it")
    return RedirectResponse(request.scope["path"], 303)
