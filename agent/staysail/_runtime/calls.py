"""Serves calls and writes: who may, with which arguments, at most once, and on the record."""

import logging
from typing import Any

import trio

from .._errors import InvalidValueError, OutcomeUnknownError, RefusedError
from .._protocol.ledger import MAX_TIMEOUT, Admission, Ledger
from .._protocol.messages import Answer, Call, Write, encode
from .._protocol.packing import MAX_VALUE_BYTES, pack
from .._schema.compile import Signature
from .._schema.text import printable
from .audit import Action
from .context import Caller, Context
from .hostcode import Host, Job, Pools
from .registry import Entry
from .secrets import scrub, secrets_of
from .served import find

MAX_PENDING = 256


class Calls:
    def __init__(self, context: Context, host: Host) -> None:
        self._context = context
        self._pools = Pools("method", host)
        self._ledger = Ledger()
        self._running: dict[Action, Job] = {}
        self._closing = False
        #: A user who needs no listing: the owner of the hub's Unix socket.
        self.owner = ""

    async def serve(self, request: Call | Write, caller: Caller) -> None:
        context, action = self._context, Action(request, caller)
        try:
            self._authorise(action)
        except RefusedError as error:
            # Kept out of the ledger, so that a stranger cannot fill it. A repeat fares the same.
            self._conclude(action, "refused", code=error.code, message=error.message)
            return
        identity = caller.claimed, caller.console, request.id
        admission = self._ledger.admit(identity, request.deadline, context.clock())
        if admission is Admission.IGNORED:
            context.losses.count("ignored_request", "a request was long expired, or one too many")
        elif admission is Admission.REPEAT:
            if answer := self._ledger.answer(identity):
                context.reply(caller, answer)
        else:
            try:
                answer = await self._perform(action)
            except RefusedError as error:
                answer = self._conclude(action, "refused", code=error.code, message=error.message)
            self._ledger.record(identity, answer)

    def _authorise(self, action: Action) -> None:
        request, user = action.request, action.caller.verified
        if request.stream != self._context.stream:
            raise RefusedError("restarted", "the request was meant for another run of this agent")
        if request.agent not in ("", self._context.name):
            raise RefusedError("restarted", "the request was meant for another agent")
        if user and user == self.owner:
            return
        for member in action.members or [""]:
            if not self._context.settings.operators.allow(user, request.schema, member):
                what = printable(f"{request.schema}.{member}", 200)
                if user:
                    cause = f"user {user} may not use {what}; list it in the agent's operators"
                elif action.caller.claimed:
                    cause = "this agent logged in anonymously, so it trusts nobody; give it a login"
                else:
                    cause = f"an anonymous caller may not use {what}; log in as an operator"
                raise RefusedError("forbidden", cause)

    def _conclude(self, action: Action, outcome: str, result: Any = None, **why: str) -> bytes:
        context = self._context
        context.emit(action.audit(outcome, **why))
        answer = Answer(context.name, context.stream, action.request.id, outcome, result, **why)
        context.reply(action.caller, encoded := encode(answer))
        return encoded

    async def _perform(self, action: Action) -> bytes:
        request, now = action.request, self._context.clock()
        if self._closing:
            raise RefusedError("closing", "the agent is shutting down")
        if request.deadline <= now:
            raise RefusedError("expired", "the request arrived after its deadline")
        if request.deadline > now + MAX_TIMEOUT + 60:
            raise RefusedError("bad-deadline", f"a timeout may be at most {MAX_TIMEOUT:g} s")
        entry = await self._find(request)
        action.key = entry.key
        if isinstance(request, Write):
            self._write(action, entry)
            return self._conclude(action, "done")
        signature = entry.definition.methods.get(request.method)
        if signature is None:
            raise RefusedError(
                "no-such-method",
                f"{request.schema} has no method {printable(request.method, 100)}; it has "
                f"{', '.join(entry.definition.methods) or 'none'}",
            )
        return await self._call(action, entry, signature)

    async def _find(self, request: Call | Write) -> Entry:
        source = self._context.registry.sources.get(request.schema)
        if source is None:
            return self._context.registry.find(request.schema, request.key)
        with trio.move_on_after(max(0, request.deadline - self._context.clock())):
            entry = await find(self._pools, source, request.key)
            if self._closing:
                raise RefusedError("closing", "the agent is shutting down")
            return entry
        raise RefusedError("expired", "the deadline passed while its object was being looked up")

    def _convert(self, action: Action, what: str) -> dict[str, Any]:
        values = {}
        for name, value in action.given.items():
            if name not in action.declared:
                known = ", ".join(action.declared) or "none"
                message = f"there is no {what} {printable(name, 100)}; there are: {known}"
                raise RefusedError("bad-argument", message)
            try:
                codec = action.declared[name].codec
                values[name] = codec.to_host(value, self._context.registry.resolve)
            except InvalidValueError as error:
                raise RefusedError("bad-argument", f"{name}: {error}") from None
        return values

    def _write(self, action: Action, entry: Entry) -> None:
        action.declared = entry.definition.members
        for name in action.given:
            if name in action.declared and not action.declared[name].field.writable:
                raise RefusedError("read-only", f"{entry.definition.name}.{name} is not writable")
        # All are checked before any is written. A __setattr__ of the host's own is passed by,
        # because this is the agent's thread.
        for name, value in self._convert(action, "property").items():
            entry.definition.setters[name](entry.target, value)

    async def _call(self, action: Action, entry: Entry, signature: Signature) -> bytes:
        context, name = self._context, signature.method.name
        action.declared = signature.arguments
        arguments = self._convert(action, "argument")
        for field in signature.method.arguments:
            if field.required and field.name not in arguments:
                raise RefusedError("bad-argument", f"{name} needs {field.name} ({field.type})")
        if len(self._running) >= MAX_PENDING or self._pools.of(entry.owner).queued >= MAX_PENDING:
            raise RefusedError("busy", f"{MAX_PENDING} calls are waiting or running already")

        def may_begin() -> bool:
            if context.clock() >= action.request.deadline:
                return False
            # Before the host's code, so that a method that kills its process is on the record.
            context.emit(action.audit("started"))
            return True

        secrets = secrets_of(entry)
        secrets += [v for n, v in arguments.items() if signature.arguments[n].field.secret]
        job = self._running[action] = Job(
            lambda: getattr(entry.target, name)(**arguments),
            lambda result: _returned(signature, result),
            may_begin,
        )
        try:
            self._pools.submit(job, getattr(type(entry.target), name), entry.owner)
            with trio.move_on_after(max(0, action.request.deadline - context.clock())):
                await job.done.wait()
            if not job.withdraw():
                await job.done.wait()
        finally:
            del self._running[action]
        if not job.began:
            if job.fault:
                raise RefusedError("not-started", f"the host took no work: {job.fault.message}")
            raise RefusedError("expired", "the deadline passed while it waited for its turn")
        if job.fault is None:
            return self._conclude(action, "done", job.result)
        secrets += secrets_of(entry)
        trace = "\n".join(map(printable, scrub(job.fault.trace, secrets).splitlines()))
        if not job.fault.code:
            context.log.write(logging.WARNING, f"{entry.definition.name}.{name} failed:\n{trace}")
        message = scrub(job.fault.message, secrets)[:4000]
        if issubclass(job.fault.kind, _BadResultError):
            return self._conclude(
                action, "failed", code="bad-result", message=message.split(": ", 1)[1]
            )
        outcome = "unknown" if issubclass(job.fault.kind, OutcomeUnknownError) else "failed"
        return self._conclude(action, outcome, code=job.fault.code or "exception", message=message)

    async def close(self, deadline: float) -> None:
        """Turn away what has not begun, and give the rest a moment: it may be what stops us."""
        self._closing = True
        for job in self._running.values():
            job.give_up(RuntimeError("the agent is shutting down"))
        with trio.move_on_at(deadline):
            while self._running:
                await trio.sleep(0.001)
        for action in self._running:
            message = "the agent shut down while the method was running"
            self._conclude(action, "unknown", code="closing", message=message)

    def stop(self) -> None:
        self._pools.stop()


class _BadResultError(Exception):
    pass


def _returned(signature: Signature, result: object) -> Any:
    try:
        value = signature.result.to_plain(result)
        if len(pack(value)) > MAX_VALUE_BYTES:
            raise InvalidValueError(f"it is over {MAX_VALUE_BYTES} bytes")
    except InvalidValueError as error:
        raise _BadResultError(f"the method ran, but its result cannot be sent: {error}") from None
    return value
