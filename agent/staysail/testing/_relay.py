"""One connection through the proxy.

A stream that has lost or gained bytes is *spoiled*. It never carries traffic again, and is reset
when the fault ends, as it would be by a firewall that had forgotten it.
"""

import contextlib
import math
import socket
import struct
from collections.abc import Callable

import trio

from ._faults import Effect, combine

Socket = trio.socket.SocketType
_CHUNK_BYTES = 65536
_CHUNKS_IN_FLIGHT = 64
_SASL_HEADER = b"AMQP\x03"
_OPEN = (b"\x00\x53\x10", b"\x00\x80" + (0x10).to_bytes(8))


class Conditions:
    """The effects in force, and a way to wait for them to change."""

    def __init__(self) -> None:
        self.effects: list[Effect] = []
        self.now = Effect()
        self.changed = trio.Event()

    def refresh(self) -> None:
        self.now = combine(self.effects)
        self.changed.set()
        self.changed = trio.Event()

    async def until(self, condition: Callable[[Effect], object]) -> None:
        while not condition(self.now):
            await self.changed.wait()
        # The change that ended the wait may also have reset the waiter's connection.
        await trio.lowlevel.checkpoint_if_cancelled()


class _Handshake:
    """Follows one direction as far as its open frame."""

    def __init__(self) -> None:
        self.sasl = self.opened = False
        self._unread: bytes | None = b""

    def feed(self, data: bytes) -> None:
        if self._unread is None:
            return
        self._unread += data
        while len(self._unread) >= 8:
            header = self._unread.startswith(b"AMQP")
            size = 8 if header else int.from_bytes(self._unread[:4])
            if not 8 <= size <= _CHUNK_BYTES:  # TLS, or not AMQP
                self._unread = None
                return
            if len(self._unread) < size:
                return
            frame, self._unread = self._unread[:size], self._unread[size:]
            self.sasl |= frame.startswith(_SASL_HEADER)
            if not header and frame[5] == 0 and frame[4 * frame[4] :].startswith(_OPEN):
                self.opened, self._unread = True, None
                return


class Relay:
    def __init__(self, client: Socket, conditions: Conditions, note: Callable[[str], None]) -> None:
        self._client = client
        self._conditions = conditions
        self._note = note
        self._noted: set[str] = set()
        self._stalls = [effect for effect in conditions.effects if effect.stall_at < math.inf]
        self._request, self._reply = _Handshake(), _Handshake()
        self._replied = 0
        self._spoiled = False
        #: Whoever owns the client's socket closes it on leaving this.
        self.scope = trio.CancelScope()

    def reset(self) -> None:
        self.scope.cancel()
        self._client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))

    def review(self) -> None:
        """Apply a change of conditions that ends this connection."""
        now = self._conditions.now
        if now.reset or (self._spoiled and not (now.drop or now.garbage)):
            self.reset()

    async def run(self, broker: Socket) -> None:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._babble)
            async with trio.open_nursery() as directions:
                for source, sink in ((self._client, broker), (broker, self._client)):
                    feed, line = trio.open_memory_channel[tuple[float, bytes | None]](
                        _CHUNKS_IN_FLIGHT
                    )
                    directions.start_soon(self._read, source, feed)
                    directions.start_soon(self._write, line, sink)
            nursery.cancel_scope.cancel()

    async def _read(
        self, source: Socket, feed: trio.MemorySendChannel[tuple[float, bytes | None]]
    ) -> None:
        """Feeds each chunk with the time that it came, then b"" for a close or None for a reset."""
        outward = source is self._client
        while True:
            data: bytes | None
            try:
                await trio.lowlevel.wait_readable(source)
                await self._conditions.until(lambda now: not (outward and now.deaf))
                data = await source.recv(_CHUNK_BYTES)
            except OSError:
                data = None
            if outward and data:
                self._request.feed(data)
                self._note_progress()
            await feed.send((trio.current_time(), data))
            if not data:
                return

    async def _write(
        self, line: trio.MemoryReceiveChannel[tuple[float, bytes | None]], sink: Socket
    ) -> None:
        conditions = self._conditions
        async for came, data in line:
            while (due := came + conditions.now.latency) > trio.current_time():
                with trio.move_on_at(due):
                    await conditions.changed.wait()
            if data:
                # A peer that has gone shows on the reading side, after all that it had sent.
                with contextlib.suppress(OSError):
                    await self._deliver(data, sink)
                continue
            await conditions.until(lambda now: not now.drop and self._room(sink) > 0)
            if data is None:
                return self.reset()
            with contextlib.suppress(OSError):
                sink.shutdown(socket.SHUT_WR)
            return

    async def _deliver(self, data: bytes, sink: Socket) -> None:
        while data:
            await self._conditions.until(lambda _: self._room(sink) > 0)
            now = self._conditions.now
            if now.drop or self._spoiled:
                self._spoiled = True
                return
            size = int(min(len(data), self._room(sink), max(1, now.bytes_per_second / 100)))
            sent = await sink.send(data[:size])
            if sink is self._client:
                self._replied += sent
                self._reply.feed(data[:sent])
                self._note_progress()
            data = data[sent:]
            if now.bytes_per_second < math.inf:
                with trio.move_on_after(sent / now.bytes_per_second):
                    await self._conditions.changed.wait()

    def _room(self, sink: Socket) -> float:
        if sink is not self._client or not self._stalls:
            return math.inf
        stalls = (effect for effect in self._stalls if effect in self._conditions.effects)
        return combine(stalls).stall_at - self._replied

    async def _babble(self) -> None:
        while True:
            await self._conditions.until(lambda now: now.garbage and not now.drop)
            assert self._conditions.now.garbage is not None
            noise = self._conditions.now.garbage
            self._spoiled = True
            try:
                await self._client.send(noise.randbytes(noise.randint(1, 512)))
            except OSError:
                self.reset()
            await trio.sleep(0.02)

    def _note_progress(self) -> None:
        opened = self._request.opened and self._reply.opened
        for moment, reached in (("authenticating", self._request.sasl), ("open", opened)):
            if reached and moment not in self._noted:
                self._noted.add(moment)
                self._note(moment)
