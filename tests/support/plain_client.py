"""A blocking client on stock proton, as `docs/protocol.md` describes one. It uses no Staysail."""

import contextlib
import secrets
import time
from urllib.parse import quote, unquote, urlsplit

import msgpack
from proton import Delivery, Link, Message, Timeout, symbol
from proton.reactor import AtMostOnce, LinkOption
from proton.utils import BlockingConnection


class Refused(Exception):
    """The broker turned down a management request, or ended the session."""


class _Connection(BlockingConnection):
    def on_session_remote_close(self, event):
        # The stock class would wait on an ended session until it timed out.
        if condition := event.session.remote_condition:
            raise Refused(f"{condition.name} {condition.description}")


class _Request(Message):
    def encode(self):
        # RabbitMQ wants a null amqp-value where proton would leave the body out.
        return super().encode() + (b"\x00\x53\x77\x40" if self.body is None else b"")


class _Paired(LinkOption):
    def apply(self, link):
        link.source.address = link.target.address = "/management"
        link.snd_settle_mode = Link.SND_SETTLED
        link.properties = {symbol("paired"): True}


def address(key):
    return f"/exchanges/amq.topic/{quote(key, safe='')}"


def queue_address(name):
    return f"/queues/{quote(name, safe='')}"


class PlainClient:
    def __init__(self, url):
        parts = urlsplit(url)
        self.user = unquote(parts.username or "")
        options = {"allowed_mechs": "PLAIN" if self.user else "ANONYMOUS"}
        if self.user:
            options |= {"user": self.user, "password": unquote(parts.password)}
        if parts.path:
            options["virtual_host"] = f"vhost:{unquote(parts.path[1:])}"
        self._connection = connection = _Connection(
            f"amqp://{parts.hostname}:{parts.port}", 30, allow_insecure_mechs=True, **options
        )
        self._sender = connection.create_sender(None, name="publish")
        self._requests = connection.create_sender("/management", name="pair", options=_Paired())
        self._responses = connection.create_receiver(
            "/management", credit=8, name="pair", options=_Paired()
        )
        self._inbox = None

    def __enter__(self):
        return self

    def __exit__(self, *_):
        with contextlib.suppress(Exception):  # the broker may have closed it first
            self._connection.close()

    def own(self, prefix):
        """A key or a queue's name that belongs to this client's user."""
        return f"staysail.{prefix}.{self.user or '_'}"

    def manage(self, verb, path, body=None):
        request = _Request(
            body, id=secrets.token_hex(4), address=path, subject=verb, reply_to="$me"
        )
        self._requests.send(request)
        response = self._responses.receive()
        assert response.correlation_id == request.id
        if not response.subject.startswith("2"):
            raise Refused(f"{response.subject} {response.body}")

    def declare(self, name=None, **arguments):
        name = name or self.own(secrets.token_hex(8))
        arguments |= {"x-queue-type": "classic", "x-max-length-bytes": 2**24}
        body = {"durable": False, "exclusive": True, "auto_delete": True}
        self.manage("PUT", queue_address(name), body | {"arguments": arguments})
        return name

    def bind(self, queue, key):
        body = {"source": "amq.topic", "destination_queue": queue, "binding_key": key}
        self.manage("POST", "/bindings", body | {"arguments": {}})

    def attach(self, queue):
        self._inbox = self._connection.create_receiver(
            queue_address(queue), credit=100, options=AtMostOnce()
        )

    def listen(self, *keys):
        queue = self.declare()
        for key in keys:
            self.bind(queue, key)
        self.attach(queue)

    def send(self, key, body, *, user=None, to=None, durable=False):
        """Send bytes as is, a dict packed, and text as an AMQP value. True if it was queued."""
        message = Message(
            msgpack.packb(body) if isinstance(body, dict) else body,
            address=to or address(key),
            content_type="application/msgpack",
            durable=durable,
            inferred=True,
        )
        if user := self.user if user is None else user:
            message.user_id = user.encode()
        return self._sender.send(message, error_states=[]).remote_state == Delivery.ACCEPTED

    def receive_bytes(self, timeout=30):
        """The next message's user and body. Raises TimeoutError."""
        try:
            message = self._inbox.receive(timeout)
        except Timeout:
            raise TimeoutError("nothing arrived in time") from None
        return bytes(message.user_id or b"").decode(), bytes(message.body)

    def expect(self, **fields):
        """The next message that has these fields."""
        give_up = time.monotonic() + 30
        while time.monotonic() < give_up:
            message = msgpack.unpackb(self.receive_bytes()[1])
            if fields.items() <= message.items():
                return message
        raise TimeoutError(f"no message had {fields}")
