"""A stand-in for qpidd's AMQP 1.0 side, on stock proton and with no Staysail code.

Exchanges have bare names, a message's subject routes it, and a source filter binds. A message for
nobody is accepted and dropped. A login's password is its name backwards, and its user id is
checked. What would harm a real qpidd's clients is printed as a FAULT. The queue of a link named
``full`` has no room, so a message for it is released, though other queues get it. A partial
reply that holds the text ``overflow`` finds every queue full.

    python qmf_broker.py PORT [CERTIFICATE_AND_KEY]
"""

import asyncio
import collections
import contextlib
import ssl
import struct
import sys
import time

import proton
from proton import Array, Data, Described, Event, symbol, ulong

EXCHANGES = {"amq.direct": "direct"} | {
    f"qmf.{domain}.{kind}": kind for domain in ("default", "lab") for kind in ("topic", "direct")
}
SASL = b"AMQP\x03\x01\x00\x00"
peers, queue_names = set(), set()


def matches(pattern, words):
    if pattern[:1] == ["#"]:
        return any(matches(pattern[1:], words[skip:]) for skip in range(len(words) + 1))
    if not (pattern and words):
        return pattern == words
    return pattern[0] in ("*", words[0]) and matches(pattern[1:], words[1:])


def check(value):
    if isinstance(value, str) and len(value.encode()) > 65535:
        print("FAULT: a string of over 65,535 bytes", flush=True)
    elif isinstance(value, dict):
        if any(not isinstance(name, str) or len(name.encode()) > 255 for name in value):
            print("FAULT: a map's key is no short string", flush=True)
        check(list(value.values()))
    elif isinstance(value, list):
        for member in value:
            check(member)


class Peer:
    def __init__(self, writer, user):
        self.writer, self.user = writer, user
        self.connection, self.transport = proton.Connection(), proton.Transport()
        self.collector = proton.Collector()
        self.connection.collect(self.collector)
        self.transport.bind(self.connection)
        self.bindings = {}  # link: exchange, key, queue

    def attach(self, link):
        far = link.remote_source if link.is_sender else link.remote_target
        if far.address not in EXCHANGES:
            link.open()
            link.condition = proton.Condition("amqp:not-found", f"Node not found: {far.address}")
            link.close()
            return
        link.source.copy(link.remote_source)
        link.target.copy(link.remote_target)
        link.open()
        if link.is_receiver:
            link.flow(100)
            return
        far.filter.rewind()
        far.filter.next()
        (binding,) = far.filter.get_object().values()
        kind = EXCHANGES[far.address]
        assert binding.descriptor == f"apache.org:legacy-amqp-{kind}-binding:string"
        # qpidd keeps this exclusive queue until it notices that its connection has died.
        if (name := f"{self.connection.remote_container}_{link.name}") in queue_names:
            print(f"FAULT: the queue {name} may still be in use", flush=True)
        queue_names.add(name)
        self.bindings[link] = far.address, binding.value, collections.deque()

    def route(self, delivery):
        link, message = delivery.link, proton.Message()
        data = link.recv(delivery.pending)
        link.advance()
        link.flow(1)
        message.decode(data)
        check(message.body)
        claimed = bytes(message.user_id or b"").decode()
        is_honest = not self.user or claimed in ("", self.user)
        outcome = delivery.ACCEPTED if is_honest else delivery.REJECTED
        overflows = "partial" in (message.properties or {}) and b"overflow" in data
        for peer in peers if is_honest else ():
            for reader, (exchange, key, queue) in peer.bindings.items():
                if exchange == link.target.address and (
                    matches(key.split("."), (message.subject or "").split("."))
                    if EXCHANGES[exchange] == "topic"
                    else key == message.subject
                ):
                    if reader.name == "full" or overflows:
                        outcome = delivery.RELEASED
                    else:
                        queue.append(data)
        delivery.update(outcome)
        delivery.settle()

    def step(self):
        while event := self.collector.peek():
            if event.type == Event.CONNECTION_REMOTE_OPEN:
                self.connection.open()
            elif event.type == Event.CONNECTION_REMOTE_CLOSE:
                self.connection.close()
            elif event.type == Event.SESSION_REMOTE_OPEN:
                event.session.open()
            elif event.type == Event.LINK_REMOTE_OPEN:
                self.attach(event.link)
            elif event.type == Event.LINK_REMOTE_CLOSE:
                self.bindings.pop(event.link, None)
                event.link.close()
            elif event.type == Event.DELIVERY and event.link.is_receiver:
                while (delivery := event.link.current) and not delivery.partial:
                    self.route(delivery)
            self.collector.pop()

    def flush(self):
        for link, (_, _, queue) in self.bindings.items():
            while queue and link.credit > 0:
                delivery = link.delivery(link.delivery_tag())
                link.stream(queue.popleft())
                link.advance()
                delivery.settle()
        self.transport.tick(time.monotonic())
        while (size := self.transport.pending()) > 0:
            self.writer.write(self.transport.peek(size))
            self.transport.pop(size)


def frame(code, fields):
    data = Data()
    data.put_object(Described(ulong(code), fields))
    body = bytes(data.encode())
    return struct.pack(">IBBH", len(body) + 8, 2, 1, 0) + body


async def log_in(reader, writer):
    if await reader.readexactly(8) != SASL:
        raise EOFError
    offered = Array(proton.UNDESCRIBED, Data.SYMBOL, symbol("PLAIN"), symbol("ANONYMOUS"))
    writer.write(SASL + frame(0x40, [offered]))
    size = int.from_bytes((await reader.readexactly(8))[:4])
    data = Data()
    data.decode(await reader.readexactly(size - 8))
    mechanism, response, *_ = [*data.get_object().value, b""]
    _, user, password = bytes(response).decode().split("\0") if mechanism == "PLAIN" else [""] * 3
    writer.write(frame(0x44, [proton.ubyte(password != user[::-1])]))
    if password != user[::-1]:
        raise EOFError
    return user


async def serve(reader, writer):
    with contextlib.closing(writer), contextlib.suppress(EOFError, OSError):
        peers.add(peer := Peer(writer, await log_in(reader, writer)))
        try:
            while data := await reader.read(16384):
                while data and (room := peer.transport.capacity()) > 0:
                    peer.transport.push(data[:room])
                    data = data[room:]
                    peer.step()
                for each in peers:
                    each.flush()
        finally:
            peers.remove(peer)


async def main(port, certificate=None):
    context = certificate and ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    if context:
        context.load_cert_chain(certificate)
    server = await asyncio.start_server(serve, "127.0.0.1", int(port), ssl=context)
    print(server.sockets[0].getsockname()[1], flush=True)
    while True:
        await asyncio.sleep(0.2)
        for peer in peers:
            peer.flush()


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
