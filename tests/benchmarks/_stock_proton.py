"""The peer: stock proton's Container, one dict a message. ``_programs`` drives it.

Messages go pre-settled and straight to a queue, which is the cheapest way that it has.
"""

import time

from proton import Message
from proton.handlers import MessagingHandler
from proton.reactor import AtMostOnce, Container

from benchmarks._programs import obey
from support.plain_client import PlainClient, queue_address


def declare(url: str, *queues: str) -> None:
    body = {"durable": True, "exclusive": False, "auto_delete": False, "arguments": {}}
    with PlainClient(url) as client:
        for queue in queues:
            client.manage("PUT", queue_address(queue), body)


class _Client(MessagingHandler):
    """Sends to one queue and receives from another, until it has dealt with ``count`` messages."""

    def __init__(self, url: str, count: int, *, to: str = "", source: str = "") -> None:
        super().__init__(prefetch=1000)
        self.url, self.left, self.to, self.source = url, count, to, source
        self.times = []

    def on_start(self, event):
        container = event.container
        self.connection = container.connect(self.url, reconnect=False, allow_insecure_mechs=True)
        if self.source:
            address = queue_address(self.source)
            container.create_receiver(self.connection, address, options=AtMostOnce())
        if self.to:
            address = queue_address(self.to)
            self.sender = container.create_sender(self.connection, address, options=AtMostOnce())

    def count(self):
        self.left -= 1
        if not self.left:
            self.times.append(time.monotonic())
            self.connection.close()

    def run(self) -> list[float]:
        Container(self).run()
        if self.left:
            raise RuntimeError(f"the connection ended with {self.left} messages to go")
        return self.times


class _Sender(_Client):
    def on_sendable(self, event):
        self.times = self.times or [time.monotonic()]
        while self.left and self.sender.credit:
            self.sender.send(Message(self.values))
            self.count()


class _Receiver(_Client):
    def on_message(self, event):
        self.values = event.message.body
        self.count()


class _Responder(_Client):
    def on_message(self, event):
        self.sender.send(Message(event.message.body, correlation_id=event.message.id))
        self.count()


class _Requester(_Client):
    def on_sendable(self, event):
        if not self.times:
            self.request()

    def on_message(self, event):
        self.count()
        if self.left:
            self.request()

    def request(self):
        self.times.append(time.monotonic())
        self.sender.send(Message({"number": self.left}, id=self.left))


class Peer:
    def send(self, url: str, count: int, values: dict) -> float:
        """Returns when it began."""
        sender = _Sender(url, count, to="events")
        sender.values = values
        return sender.run()[0]

    def receive(self, url: str, count: int) -> tuple[float, dict]:
        """Returns when it ended, and the last message."""
        receiver = _Receiver(url, count, source="events")
        return receiver.run()[-1], receiver.values

    def respond(self, url: str, count: int) -> None:
        _Responder(url, count, to="replies", source="requests").run()

    def request(self, url: str, count: int) -> list[float]:
        """Returns when each round trip began, and when the last one ended."""
        return _Requester(url, count, to="requests", source="replies").run()


if __name__ == "__main__":
    obey(Peer())
