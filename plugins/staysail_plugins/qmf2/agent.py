"""Our agent among their consoles. Towards it we are a console, so its own rules all apply."""

import math
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any

import trio

from staysail.dialect import Local, Message, Ulong, Wire

from . import binary, predicate
from .answering import Answerer
from .host import Host
from .names import OURS, VERSION, topic
from .post import LOCATE, MALFORMED, Done, Post, QmfError, header, headers
from .publishing import Publisher
from .schemas import Record
from .values import text

#: Requests in hand. The limit on calls is above the agent's own, which is then the one that acts.
MAX_CALLS, MAX_OTHERS = 300, 64
#: The least time between two rounds of publishing every object.
REPUBLISH_SECONDS = 30.0
_READING = 4
_CARRIED = ("stream", "goodbye", "host", "pid", "software", "backlog", "labels")


class AgentSide:
    def __init__(self, wire: Wire, local: Local) -> None:
        self._local, self._post, self._host = local, Post(wire), Host(local)
        self._answerer = Answerer(self._host, self._post)
        self._publisher = Publisher(self._host, self._post)
        # A queue each, so that a backlog of events delays no heartbeat. The agent bounds them.
        self._queues = {
            kind: trio.open_memory_channel[tuple[Record, Done]](math.inf)
            for kind in ("heartbeat", "batch", "update")
        }
        self._bound = ""
        self._in_hand = {True: 0, False: 0}
        self._reading, self._publishing = trio.CapacityLimiter(_READING), trio.Lock()
        self._located = trio.Event()

    def take(self, message: Record, done: Done) -> None:
        if message["type"] == "heartbeat":
            self._host.hear(message)
        if message["type"] in self._queues:
            self._queues[message["type"]][0].send_nowait((message, done))
        else:
            self._host.take_reply(message)
            done(True)

    async def hear_events(self) -> None:
        """An agent never asks."""

    async def run(self) -> None:
        await self._post.open()
        async with trio.open_nursery() as self._nursery:
            self._nursery.start_soon(self._drain, "batch", self._publisher.events)
            self._nursery.start_soon(self._drain, "update", self._update)
            await self._drain("heartbeat", self._beat)

    async def _drain(self, kind: str, handle: Callable[[Record, Done], Awaitable[None]]) -> None:
        async for message, done in self._queues[kind][1]:
            await handle(message, done)

    async def _update(self, update: Record, done: Done) -> None:
        async with self._publishing:
            await self._publisher.update(update, done)

    async def _republish(self) -> None:
        while True:
            self._located = trio.Event()
            async with self._publishing:
                await self._publisher.republish()
            await trio.sleep(REPUBLISH_SECONDS)
            await self._located.wait()

    async def _beat(self, beat: Record, done: Done) -> None:
        post, name = self._post, self._host.name
        await self._host.learn_all()
        if str(name) != self._bound and not beat.get("goodbye"):
            self._nursery.start_soon(self._listen, await post.bind(post.direct, str(name)))
            if not self._bound:
                self._nursery.start_soon(self._listen, await post.bind(post.topic, LOCATE))
                self._nursery.start_soon(self._republish)
            self._bound = str(name)
        fields = headers("_agent_heartbeat_indication", "indication", {"qmf.agent": str(name)})
        body, ttl = {"_values": self._info()}, max(2.0, 2 * beat["interval"])
        await post.send(post.topic, Message(topic("heartbeat", *name), body, fields, ttl=ttl), done)

    def _info(self) -> Record:
        host, beat = self._host, self._host.beat
        clock = host.clock()
        return {
            **beat.get("labels", {}),
            "_vendor": host.name.vendor,
            "_product": host.name.product,
            "_instance": host.name.instance,
            "_name": str(host.name),
            "_epoch": beat.get("epoch", 0),
            "_heartbeat_interval": math.ceil(beat["interval"]),
            "_timestamp": Ulong(beat["time"] + max(0, int((clock - beat["clock"]) * 1e9))),
            "_schema_updated": Ulong(host.memory.updated),
            "qmf.agent_capability": 1,
            OURS: {"v": VERSION, "clock": clock} | {n: beat[n] for n in _CARRIED if n in beat},
        }

    async def _listen(self, receiver: AsyncIterator[Message]) -> None:
        async for request in receiver:
            opcode = header(request, "qmf.opcode")
            is_call = opcode == "_method_request"
            if request.error and not opcode:
                continue  # it has been counted
            if not request.reply_to and not is_call:
                self._local.drop("a QMFv2 request has no reply address")
            elif self._in_hand[is_call] < (MAX_CALLS if is_call else MAX_OTHERS):
                self._in_hand[is_call] += 1
                self._nursery.start_soon(self._serve, request, opcode)
            elif opcode in ("_method_request", "_query_request"):
                await self._answerer.refuse(request, QmfError("busy", "too many requests wait"))
            else:
                await self._serve_briefly(request, opcode)

    async def _serve(self, request: Message, opcode: str) -> None:
        try:
            if opcode == "_query_request":
                async with self._reading:
                    await self._answerer.answer(request)
            else:
                await self._serve_briefly(request, opcode)
        finally:
            self._in_hand[opcode == "_method_request"] -= 1

    async def _serve_briefly(self, request: Message, opcode: str) -> None:
        body: Any = request.body
        try:
            if opcode == "_agent_locate_request":
                await self._locate(request)
            elif not opcode and type(body) is bytes and body.startswith(binary.REQUEST):
                await self._answerer.binary_schema(request)
            elif opcode.endswith("_request"):
                await self._answerer.answer(request)
            else:
                raise ValueError("it is not a request")
        except MALFORMED as error:
            self._local.drop(f"a QMFv2 message cannot be served: {error}")

    async def _locate(self, request: Message) -> None:
        info = self._info()
        if not request.error and predicate.compile_test(text(request.body) or None)(info):
            await self._answerer.reply(request, "_agent_locate_response", {"_values": info})
            if OURS not in request.headers:  # our own console asks for what it wants
                self._located.set()
