"""The command's output on its way to ours, and its last lines.

Only a thread of its own ever writes to a stream of ours. If nobody reads that stream, we stop
reading the command's, so the command waits as it would without us, and the sidecar does not.
The pipes outlive each run, so a restart loses nothing and takes no descriptor.
"""

import contextlib
import errno
import fcntl
import logging
import os
import queue
import select
import time
from collections import deque
from collections.abc import Iterator

import trio

from .._bell import Bell
from .._runtime.log import logger
from .._schema.text import printable
from .._threads import post, spawn

MAX_LINES = 200
_MAX_LINE_BYTES = 1000
_CHUNK = 65536
_WINDOW = 4 * _CHUNK
#: Last words and our own log may pass the window, up to this.
_MAX_HELD = 16 * 1024 * 1024


class _Sink:
    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._chunks: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self._sizes: deque[int] = deque()
        self._token = trio.lowlevel.current_trio_token()
        self._complained = False
        self.moved = Bell()
        self.broken = False
        spawn("output", self._serve)

    @property
    def held(self) -> int:
        return sum(self._sizes.copy())

    @property
    def has_room(self) -> bool:
        return len(self._sizes) < 64 and self.held < _WINDOW

    def put(self, data: bytes) -> None:
        self._sizes.append(len(data))
        self._chunks.put(data)

    def _serve(self) -> None:
        while True:
            self._write(self._chunks.get())
            self._sizes.popleft()
            post(self._token, self.moved.ring)

    def _write(self, data: bytes) -> None:
        while data:
            try:
                data = data[os.write(self._descriptor, data) :]
            except BlockingIOError:  # another process has made it non-blocking
                select.select([], [self._descriptor], [])
            except OSError as error:
                if error.errno == errno.EPIPE:
                    self.broken = True
                elif not self._complained:
                    self._complained = True
                    logger.warning("the command's output is being lost: %s", error.strerror)
                return


class _Stream:
    def __init__(self, sink: _Sink, lines: deque[bytes]) -> None:
        self.sink, self._lines = sink, lines
        self.partial = b""
        self._reader, self.writer = os.pipe()
        os.set_blocking(self._reader, False)
        self._open = True

    async def copy(self) -> None:
        while not self.sink.broken:
            # Leaving when the sink moves, since that may be its news that the reader has gone.
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self._copy_some)
                await self.sink.moved.wait()
                nursery.cancel_scope.cancel()
        self._open = False
        os.close(self._reader)  # the command gets the SIGPIPE that it would have had without us

    async def _copy_some(self) -> None:
        while self.sink.has_room:
            await trio.lowlevel.wait_readable(self._reader)
            self._take(_CHUNK)

    def drain(self) -> None:
        if self._open and self.sink.held < _MAX_HELD:
            self._take(fcntl.fcntl(self._reader, fcntl.F_GETPIPE_SZ))

    def _take(self, size: int) -> None:
        with contextlib.suppress(BlockingIOError):
            data = os.read(self._reader, size)
            self.sink.put(data)
            *whole, rest = (self.partial + data).rsplit(b"\n", MAX_LINES + 1)
            self._lines.extend(line[:_MAX_LINE_BYTES] for line in whole[-MAX_LINES:])
            self.partial = rest[:_MAX_LINE_BYTES]


class _Notices(logging.Handler):
    def __init__(self, sink: _Sink) -> None:
        super().__init__(logging.WARNING)
        self._sink = sink

    def emit(self, record: logging.LogRecord) -> None:
        lines = self.format(record).split("\n") if record.exc_info else [record.getMessage()]
        if self._sink.held < _MAX_HELD:
            self._sink.put("".join(f"staysail: {printable(e, 9000)}\n" for e in lines).encode())


class Output:
    def __init__(self) -> None:
        self._lines: deque[bytes] = deque(maxlen=MAX_LINES)
        # After 2>&1, one pipe keeps the order of the two.
        descriptors = (1,) if os.path.sameopenfile(1, 2) else (1, 2)
        self._streams = [_Stream(_Sink(each), self._lines) for each in descriptors]
        self.writers = self._streams[0].writer, self._streams[-1].writer

    @contextlib.contextmanager
    def taking_the_log(self) -> Iterator[None]:
        """So that logging cannot block on a full stderr either."""
        before, logger.handlers = logger.handlers, [_Notices(self._streams[-1].sink)]
        try:
            yield
        finally:
            deadline = time.monotonic() + 0.02
            while self._streams[-1].sink.held and time.monotonic() < deadline:
                time.sleep(0.001)
            logger.handlers = before

    async def copy(self) -> None:
        async with trio.open_nursery() as nursery:
            for stream in self._streams:
                nursery.start_soon(stream.copy)

    def _drain(self) -> None:
        for stream in self._streams:
            stream.drain()

    def begin_run(self) -> None:
        self._drain()
        self._lines.clear()
        for stream in self._streams:
            stream.partial = b""

    def last_lines(self, count: int, *, final: bool = False) -> list[str]:
        """``final`` includes what still waits in the pipes."""
        if final:
            self._drain()
        lines = [*self._lines, *(stream.partial for stream in self._streams if stream.partial)]
        chosen = lines[max(0, len(lines) - count) :]
        return [line.removesuffix(b"\r").decode(errors="replace") for line in chosen]

    @property
    def held(self) -> int:
        return sum(stream.sink.held for stream in self._streams)

    async def flush(self) -> None:
        pause = 0.001
        self._drain()
        while self.held:
            await trio.sleep(pause := min(0.1, pause * 1.5))
            self._drain()
