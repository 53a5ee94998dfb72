"""What every request passes before it reaches a page, and the headers that every answer gets."""

from collections.abc import Callable
from urllib.parse import parse_qsl, urlsplit

import trio
from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from .access import Access

#: Arguments pack to at most 1 MiB, and a form's encoding can triple that.
MAX_BODY_BYTES = 4 << 20
_BODY_SECONDS = 30.0
_MAX_FIELDS = 4000
_TRUSTED = "staysail.trusted"
_HEADERS = {
    "content-security-policy": "default-src 'none'; script-src 'self'; style-src 'self'; "
    "img-src 'self'; connect-src 'self'; form-action 'self'; base-uri 'none'; "
    "frame-ancestors 'none'",
    "x-content-type-options": "nosniff",
    # With no-referrer, browsers would send "Origin: null" on our own forms.
    "referrer-policy": "same-origin",
    "cross-origin-opener-policy": "same-origin",
    "cross-origin-resource-policy": "same-origin",
}


class Problem(HTTPException):
    """A request that cannot be served. ``code`` is stable, as it is in a RequestError."""

    def __init__(self, status: int, code: str, message: str) -> None:
        super().__init__(status, message)
        self.code = code


def cookie_name(request: Request) -> str:
    """Browsers share cookies between ports, and two consoles must not sign each other out."""
    port = request.headers.get("host", "").rpartition(":")[2]
    return f"staysail-{port}" if port.isdecimal() else "staysail"


class Guard:
    def __init__(
        self, app: ASGIApp, access: Access, refuse: Callable[[Request, Problem], Response]
    ) -> None:
        self._app, self._access, self._refuse = app, access, refuse

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "websocket":
            await send({"type": "websocket.close"})
            return
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return

        async def send_guarded(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                headers.update(_HEADERS)
                headers.setdefault("cache-control", "no-store")
            await send(message)

        app, request = self._app, Request(scope)
        try:
            self._admit(request)
        except Problem as problem:
            app = self._refuse(request, problem)
        await app(scope, receive, send_guarded)

    def _admit(self, request: Request) -> None:
        access, headers, path = self._access, request.headers, request.scope["path"]
        host = headers.get("host", "")
        if not access.answers_to(host):
            message = "this console does not answer to that host name; add it with --allow-host"
            raise Problem(421, "bad-host", message)
        scheme, _, given = headers.get("authorization", "").partition(" ")
        bearer = scheme.lower() == "bearer"
        if bearer and access.token and not access.is_token(given.strip()):
            raise Problem(401, "bad-token", "the token is wrong")
        if "origin" in headers and not _is_own(headers["origin"], host):
            raise Problem(403, "bad-origin", "a page from another origin may not use this console")
        # A browser adds the cookie by itself, so with it a change must prove where it came from.
        session = access.is_session(request.cookies.get(cookie_name(request), ""))
        if session and not bearer and request.method == "POST" and "origin" not in headers:
            raise Problem(403, "bad-origin", "the request has no Origin header")
        # Not in request.state, which all the requests of one connection share.
        request.scope[_TRUSTED] = trusted = session or (bearer and bool(access.token))
        if not (trusted or access.open_to_read or path == "/login" or path.startswith("/static/")):
            raise Problem(401, "no-token", "send the header Authorization: Bearer TOKEN")


def _is_own(origin: str, host: str) -> bool:
    try:
        parts = urlsplit(origin.lower())
    except ValueError:
        return False
    return parts.scheme in ("http", "https") and parts.netloc == host.lower()


def is_trusted(request: Request) -> bool:
    return bool(request.scope.get(_TRUSTED))


def require_leave(request: Request, access: Access) -> None:
    """Raises Problem unless this request may call methods and write properties."""
    if not access.actions:
        raise Problem(403, "read-only", "this console is read-only; start it with --allow-actions")
    if not is_trusted(request):
        raise Problem(401, "no-token", "acting needs the token")


async def read_body(request: Request, limit: int = MAX_BODY_BYTES) -> bytes:
    body = bytearray()
    with trio.move_on_after(_BODY_SECONDS):
        try:
            async for chunk in request.stream():
                body += chunk
                if len(body) > limit:
                    raise Problem(413, "too-large", f"a request may hold at most {limit:,} bytes")
        except ClientDisconnect:
            raise Problem(400, "bad-request", "the request was cut short") from None
        return bytes(body)
    raise Problem(408, "too-slow", f"the request did not arrive in {_BODY_SECONDS:g} s")


async def read_form(request: Request, limit: int = MAX_BODY_BYTES) -> dict[str, str]:
    body = await read_body(request, limit)
    try:
        pairs = parse_qsl(body.decode(), True, errors="strict", max_num_fields=_MAX_FIELDS)
    except ValueError:
        message = f"a form must be URL-encoded UTF-8, with at most {_MAX_FIELDS:,} fields"
        raise Problem(400, "bad-request", message) from None
    return dict(pairs)
