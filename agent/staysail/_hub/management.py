"""Requests to ``/management``, in RabbitMQ's form: the subject is the verb and ``to`` the path."""

from typing import Any, TypeVar

from .._amqp.codec import Envelope, Ulong
from .limits import DENIED, FULL, INVALID, LOCKED, MISMATCH, NOT_FOUND, Refusal
from .queues import Declaration, Queue
from .router import Client, Router, split_address

T = TypeVar("T")

ADDRESS = "/management"
MAX_REQUEST_BYTES = 8192
_STATUS = {INVALID: 400, LOCKED: 400, DENIED: 403, NOT_FOUND: 404, MISMATCH: 409, FULL: 503}


def answer(router: Router, client: Client, request: Envelope) -> Envelope:
    try:
        status, value = _perform(router, client, request)
    except Refusal as refusal:
        status, value = _STATUS[refusal.condition.name], str(refusal)
    return Envelope(subject=str(status), value=value, correlation_id=request.message_id)


def _perform(router: Router, client: Client, request: Envelope) -> tuple[int, object]:
    body = request.value
    match request.subject, split_address(request.to):
        case "PUT", ["queues", name]:
            status = 200 if name in router.queues else 201
            return status, _describe(router.declare(client, name, _declaration(body)))
        case "GET", ["queues", name]:
            return 200, _describe(router.find(client, name))
        case "DELETE", ["queues", name]:
            return 200, {"message_count": Ulong(_delete(router, client, name))}
        case "PUT", ["exchanges", name] if name:
            if _field(body, "type", str) != "topic":
                raise Refusal(INVALID, "the hub has topic exchanges only")
            router.declare_exchange(client, name)
            return 204, None
        case "POST", ["bindings"]:
            exchange, queue, pattern = (
                _field(body, name, str) for name in ("source", "destination_queue", "binding_key")
            )
            if exchange is None or queue is None or pattern is None:
                raise Refusal(INVALID, "a binding needs source, destination_queue and binding_key")
            router.bind(client, exchange, queue, pattern)
            return 204, None
    raise Refusal(INVALID, f"the hub does not serve {request.subject[:20]} {request.to[:300]}")


def _field(body: Any, name: str, kind: type[T]) -> T | None:
    if not isinstance(body, dict):
        raise Refusal(INVALID, "the request's body must be a map")
    value = body.get(name)
    if value is not None and type(value) is not kind:
        raise Refusal(INVALID, f"{name} must be of type {kind.__name__}")
    return value


def _declaration(body: Any) -> Declaration:
    durable, exclusive, auto_delete = (
        bool(_field(body, name, bool)) for name in ("durable", "exclusive", "auto_delete")
    )
    arguments = _field(body, "arguments", dict) or {}
    max_bytes = _field(arguments, "x-max-length-bytes", int)
    expires_ms = _field(arguments, "x-expires", int)
    if (max_bytes or 0) < 0 or (expires_ms is not None and expires_ms <= 0):
        raise Refusal(INVALID, "x-max-length-bytes is negative, or x-expires is not positive")
    return Declaration(durable, exclusive, auto_delete, max_bytes, expires_ms)


def _delete(router: Router, client: Client, name: str) -> int:
    try:
        queue = router.find(client, name)
    except Refusal as refusal:
        if refusal.condition.name == NOT_FOUND:
            return 0  # as in RabbitMQ, deleting twice is no error
        raise
    waiting = queue.waiting
    router.delete(queue)
    return waiting


def _describe(queue: Queue) -> dict[str, object]:
    return {
        "name": queue.name,
        "vhost": "/",
        "type": "classic",
        "durable": queue.declaration.durable,
        "exclusive": queue.declaration.exclusive,
        "auto_delete": queue.declaration.auto_delete,
        "message_count": Ulong(queue.waiting),
        "consumer_count": len(queue.readers),
    }
