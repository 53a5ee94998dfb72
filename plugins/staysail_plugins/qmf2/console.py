"""Our console among their agents. Towards it we stand in for each of them."""

import itertools
import math
from collections.abc import AsyncIterator, Awaitable, Callable

import trio

from staysail.dialect import Local, Message, Wire

from .asking import Asker
from .names import OURS
from .post import LOCATE, MALFORMED, Done, Post, QmfError, header, headers
from .remote import Remote
from .roll import Roll
from .schemas import Record

#: How long a query may take, and how long its result waits for the console to turn the page.
QUERY_SECONDS = 300.0
_ROLL_CALL_SECONDS = 8.0
_MAX_RESULTS = 256
_PAGE_BITS = 24
_ECHO = "_staysail_echo"


class ConsoleSide:
    def __init__(self, wire: Wire, local: Local) -> None:
        self._wire, self._local, self._post = wire, local, Post(wire)
        self._asker = Asker(self._post)
        self._roll = Roll(local, self._post, self._asker)
        self._into, self._taken = trio.open_memory_channel[tuple[Record, Done]](math.inf)
        self._serving: set[str] = set()
        self._results: dict[int, tuple[float, Record, list[list[Record]]]] = {}
        self._numbers = itertools.count(1)
        self._began = trio.current_time()
        self._wants_events, self._hears_events = trio.Event(), trio.Event()

    def take(self, message: Record, done: Done) -> None:
        self._into.send_nowait((message, done))

    async def hear_events(self) -> None:
        self._wants_events.set()
        await self._hears_events.wait()

    async def run(self) -> None:
        post = self._post
        await post.open()
        async with trio.open_nursery() as self._nursery:
            for key in (self._asker.key, "agent.ind.heartbeat.#"):
                self._nursery.start_soon(self._listen, await post.bind(post.topic, key), self._hear)
            self._nursery.start_soon(self._follow_events)
            async for message, done in self._taken:
                await self._pass_on(message, done)

    async def _follow_events(self) -> None:
        await self._wants_events.wait()
        receiver = await self._post.bind(self._post.topic, "agent.ind.event.#")
        self._hears_events.set()
        await self._listen(receiver, self._roll.events)

    async def _listen(
        self, receiver: AsyncIterator[Message], handle: Callable[[Message], Awaitable[None]]
    ) -> None:
        async for message in receiver:
            try:
                await handle(message)
            except MALFORMED as error:
                if not message.error:  # or it has been counted
                    self._local.drop(f"a QMFv2 message cannot be read: {error!r}")

    async def _hear(self, message: Message) -> None:
        opcode = header(message, "qmf.opcode")
        if opcode in ("_agent_heartbeat_indication", "_agent_locate_response"):
            self._roll.hear(message, self._nursery)
        elif opcode == _ECHO:
            # The console times its roll call by its echoes, so it waits while agents list classes.
            is_early = trio.current_time() - self._began < _ROLL_CALL_SECONDS
            if not (is_early and self._roll.introducing):
                self._local.deliver({"type": "echo", "clock": message.body["clock"]}, message.user)
        else:
            self._asker.take(message)

    async def _pass_on(self, message: Record, done: Done) -> None:
        post, asker = self._post, self._asker
        if message["type"] == "echo":
            echo = Message(asker.key, {"clock": message["clock"]}, {"qmf.opcode": _ECHO})
            await post.send(post.topic, echo, done)
        elif message["type"] == "locate":
            fields = headers("_agent_locate_request", "request", {OURS: True})
            await post.send(post.topic, Message(LOCATE, [], fields, asker.reply_to, "0"), done)
        else:
            done(True)
            # The console repeats a question while it waits. It never repeats a call.
            remote = self._roll.runs.get(message["stream"])
            if remote and message["id"] not in self._serving:
                self._serving.add(message["id"])
                self._nursery.start_soon(self._serve, remote, message)

    async def _serve(self, remote: Remote, request: Record) -> None:
        head = {"agent": remote.name, "stream": remote.stream, "request": request["id"]}
        try:
            try:
                reply = await self._answer(remote, request)
                self._roll.announce_changes(remote)
                if reply:
                    self._deliver(head | reply, remote)
            except MALFORMED as error:
                cause = f"the reply of {remote.name} cannot be read: {error!r}"
                raise QmfError("bad-reply", cause) from None
        except QmfError as error:
            why = {
                "outcome": error.outcome,
                "code": error.code[:200],
                "message": error.message[:4000],
            }
            self._local.deliver(head | why | {"type": "answer"}, remote.to.user)
        finally:
            self._serving.discard(request["id"])

    def _deliver(self, reply: Record, remote: Remote) -> None:
        try:
            self._local.deliver(reply, remote.to.user)
        except ValueError:
            raise QmfError("bad-result", "its reply is over 2 MiB", "failed") from None

    async def _answer(self, remote: Remote, request: Record) -> Record | None:
        match request["type"]:
            case "call":
                result = await remote.call(self._asker, request)
                return {"type": "answer", "outcome": "done", "result": result}
            case "write":
                raise QmfError(
                    "unsupported", "QMFv2 cannot write a property; call a method instead"
                )
            case "replay":
                raise QmfError("not-held", "QMFv2 has no replay")
        with trio.move_on_after(QUERY_SECONDS):
            if request["type"] == "query":
                return await self._page(remote, request)
            return {
                "type": "schemas",
                "schemas": await remote.schemas(self._asker, request["schema"]),
            }
        return None

    async def _page(self, remote: Remote, query: Record) -> Record:
        """Their whole result comes at once. It is kept while the console takes a page at a time."""
        number, index = divmod(query.get("after", 0), 1 << _PAGE_BITS)
        if not number:
            head = {"type": "page", "clock": remote.clock(), "revision": remote.beats}
            key, where = query.get("key", {}), query.get("where")
            found = await remote.objects(self._asker, query["schema"], key, where)
            number, now = next(self._numbers), trio.current_time()
            fresh = [each for each in self._results.items() if now - each[1][0] < QUERY_SECONDS]
            self._results = dict(fresh[-_MAX_RESULTS:])
            pages = [[row for row, _, _ in page] for page in found if page]
            self._results[number] = now, head, pages or [[]]
        if number not in self._results:
            raise QmfError("busy", "the result is no longer kept; ask again")
        _, head, pages = self._results[number]
        if is_last := index + 1 == len(pages):
            del self._results[number]
        after = None if is_last else (number << _PAGE_BITS) + index + 1
        return head | {"rows": pages[index], "after": after}
