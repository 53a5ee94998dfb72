"""The proxy's listener and connections. All of it runs on the proxy's own thread."""

import contextlib
import random
import socket
from collections.abc import Callable

import trio

from .._amqp.url import Broker
from ._faults import Effect
from ._places import LOOPBACK
from ._relay import Conditions, Relay, Socket

_POLL = 0.01
_FLAP_SECONDS = (0.02, 0.4)


class Switchboard:
    def __init__(
        self, target: Broker, port: int, nursery: trio.Nursery, note: Callable[[str], None]
    ) -> None:
        self._target, self._port, self._nursery, self._note = target, port, nursery, note
        self._conditions = Conditions()
        self._relays: set[Relay] = set()
        self._flaps: dict[Effect, trio.CancelScope] = {}
        self._listener: socket.socket | None = None
        self._broker_up = False

    def impose(self, effect: Effect) -> None:
        if effect.flapping:
            scope = self._flaps[effect] = trio.CancelScope()
            self._nursery.start_soon(self._flap, effect, effect.flapping, scope)
        else:
            self._conditions.effects.append(effect)
        self._refresh()

    def lift(self, effect: Effect) -> None:
        if scope := self._flaps.pop(effect, None):
            scope.cancel()
        if effect in self._conditions.effects:
            self._conditions.effects.remove(effect)
        self._refresh()

    def close(self) -> None:
        self._broker_up = False
        self._refresh()
        for relay in self._relays:
            relay.reset()
        self._nursery.cancel_scope.cancel()

    async def watch_broker(
        self, task_status: trio.TaskStatus[None] = trio.TASK_STATUS_IGNORED
    ) -> None:
        """Listen only while the broker does. One idle connection shows when it goes."""
        while True:
            with contextlib.ExitStack() as held:
                try:
                    probe = held.enter_context(await self._dial())
                except OSError:
                    probe = None
                await trio.lowlevel.checkpoint_if_cancelled()
                if self._broker_up != (probe is not None):
                    self._broker_up = probe is not None
                    self._refresh()
                task_status.started()
                task_status = trio.TASK_STATUS_IGNORED
                pace = trio.current_time() + _POLL
                with contextlib.suppress(OSError):
                    while probe is not None and await probe.recv(4096):
                        pass
            await trio.sleep_until(pace)

    def _refresh(self) -> None:
        self._conditions.refresh()
        wanted = self._broker_up and not self._conditions.now.refuse
        if wanted and self._listener is None:
            self._listener = socket.create_server((LOOPBACK, self._port), backlog=1024)
            self._listener.setblocking(False)
            self._nursery.start_soon(self._accept, self._listener)
        elif not wanted and self._listener is not None:
            listener, self._listener = self._listener, None
            trio.lowlevel.notify_closing(listener)
            # Closing alone would leave it listening in any forked child.
            with contextlib.suppress(OSError):
                listener.shutdown(socket.SHUT_RDWR)
            listener.close()
        for relay in self._relays:
            relay.review()

    async def _accept(self, listener: socket.socket) -> None:
        while self._listener is listener:
            try:
                await trio.lowlevel.wait_readable(listener)
                client, _ = listener.accept()
            except (OSError, trio.ClosedResourceError):
                await trio.sleep(_POLL)
                continue
            self._nursery.start_soon(self._serve, trio.socket.from_stdlib_socket(client))

    async def _serve(self, client: Socket) -> None:
        relay = Relay(client, self._conditions, self._note)
        now = self._conditions.now
        self._note("connecting")
        with client, relay.scope:
            if now.reset:
                return relay.reset()
            self._relays.add(relay)
            try:
                if now.hang_up:
                    # Closing with its first bytes unread would be a reset.
                    client.shutdown(socket.SHUT_WR)
                    while await client.recv(4096):
                        pass
                    return
                client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                with await self._dial() as broker:
                    await relay.run(broker)
            except OSError:
                relay.reset()
            finally:
                self._relays.discard(relay)

    async def _dial(self) -> Socket:
        if not self._target.path:
            return (await trio.open_tcp_stream(self._target.host, self._target.port)).socket
        while True:
            with contextlib.suppress(BlockingIOError), contextlib.ExitStack() as undo:
                broker = undo.enter_context(trio.socket.socket(socket.AF_UNIX))
                await broker.connect(self._target.path)
                undo.pop_all()
                return broker
            await trio.sleep(_POLL)  # A frozen broker's backlog is full, where TCP would wait.

    async def _flap(self, effect: Effect, rng: random.Random, scope: trio.CancelScope) -> None:
        """Puts *effect* in and out of force."""
        effects = self._conditions.effects
        with scope:
            while not scope.cancel_called:
                if effect in effects:
                    effects.remove(effect)
                else:
                    effects.append(effect)
                self._refresh()
                await trio.sleep(rng.uniform(*_FLAP_SECONDS))
